"""Adds up what nodes cost by the hour."""

from collections.abc import Iterable
from dataclasses import dataclass

from fleet_provider.model.capacity import Offer
from fleet_provider.model.nodes import Node

HOURS_PER_MONTH = 730


@dataclass(frozen=True)
class Cost:
    """The cost of cloud machines, without disks, addresses or traffic."""

    per_hour: float | None = 0.0
    """Dollars per hour on top of any reservation. None if unknown."""
    reserved_nodes: int = 0
    """These are paid for already."""


def cost_of(offers: Iterable[Offer]) -> Cost:
    listed = list(offers)
    billed = [offer for offer in listed if offer.market != "reserved"]
    return Cost(total_price(billed), len(listed) - len(billed))


def total_price(offers: Iterable[Offer]) -> float | None:
    prices = [offer.price for offer in offers]
    return None if None in prices else round(sum(price or 0.0 for price in prices), 6)


def running_offers(nodes: Iterable[Node]) -> list[Offer]:
    return [node.offer for node in nodes if node.offer and node.is_running]
