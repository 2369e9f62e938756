"""Formats offers and reservations for programs and JSON. The names and shapes never change."""

from datetime import datetime
from typing import TypedDict

from fleet_provider.model.capacity import Offer, Reservation


class OfferEntry(TypedDict):
    """One machine type in one zone and market."""

    backend: str
    region: str
    zone: str
    instance_type: str
    market: str
    """`on-demand`, `spot` or `reserved`."""
    price_per_hour: float | None
    """The price in dollars for each node, or None if it is unknown."""
    cpus: int
    memory_gb: float
    gpu_name: str | None
    gpu_count: int
    gpu_memory_gb: float | None


class ReservationEntry(TypedDict):
    """Reserved capacity for one machine type in one zone. Times are in ISO 8601."""

    id: str
    kind: str
    state: str
    """`active`, `not-started`, `ended` or `unusable`."""
    zone: str
    instance_type: str
    total: int
    available: int
    starts_at: str | None
    ends_at: str | None
    reclaimed_at: str | None


def offer_entry(offer: Offer) -> OfferEntry:
    machine, gpus = offer.machine, offer.machine.gpus
    return {
        "backend": offer.backend,
        "region": offer.region,
        "zone": offer.zone,
        "instance_type": machine.name,
        "market": offer.market,
        "price_per_hour": offer.price,
        "cpus": machine.cpus,
        "memory_gb": machine.memory_gb,
        "gpu_name": gpus.name if gpus else None,
        "gpu_count": gpus.count if gpus else 0,
        "gpu_memory_gb": gpus.memory_gb if gpus else None,
    }


def reservation_entry(reservation: Reservation) -> ReservationEntry:
    return {
        "id": reservation.id,
        "kind": reservation.kind,
        "state": reservation.state,
        "zone": reservation.zone,
        "instance_type": reservation.machine_type,
        "total": reservation.total,
        "available": reservation.available,
        "starts_at": _iso(reservation.starts_at),
        "ends_at": _iso(reservation.ends_at),
        "reclaimed_at": _iso(reservation.reclaimed_at),
    }


def _iso(time: datetime | None) -> str | None:
    return time.isoformat() if time else None
