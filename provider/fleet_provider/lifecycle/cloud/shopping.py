"""Asks the clouds what a spec could have. Changes nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.errors import CouldNotAsk, FleetError
from fleet_provider.lifecycle.checks import could_not_ask
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.pricing import priced
from fleet_provider.lifecycle.cloud.reserved import find_reservations, reserved_offers
from fleet_provider.lifecycle.waiting import each, every, in_thread, now
from fleet_provider.planning.capacity import Backend, MachineType, Offer, Reservation
from fleet_provider.planning.holdings import Machine
from fleet_provider.planning.offers import (
    Shortlist,
    machine_fault,
    offers_in,
    ranked,
    unbound,
    unmatched,
    wanted_regions,
    within_budget,
)
from fleet_provider.planning.placement import state_fault, usable
from fleet_provider.planning.plan_text import rejections_text
from fleet_provider.planning.record import Scope
from fleet_provider.planning.wording import bulleted, some
from fleet_provider.spec import CloudSpec

Place = TypeVar("Place", bound=str)


@dataclass(frozen=True)
class Choices:
    scopes: tuple[Scope, ...]
    """Where we looked."""
    shortlist: Shortlist
    """The best offer first."""
    reserved: dict[Reservation, Offer] = field(default_factory=dict)
    """In whatever state. With any of these, nothing else may be launched."""
    unasked: tuple[str, ...] = ()
    """The clouds and regions that gave no answer, each with the cause."""
    doubts: tuple[str, ...] = ()
    """What in the spec may be a mistake."""

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.unasked + self.doubts

    def require_offers(self) -> None:
        if not self.shortlist.offers:
            raise self._no_offer()

    def nothing_left(self, spec: CloudSpec, fleet: str) -> FleetError:
        """Why there is nothing to try."""
        if not self.shortlist.offers:
            return self._no_offer()
        if self.reserved and not usable(list(self.reserved), now()):
            return FleetError(state_fault(next(iter(self.reserved)), now()))
        home = ", in the zone and of the type of its other nodes" if spec.placement == "cluster" else ""
        return FleetError(f"No offer that the spec allows suits the nodes that {fleet} lacks{home}.")

    def nothing_for_job(self, fleet: str) -> FleetError:
        return FleetError(f"No offer that {fleet} may use has the job's GPUs. {self._rejected}")

    @property
    def _rejected(self) -> str:
        return f"Rejected: {rejections_text(self.shortlist.reasons) or 'none'}."

    def _no_offer(self) -> FleetError:
        places = some(region for scope in self.scopes for region in scope.regions)
        lines = [f"No offer in {places} fits the spec. {self._rejected}", *self.warnings]
        return (CouldNotAsk if self.unasked else FleetError)("\n".join(lines))


async def shop(clouds: Clouds, spec: CloudSpec, saved: Sequence[Scope] = ()) -> Choices:
    """`saved` keeps a fleet that exists to the clouds and regions that its create resolved."""
    regions = {scope.backend: scope.regions for scope in saved}
    backends = tuple(regions) or clouds.backends()
    if spec.reservation:
        return await _reserved(clouds, spec, backends[0], regions.get(backends[0]))
    found, failures = await each(backends, lambda name: _open_market(clouds, spec, name, regions.get(name)))
    unasked = _unasked({name: one for name, one in failures.items() if not isinstance(one, _NoRegion)})
    if not found:
        if len(failures) == 1:
            raise failures[backends[0]]
        text = bulleted("No cloud can be used:", (f"{name}: {error}" for name, error in failures.items()))
        raise CouldNotAsk(text) if unasked else FleetError(text)
    scopes = tuple(scope for one in found.values() for scope in one.scopes)
    shortlist = sum((one.shortlist for one in found.values()), Shortlist())
    unasked += tuple(line for one in found.values() for line in one.unasked)
    searched = [region for scope in scopes for region in scope.regions]
    doubts = () if saved or unasked else tuple(unmatched(spec, searched, shortlist))
    doubts += () if saved else tuple(unbound(spec, shortlist.offers))
    return Choices(scopes, replace(shortlist, offers=ranked(shortlist.offers)), {}, unasked, doubts)


async def shop_again(clouds: Clouds, spec: CloudSpec, saved: Sequence[Scope], last: Choices) -> Choices:
    """While waiting, an outage is no reason to give up: the last answer stands."""
    try:
        fresh = await shop(clouds, spec, saved)
    except FleetError as error:
        if not could_not_ask(error):
            raise
        return last
    return fresh if fresh.shortlist.offers or not fresh.unasked else last


def _unasked(failures: Mapping[Place, FleetError]) -> tuple[str, ...]:
    """Raises the first that is a definite no."""
    for error in failures.values():
        if not could_not_ask(error):
            raise error
    return tuple(f"Skipped {name}: {error}" for name, error in failures.items())


class _NoRegion(FleetError):
    pass


async def _open_market(
    clouds: Clouds, spec: CloudSpec, backend: Backend, regions: Sequence[str] | None
) -> Choices:
    cloud = clouds[backend]
    account = await in_thread(cloud.account)
    regions = regions or await _regions(clouds, spec, backend)

    async def offers(region: str) -> Shortlist:
        fitting = offers_in(spec, backend, region, await in_thread(cloud.catalog, region))
        affordable = within_budget(spec, await priced(cloud, spec, fitting.offers))
        return Shortlist((), fitting.rejected) + affordable.without(clouds.limits.fault)

    found, failures = await each(regions, offers)
    if not found:
        raise failures[regions[0]]
    scope = Scope(backend, account.id, tuple(found))
    return Choices((scope,), sum(found.values(), Shortlist()), unasked=_unasked(failures))


async def _regions(clouds: Clouds, spec: CloudSpec, backend: Backend) -> list[str]:
    default = clouds.default_region(backend)
    needs_list = spec.regions or spec.availability_zones or not default
    known = await in_thread(clouds[backend].regions) if needs_list else ()
    if not (wanted := wanted_regions(spec, known, default)):
        raise _NoRegion(
            f"No region of {backend} fits `regions` and `availability_zones`. It has {some(known, 20)}."
        )
    if not (allowed := [region for region in wanted if clouds.limits.allows_region(region)]):
        raise _NoRegion(
            f"Policy does not allow {some(wanted)} ({clouds.limits}). Name an allowed region in `regions`."
        )
    return allowed


async def _reserved(
    clouds: Clouds, spec: CloudSpec, backend: Backend, regions: Sequence[str] | None
) -> Choices:
    account, found = await find_reservations(clouds, spec, backend, regions)
    offers = await reserved_offers(clouds, spec, found)
    scope = Scope(backend, account.id, tuple(dict.fromkeys(one.region for one in offers)))
    return Choices((scope,), Shortlist(tuple(dict.fromkeys(offers.values()))), offers)


async def offers_of(clouds: Clouds, spec: CloudSpec, machines: Sequence[Machine]) -> dict[str, Offer]:
    """By machine id. Machines of one kind are asked about once."""

    def kind(machine: Machine) -> tuple[object, ...]:
        return machine.zone, machine.machine_type, machine.spot, machine.reservation

    samples = {kind(machine): machine for machine in machines}
    offers = await every(samples, lambda key: _offer_of(clouds[samples[key].backend], spec, samples[key]))
    return {machine.id: offers[kind(machine)] for machine in machines}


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
    (offer,) = await priced(cloud, spec, [offer]) if types else (offer,)
    return replace(offer, market="reserved") if spec.reservation and machine.reservation else offer
