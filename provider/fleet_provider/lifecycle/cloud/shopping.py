"""Asks the clouds what a spec could have. Changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import could_not_ask
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.waiting import each, every, in_thread
from fleet_provider.planning.capacity import Backend, MachineType, Offer, Reservation
from fleet_provider.planning.holdings import Machine
from fleet_provider.planning.offers import (
    Shortlist,
    machine_fault,
    offers_in,
    ranked,
    wanted_regions,
    with_table_price,
    within_budget,
)
from fleet_provider.planning.placement import contradiction
from fleet_provider.planning.plan_text import rejections_text
from fleet_provider.planning.record import Scope
from fleet_provider.planning.wording import some
from fleet_provider.spec import CloudSpec


@dataclass(frozen=True)
class Choices:
    scopes: tuple[Scope, ...]
    """Where we looked."""
    shortlist: Shortlist
    """The best offer first."""
    reserved: dict[Reservation, Offer] = field(default_factory=dict)
    """In whatever state. With any of these, nothing else may be launched."""
    warnings: tuple[str, ...] = ()

    def require_offers(self) -> None:
        if not self.shortlist.offers:
            places = some(region for scope in self.scopes for region in scope.regions)
            rejected = rejections_text(self.shortlist.reasons) or "none"
            lines = [f"No offer in {places} fits the spec. Rejected: {rejected}.", *self.warnings]
            raise FleetError("\n".join(lines))


async def shop(clouds: Clouds, spec: CloudSpec, saved: Sequence[Scope] = ()) -> Choices:
    """`saved` keeps a fleet that exists to the clouds and regions that its create resolved."""
    regions = {scope.backend: scope.regions for scope in saved}
    backends = tuple(regions) or clouds.backends()
    if spec.reservation:
        return await _reserved(clouds, spec, backends[0], regions.get(backends[0]))
    found, failures = await each(backends, lambda name: _open_market(clouds, spec, name, regions.get(name)))
    for error in failures.values():
        if not found or not (could_not_ask(error) or isinstance(error, _NoRegion)):
            raise error
    shortlist = sum((one.shortlist for one in found.values()), Shortlist())
    skipped = [f"Skipped {name}: {error}" for name, error in failures.items() if could_not_ask(error)]
    if not shortlist.offers and skipped:
        raise next(error for error in failures.values() if could_not_ask(error))
    return Choices(
        tuple(scope for one in found.values() for scope in one.scopes),
        replace(shortlist, offers=ranked(shortlist.offers)),
        warnings=(*skipped, *(warning for one in found.values() for warning in one.warnings)),
    )


async def _offer_of(cloud: Cloud, spec: CloudSpec, machine: Machine) -> Offer:
    """For a machine that we found by its tags."""
    types = [
        one for one in await in_thread(cloud.catalog, machine.region) if one.name == machine.machine_type
    ]
    retired = MachineType(machine.machine_type, spec.resources.cpu.arch, 0, 0, None, True, True, ())
    kind = min(types, key=lambda one: machine_fault(spec, one) is not None, default=retired)
    offer = Offer(
        machine.backend, machine.region, machine.zone, kind, "spot" if machine.spot else "on-demand"
    )
    (offer,) = await _priced(cloud, spec, [offer]) if types else (offer,)
    return replace(offer, market="reserved") if spec.reservation and machine.reservation else offer


class _NoRegion(FleetError):
    pass


async def _open_market(
    clouds: Clouds, spec: CloudSpec, backend: Backend, regions: Sequence[str] | None
) -> Choices:
    cloud = clouds[backend]
    account = await in_thread(cloud.account)
    if regions is None:
        default = clouds.default_region(backend)
        needs_list = spec.regions or spec.availability_zones or not default
        known = await in_thread(cloud.regions) if needs_list else ()
        if not (regions := wanted_regions(spec, known, default)):
            raise _NoRegion(
                f"No region of {backend} fits `regions` and `availability_zones`. It has {some(known, 20)}."
            )

    async def offers(region: str) -> Shortlist:
        fitting = offers_in(spec, backend, region, await in_thread(cloud.catalog, region))
        return within_budget(spec, await _priced(cloud, spec, fitting.offers)) + Shortlist(
            (), fitting.rejected
        )

    found, failures = await each(regions, offers)
    for error in failures.values():
        if not found or not could_not_ask(error):
            raise error
    return Choices(
        (Scope(backend, account.id, tuple(found)),),
        sum(found.values(), Shortlist()),
        warnings=tuple(f"Skipped {region}: {error}" for region, error in failures.items()),
    )


async def _priced(cloud: Cloud, spec: CloudSpec, offers: Sequence[Offer]) -> list[Offer]:
    listed = [with_table_price(spec, offer) for offer in offers]
    unpriced = [offer for offer in listed if offer.price is None]
    quoted = await in_thread(cloud.quote, unpriced) if unpriced else ()
    return [*(offer for offer in listed if offer.price is not None), *quoted]


async def _reserved(
    clouds: Clouds, spec: CloudSpec, backend: Backend, regions: Sequence[str] | None
) -> Choices:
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
    by_room = sorted(found, key=lambda one: -one.available)
    offers, failures = await each(by_room, lambda one: _reserved_offer(cloud, spec, one))
    for error in failures.values():
        if not offers or could_not_ask(error):
            raise error
    scope = Scope(backend, account.id, tuple(dict.fromkeys(one.region for one in offers)))
    return Choices((scope,), Shortlist(tuple(dict.fromkeys(offers.values()))), offers)


async def _reserved_offer(cloud: Cloud, spec: CloudSpec, reservation: Reservation) -> Offer:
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
    (offer,) = (with_table_price(spec, offer),) if is_block else await _priced(cloud, spec, [offer])
    return replace(offer, market="reserved")


async def offers_of(clouds: Clouds, spec: CloudSpec, machines: Sequence[Machine]) -> dict[str, Offer]:
    """By machine id. Machines of one kind are asked about once."""

    def kind(machine: Machine) -> tuple[object, ...]:
        return machine.zone, machine.machine_type, machine.spot, machine.reservation

    samples = {kind(machine): machine for machine in machines}
    offers = await every(samples, lambda key: _offer_of(clouds[samples[key].backend], spec, samples[key]))
    return {machine.id: offers[kind(machine)] for machine in machines}
