"""Whether there is room for more instances: in reservations, in the zone, and under the quota."""

import re

from fleet_sandbox.aws.actions import Context
from fleet_sandbox.aws.ec2.reservations import usable_by
from fleet_sandbox.aws.errors import AwsError
from fleet_sandbox.aws.resources import Booking, Instance
from fleet_sandbox.aws.state import State

# Family: its vCPU quota, on demand and as spot.
_QUOTAS = {
    "g": ("L-DB2E81BA", "L-3819A6DF"),
    "vt": ("L-DB2E81BA", "L-3819A6DF"),
    "p": ("L-417A185B", "L-7212CCBC"),
    "inf": ("L-1945791B", "L-B5D1601B"),
    "trn": ("L-2C3B7624", "L-6B0D517C"),
}
_STANDARD = ("L-1216C47A", "L-34B43A08")


def allot(context: Context, instance: Instance, least: int, most: int) -> list[str | None]:
    """A place for each of `least` to `most` such instances: a reservation's id, or None outside any."""
    state, spot = context.state, instance.lifecycle == "spot"
    bookings, may_spill = usable_by(context, instance)
    shortage = AwsError(
        "InsufficientInstanceCapacity",
        f"We currently do not have sufficient {instance.type} capacity in the Availability Zone you "
        f"requested ({instance.zone}).",
    )
    over_quota = AwsError(
        "MaxSpotInstanceCountExceeded" if spot else "VcpuLimitExceeded",
        "You have requested more vCPU capacity than your current vCPU limit allows for the bucket of "
        f"{instance.type}.",
    )
    context.fail_on("no-capacity", shortage)
    context.fail_on("no-quota", over_quota)
    places: list[str | None] = [
        booking.id for booking in bookings for _ in range(min(most, state.room(booking)))
    ]
    if may_spill:
        quota, room = _under_quota(context, instance), _in_zone(state, instance, most)
        if len(places) + quota < least:
            raise over_quota
        if len(places) + room < least:
            raise shortage
        places += [None] * min(quota, room, most)
    elif len(places) < least:
        raise AwsError(
            "ReservationCapacityExceeded",
            "The requested reservation does not have sufficient compatible and available capacity "
            "for this request.",
        )
    elif state.world.switches.own_group_strands_reservation and _in_foreign_group(instance, bookings):
        raise shortage
    return places[:most]


def _in_foreign_group(instance: Instance, bookings: list[Booking]) -> bool:
    return instance.placement_group is not None and not any(booking.group for booking in bookings)


def _quota_code(instance_type: str, spot: bool) -> str:
    return _QUOTAS.get(re.split(r"[^a-z]", instance_type)[0], _STANDARD)[spot]


def _under_quota(context: Context, instance: Instance) -> int:
    state, code = context.state, _quota_code(instance.type, instance.lifecycle == "spot")
    unreserved = [i for i in context.scope.live() if i.holds_capacity and i.reservation is None]
    used = sum(i.machine.vcpus for i in unreserved if _quota_code(i.type, i.lifecycle == "spot") == code)
    # An on-demand reservation counts against its owner, used or not.
    used += sum(
        booking.spec.count * state.types[booking.spec.instance_type].vcpus
        for booking in state.bookings_for(context.scope).values()
        if booking.spec.owner == context.caller.account
        and booking.state == "active"
        and booking.spec.kind != "capacity-block"
        and _quota_code(booking.spec.instance_type, spot=False) == code
    )
    return max(0, state.quota(code, context.region) - used) // instance.machine.vcpus


def _in_zone(state: State, instance: Instance, room: int) -> int:
    def market(of: Instance) -> str:
        return "spot" if of.lifecycle == "spot" else "on-demand"

    pool = (instance.zone_id, instance.type)
    present = [
        i for i in state.instances() if (i.zone_id, i.type) == pool and i.holds_capacity and not i.reservation
    ]
    # A later entry for the same pool and market replaces an earlier one.
    limits = {
        c.market: c.count for c in state.capacity if (state.world.locate(c.zone)[1], c.instance_type) == pool
    }
    for limited, count in limits.items():
        if limited in (None, market(instance)):
            room = min(room, count - sum(1 for i in present if limited in (None, market(i))))
    return max(0, room)
