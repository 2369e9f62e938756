"""Plans a replace under the option `retain_on_delete`, which leaves the old fleet as it is."""

from collections.abc import Iterator
from dataclasses import replace

from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import counted, some
from fleet_provider.planning.preview.plan import Plan
from fleet_provider.spec import CloudSpec, Spec, SshSpec, match_hosts

_OR_DROP_IT = "or remove the option and run `pulumi up` before you make this change."


def beside_retained(create: Plan, old: FleetRecord[Spec], reasons: tuple[str, ...]) -> Plan:
    """Turns `create`, the plan of the new fleet alone, into a replace that keeps the old fleet."""
    note = (
        f"`retain_on_delete` keeps {old.name} and its {counted(len(old.present), 'node')}, "
        "which leave the state and are not counted here"
    )
    return replace(create, action="replace", reasons=reasons, notes=(note, *create.notes))


def conflicts(old: FleetRecord[Spec], desired: DesiredFleet[Spec]) -> Iterator[str]:
    """Yields a problem if the new fleet needs a name or hosts that the old one keeps."""
    before, after = old.spec, desired.spec
    same_name = old.name == desired.name
    if same_name and after.adopt:
        return
    if same_name and isinstance(before, CloudSpec) and isinstance(after, CloudSpec):
        yield (
            f"`retain_on_delete` keeps the old fleet, and so the name {desired.name} stays taken. "
            f"Give the new fleet another `name`, {_OR_DROP_IT}"
        )
    if isinstance(before, SshSpec) and isinstance(after, SshSpec):
        shared = [host.label for _, host in match_hosts(before.hosts, after.hosts).kept]
        if shared:
            yield (
                f"`retain_on_delete` keeps the old fleet, and so its claim on {some(shared)}. "
                f"Give the new fleet other hosts, {_OR_DROP_IT}"
            )
