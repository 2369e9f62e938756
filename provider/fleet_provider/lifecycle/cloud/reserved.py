"""Finds the reservations that a spec names, and what each has to offer."""

from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import could_not_ask
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.pricing import priced
from fleet_provider.lifecycle.waiting import each, in_thread
from fleet_provider.planning.capacity import Account, Backend, Offer, Reservation
from fleet_provider.planning.offers import wanted_regions, with_table_price
from fleet_provider.planning.placement import contradiction
from fleet_provider.planning.wording import some
from fleet_provider.spec import CloudSpec


async def find_reservations(
    clouds: Clouds, spec: CloudSpec, backend: Backend, regions: Sequence[str] | None = None
) -> tuple[Account, Sequence[Reservation]]:
    """An id does not name its region, so all are searched, the likely ones first."""
    cloud, reference = clouds[backend], spec.reservation or ""
    account = await in_thread(cloud.account)
    if regions is None:
        known = await in_thread(cloud.regions)
        likely = wanted_regions(spec, known, clouds.default_region(backend))
        regions = sorted(known, key=lambda region: region not in likely)
    found = await in_thread(cloud.reservations, reference, regions)
    if not found:
        raise FleetError(
            f"The reservation {reference} was not found in {account.id} (looked in {some(regions, 4)}). "
            "Check its name, the credentials, and that it is shared with this account."
        )
    return account, found


async def reserved_offers(
    clouds: Clouds, spec: CloudSpec, found: Sequence[Reservation]
) -> dict[Reservation, Offer]:
    """The roomiest first. Of several, those that the spec contradicts are left out."""
    by_room = sorted(found, key=lambda one: -one.available)
    offers, failures = await each(by_room, lambda one: _reserved_offer(clouds, spec, one))
    for error in failures.values():
        if not offers or could_not_ask(error):
            raise error
    return offers


async def _reserved_offer(clouds: Clouds, spec: CloudSpec, reservation: Reservation) -> Offer:
    cloud = clouds[reservation.backend]
    catalog = await in_thread(cloud.catalog, reservation.region)
    types = [one for one in catalog if one.name == reservation.machine_type]
    if not types:
        what = reservation.machine_type or "no machine type"
        raise FleetError(
            f"The reservation {reservation.id} is for {what}, which {reservation.region} does not offer."
        )
    machine = min(types, key=lambda one: one.gpus != reservation.attached_gpus)
    if fault := contradiction(spec, reservation, machine):
        raise FleetError(fault)
    offer = Offer(reservation.backend, reservation.region, reservation.zone, machine, "on-demand")
    # A block has a price of its own, paid up front, which the API does not give.
    is_block = reservation.kind == "capacity-block"
    (offer,) = (with_table_price(spec, offer),) if is_block else await priced(cloud, spec, [offer])
    offer = replace(offer, market="reserved")
    if fault := clouds.limits.fault(offer):
        raise FleetError(f"The reservation {reservation.id} ({machine.name} in {offer.region}) is {fault}.")
    return offer
