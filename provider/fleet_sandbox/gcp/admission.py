"""Whether VMs may start: reservations, then the zone's capacity, then quotas."""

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
    while newcomers and (excess := quotas.find_excess(state, newcomers)):
        if len(newcomers) <= minimum:
            return Admission([], excess)
        refusal = excess
        newcomers.pop()
    return Admission(slots[: len(newcomers)], refusal)
