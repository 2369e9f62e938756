import shlex

import pytest

from fleet_provider.errors import FleetError


def refusal(command, **fields):
    with pytest.raises(FleetError) as caught:
        command(**fields)
    return str(caught.value)


def column(fleet, field):
    return {instance["hostname"]: instance[field] for instance in fleet.instances}


def give_addresses(host, **interfaces):
    lines = [f"2: {name}    inet {address} scope global" for name, address in interfaces.items()]
    host.put_tool("ip", f"printf '%s\\n' {shlex.join(lines)}")


def break_env_writing(host):
    """It can still be claimed, so a run fails at its last step."""
    host.env_file.parent.write_text("a file in the place of a folder")
