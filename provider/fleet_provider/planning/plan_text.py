"""A plan as short lines of text."""

from collections.abc import Iterator, Mapping

from fleet_provider.planning.capacity import Offer, Reservation
from fleet_provider.planning.cost import HOURS_PER_MONTH, Cost
from fleet_provider.planning.placement import describe
from fleet_provider.planning.plan import Plan
from fleet_provider.planning.wording import counted, dollars, moment, some

_MOST_REASONS = 10
_KINDS = {
    "capacity-block": "Capacity Block",
    "on-demand": "on-demand reservation",
    "interruptible": "interruptible reservation, which its owner can take back at any time",
    "gcp-specific": "specific reservation",
    "gcp-dense": "dense reservation",
    "gcp-automatic": "automatic reservation",
}


def plan_lines(plan: Plan) -> Iterator[str]:
    """All but the warnings and the checks not made, which callers show with more weight."""
    for reason in plan.reasons[:_MOST_REASONS]:
        yield f"{plan.action}: {reason}"
    if len(plan.reasons) > _MOST_REASONS:
        yield f"{plan.action}: and {len(plan.reasons) - _MOST_REASONS} more changes"
    if not plan.reasons:
        yield f"{plan.action}: {plan.fleet}"
    for label, names in (
        ("claims", plan.hosts_added),
        ("releases", plan.hosts_removed),
        ("loses", plan.lost),
    ):
        if names:
            yield f"{label}: {some(names)}"
    yield from _launch_lines(plan)
    if Cost() != plan.cost_before or Cost() != plan.cost_after:
        before = f"{cost_text(plan.cost_before)} -> " if plan.action != "create" else ""
        yield f"cost: {before}{cost_text(plan.cost_after)}"
    yield from (f"note: {note}" for note in plan.notes)


def warning_lines(plan: Plan) -> Iterator[str]:
    yield from plan.warnings
    yield from (f"not checked: {check}" for check in plan.unchecked)


def cost_text(cost: Cost) -> str:
    reserved = f"{counted(cost.reserved_nodes, 'reserved node')}, already paid for"
    if cost.per_hour is None:
        billed = "unknown"
    elif cost.per_hour:
        billed = f"{dollars(cost.per_hour)}/h (${cost.per_hour * HOURS_PER_MONTH:,.0f}/month)"
    else:
        return reserved if cost.reserved_nodes else "nothing"
    return f"{billed} and {reserved}" if cost.reserved_nodes else billed


def price_text(offer: Offer) -> str:
    if offer.market == "reserved":
        return "already paid for"
    return "price unknown" if offer.price is None else f"{dollars(offer.price)}/h"


def rejections_text(rejected: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in rejected.items())


def _launch_lines(plan: Plan) -> Iterator[str]:
    if plan.launches:
        kind = f" x {describe(plan.offers[0].machine)}" if plan.offers else " nodes"
        yield f"launches: {plan.launches}{kind}"
    if plan.reservation:
        yield f"reservation: {_reservation_text(plan.reservation)}"
    if plan.placement:
        yield f"placement: {plan.placement}"
    if plan.offers and not plan.reservation:
        rejected = f" (rejected: {rejections_text(plan.rejected)})" if plan.rejected else ""
        yield f"offers: the best {len(plan.offers)} of {plan.offer_count:,}{rejected}"
        for offer in plan.offers:
            yield f"  {offer.backend} {offer.zone}  {offer.machine.name}  {offer.market}  {price_text(offer)}"


def _reservation_text(reservation: Reservation) -> str:
    parts = [
        f"{reservation.reference}, {_KINDS[reservation.kind]} in {reservation.zone}",
        f"room for {reservation.available} of {reservation.total}",
    ]
    if reservation.starts_at:
        verb = "starts" if reservation.state == "not-started" else "started"
        parts.append(f"{verb} {moment(reservation.starts_at)}")
    if reservation.ends_at:
        parts.append(f"ends {moment(reservation.ends_at)}")
    if reservation.reclaimed_at:
        parts.append(f"the cloud takes the nodes back at {moment(reservation.reclaimed_at)}")
    elif reservation.ends_at:
        parts.append("the nodes then run on at on-demand prices")
    return "; ".join(parts)
