"""Fleets to run commands on, and the commands without a process of their own, for the many small cases."""

import json
from dataclasses import dataclass, replace

from typer.testing import CliRunner

from fleet_provider.cli.main import app
from fleet_provider.engine.saved import outputs_of
from fleet_provider.errors import FleetError
from tests.support.commands import share
from tests.support.deployment import Deployment

NOT_READY = 3
BLOCK = "cr-0123456789abcdef0"


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def invoke(*arguments, code=0):
    result = CliRunner().invoke(app, [*map(str, arguments)], env={"COLUMNS": "80"})
    if not isinstance(result.exception, FleetError | SystemExit | None):
        raise result.exception
    said = str(result.exception) if isinstance(result.exception, FleetError) else ""
    outcome = Outcome(result.exit_code, result.stdout, result.stderr + said)
    assert outcome.code == code, outcome
    return outcome


def deployed(name, stack="dev", **fields):
    deployment = Deployment(name, stack)
    deployment.up(name=name, timeouts={"ready": 120}, **fields)
    return deployment


def address_of(host, **more):
    return {"hostname": host.hostname, "port": host.port, "user": host.user, **more}


def ssh_config_of(rack, *hosts, **more):
    """The key is in the state alone, as a generated one is."""
    return {"private_key": rack.identity_file.read_text(), "hosts": [*map(address_of, hosts)], **more}


def lab_file(rack, *hosts, **fields):
    return share(
        rack.directory / "lab.json", deployed("lab", ssh_config=ssh_config_of(rack, *hosts), **fields)
    )


def amend_nodes(deployment, **changes):
    record = deployment.record
    nodes = tuple(replace(node, **changes) for node in record.nodes)
    deployment.outputs = outputs_of(replace(record, nodes=nodes))


def rows(text):
    return [line.split() for line in text.splitlines()]
