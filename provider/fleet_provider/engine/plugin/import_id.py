"""Reads an import id, which is a cloud fleet's name, `ssh:` and a list of hosts, or a fleet file."""

from dataclasses import replace

from fleet_provider.engine.plugin.wire import Values
from fleet_provider.engine.request import ResourceInputs
from fleet_provider.lifecycle import import_fleet
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import Spec, dump_spec, load_spec, read_fleet_file

_SSH = "ssh:"
NO_URN = "urn:pulumi:stack::project::type::fleet"
"""Stands in for the URN in a call that belongs to no resource."""

SHARED = (
    "{name} still belongs to {owner}, and a destroy from that state ends it for this stack too. "
    "To take it over, set adopt=True and run `pulumi up`."
)
UNLIKE = (
    "The imported fields differ from those that {name} was last deployed with. They may lack hosts, or "
    "fields such as `users` and `tags`. To keep those, import it from a fleet file that has them."
)


async def fields_of(reference: str, asker: ResourceInputs) -> Values:
    """Returns the fields of the fleet that an import id names. `asker` supplies the credentials."""
    if reference.startswith(_SSH):
        return {"ssh_config": {"hosts": [host.strip() for host in reference.removeprefix(_SSH).split(",")]}}
    # No name has a dot or a slash.
    if "." in reference or "/" in reference:
        load_spec(reference)
        fields = {name: value for name, value in read_fleet_file(reference).items() if name != "type"}
        return _with_env_listed({name: value for name, value in fields.items() if value is not None})
    stand_in = replace(asker, urn=NO_URN, fields={"name": reference, "nodes": 0})
    return await import_fleet.describe(reference, stand_in.desired().config)


def without_adopt(record: FleetRecord[Spec]) -> FleetRecord[Spec]:
    desired = record.desired
    spec = desired.spec.model_copy(update={"adopt": False})
    return replace(record, desired=replace(desired, spec=spec))


def _with_env_listed(fields: Values) -> Values:
    """Writes `env` as a list if it has bare names. In a mapping they are nulls, which Pulumi drops."""
    spec = load_spec(fields)
    return fields | {"env": dump_spec(spec)["env"]} if None in spec.env.values() else fields
