"""Whether VMs may start: reservations, then the zone's capacity, then quotas."""

from bisect import bisect_left
from dataclasses import dataclass, replace

from fleet_sandbox.gcp import quotas
from fleet_sandbox.gcp.errors import Failure, pool_exhausted
from fleet_sandbox.gcp.reservations import find_slots
from fleet_sandbox.gcp.state import Context, Instance


@dataclass(frozen=True)
class Admission:
    """`slots` has, for each VM that may start, its reservation or None. `refusal` stops the others."""

    slots: list[str | None]
    refusal: Failure


def admit(context: Context, vm: Instance, wanted: int, minimum: int) -> Admission:
    state = context.state
    reserved, refusal = find_slots(state, vm, wanted)
    slots: list[str | None] = list(reserved)
    if refusal is None:
        room = quotas.unreserved_room(state, vm.zone, vm.machine_type)
        slots = (slots + [None] * (wanted if room is None else room))[:wanted]
    refusal = refusal or pool_exhausted(vm.project, vm.zone)
    newcomers = [replace(vm, consumed_reservation=slot) for slot in slots]
    within_quota = bisect_left(
        range(len(newcomers)), True, key=lambda last: bool(quotas.find_excess(state, newcomers[: last + 1]))
    )
    if within_quota < len(newcomers) and (excess := quotas.find_excess(state, newcomers)):
        # Quota is checked up front: a gang that cannot fit starts no VM at all.
        return Admission(slots[:within_quota] if within_quota >= minimum else [], excess)
    return Admission(slots, refusal)
