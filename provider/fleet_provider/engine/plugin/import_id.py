"""What an import id names: a cloud fleet's name, `ssh:` and hosts, or a fleet file."""

from dataclasses import replace

from fleet_provider.engine.plugin.wire import Values
from fleet_provider.engine.request import ResourceInputs
from fleet_provider.lifecycle import import_fleet
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import Spec, dump_spec, load_spec, read_fleet_file

_SSH = "ssh:"
NO_URN = "urn:pulumi:stack::project::type::fleet"
"""For what belongs to no resource."""

SHARED = (
    "{name} still belongs to {owner}, and a destroy from that state ends it for this stack too. "
    "To take it over, set adopt=True and run `pulumi up`."
)
UNLIKE = (
    "This description of {name} is not all that it was last given: it may lack hosts, or fields such as "
    "`ports` and `tags`. To keep those, import it from a fleet file that has them."
)


async def fields_of(reference: str, asker: ResourceInputs) -> Values:
    """`asker` supplies the credentials."""
    if reference.startswith(_SSH):
        return {"ssh_config": {"hosts": [host.strip() for host in reference.removeprefix(_SSH).split(",")]}}
    # No name has a dot or a slash.
    if "." in reference or "/" in reference:
        load_spec(reference)
        fields = {name: value for name, value in read_fleet_file(reference).items() if name != "type"}
        return _with_env_listed({name: value for name, value in fields.items() if value is not None})
    stand_in = replace(asker, urn=NO_URN, fields={"name": reference, "nodes": 0})
    return await import_fleet.describe(reference, stand_in.desired().config)


def adopting(record: FleetRecord[Spec], adopt: bool | str) -> FleetRecord[Spec]:
    desired = record.desired
    spec = desired.spec.model_copy(update={"adopt": adopt})
    return replace(record, desired=replace(desired, spec=spec))


def _with_env_listed(fields: Values) -> Values:
    """Pulumi drops the nulls of a mapping, and a bare name would go with them."""
    spec = load_spec(fields)
    return fields | {"env": dump_spec(spec)["env"]} if None in spec.env.values() else fields
