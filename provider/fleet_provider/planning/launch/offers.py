"""Filters and ranks offers for a spec, and gives the reason for each that it rejects."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from fleet_provider.model.capacity import Accelerators, MachineType, Market, Offer
from fleet_provider.model.gpus import (
    compute_capability,
    fits_named_size,
    gpu_of_superchip,
    is_known_model,
    is_superchip,
    same_model,
    suggestion,
)
from fleet_provider.model.wording import some
from fleet_provider.model.zones import is_local_zone, region_of
from fleet_provider.planning.nodes.blocks import count_blocks
from fleet_provider.spec import BACKENDS, Backend, CloudSpec, Gpu

_MARKETS: dict[str, tuple[Market, ...]] = {
    "on-demand": ("on-demand",),
    "spot": ("spot",),
    "auto": ("spot", "on-demand"),
}
# These reasons only say that a machine is of another kind altogether, so they are listed last.
_FAR = (
    "of another GPU model",
    "of another GPU vendor",
    "without a GPU",
    "with GPUs that were not asked for",
    "not in instance_types",
)
_NOT_ON_DEMAND = "not sold on demand"
_NO_CAPABILITY = "of unknown compute capability"


@dataclass(frozen=True)
class Shortlist:
    offers: tuple[Offer, ...] = ()
    rejected: tuple[tuple[Offer, str], ...] = ()

    def __add__(self, other: "Shortlist") -> "Shortlist":
        return Shortlist(self.offers + other.offers, self.rejected + other.rejected)

    def without(self, fault: Callable[[Offer], str | None]) -> "Shortlist":
        return Shortlist((), self.rejected) + _split((offer, fault(offer)) for offer in self.offers)

    @property
    def reasons(self) -> dict[str, int]:
        """Counts the rejections by reason. The nearest misses come first, as they show what to change."""
        counts = Counter(reason for _, reason in self.rejected)

        def distance(reason: str) -> tuple[object, ...]:
            return (
                _FAR.index(reason) if reason in _FAR else -1,
                "max_price" not in reason,
                counts[reason],
                reason,
            )

        return {reason: counts[reason] for reason in sorted(counts, key=distance)}


def wanted_regions(spec: CloudSpec, known: Sequence[str], default: str | None) -> tuple[str, ...]:
    if spec.regions:
        known = [region for region in known if region_allowed(spec, region)]
    if spec.availability_zones:
        return tuple(
            region for region in known if any(_in_region(zone, region) for zone in spec.availability_zones)
        )
    return (default,) if default and not spec.regions else tuple(known)


def named_regions(spec: CloudSpec, default: str | None) -> tuple[str, ...]:
    """Returns the regions that the spec wants, or none if only the cloud's list of regions can tell."""
    if spec.availability_zones:
        return tuple(dict.fromkeys(map(region_of, spec.availability_zones)))
    if spec.regions:
        return () if set("*?[") & set("".join(spec.regions)) else tuple(spec.regions)
    return (default,) if default else ()


def region_allowed(spec: CloudSpec, region: str) -> bool:
    return not spec.regions or any(fnmatchcase(region, pattern) for pattern in spec.regions)


def unmatched(spec: CloudSpec, regions: Collection[str], seen: Shortlist) -> Iterator[str]:
    """Yields a warning for each name in the spec that matches nothing that was searched, a likely typo."""
    offers = [*seen.offers, *(offer for offer, _ in seen.rejected)]
    for field, wanted, known in (
        ("regions", () if spec.availability_zones else spec.regions, regions),
        ("availability_zones", spec.availability_zones, {offer.zone for offer in offers}),
        ("instance_types", spec.instance_types, {offer.machine.name for offer in offers}),
    ):
        for name in wanted:
            if not any(fnmatchcase(found, name) for found in known):
                yield f"{name} in `{field}` matches nothing in {some(regions, 4)}."
    models = sorted({offer.machine.gpus.name for offer in offers if offer.machine.gpus})
    for name in spec.resources.gpu.name if spec.resources.gpu else ():
        # A real model that is not sold here is no typo, and matters only if nothing else fits.
        is_real = is_known_model(name)
        if not any(same_model(name, model) for model in models) and not (is_real and seen.offers):
            listed = f" There are {some(models, 20)}." if models else ""
            hint = listed if is_real else suggestion(name, models) or listed
            yield f"{name} in `resources.gpu` matches nothing in {some(regions, 4)}.{hint}"


def rejection_hints(seen: Shortlist) -> Iterator[str]:
    """Yields advice for the rejections whose reason alone does not say what to change."""
    unsold = {offer.machine for offer, reason in seen.rejected if reason == _NOT_ON_DEMAND}
    if unsold and not seen.offers:
        spot = ", or set `spot_policy`" if any(machine.can_spot for machine in unsold) else ""
        yield f"For {some(sorted({machine.name for machine in unsold}))}, name a `reservation`{spot}."
    cards = {offer.machine.gpus for offer, reason in seen.rejected if reason == _NO_CAPABILITY}
    if models := sorted({gpus.name for gpus in cards if gpus and gpus.vendor == "nvidia"}):
        yield (
            f"This version does not know the compute capability of {some(models)}, so `compute_capability` "
            "rules it out. To use it, name it in `resources.gpu` and leave `compute_capability` out."
        )


def arch_conflict(written: CloudSpec, spec: CloudSpec, offers: Iterable[Offer]) -> str | None:
    """Returns a problem if the user wrote the x86 that a Grace machine overrides as a default.

    Only the spec as `written` tells the two apart, as saving it or applying policy fills in every field.
    """
    arch = spec.resources.cpu.arch
    other = next((offer.machine for offer in offers if offer.machine.arch != arch), None)
    if other and "arch" in written.resources.cpu.model_fields_set:
        return f"`resources.cpu` asks for {arch}, but {other.name} is {other.arch}. Change or remove it."
    return None


def unbound(spec: CloudSpec, offers: Iterable[Offer]) -> Iterator[str]:
    """Yields a warning if the spec has options for one cloud, but may launch on another.

    Users easily assume that an option such as `aws.public_ips` applies on every cloud.
    """
    given = {name for name in BACKENDS if (options := spec.options(name)) != type(options)()}
    if len(given) == 1 and not spec.backends:
        for other in sorted({offer.backend for offer in offers} - given):
            yield (
                f"The fleet may launch on {other}, where its `{min(given)}` options do not apply. "
                "Set `backends` to the clouds that it may use."
            )


def offers_in(
    spec: CloudSpec, backend: Backend, region: str, types: Iterable[MachineType], used: Collection[str] = ()
) -> Shortlist:
    """Returns the region's offers without prices, so that only those that fit the spec need pricing.

    `used` has the zones of the fleet's nodes. Version 0.1 chose local zones that the spec did not name.
    """
    return _split(
        (offer, fault or _offer_fault(spec, offer, used))
        for machine in types
        for fault in [machine_fault(spec, machine)]
        for zone in machine.zones
        for market in _MARKETS[spec.spot_policy]
        for offer in [Offer(backend, region, zone, machine, market)]
    )


def with_table_price(spec: CloudSpec, offer: Offer) -> Offer:
    entry = spec.prices.get(offer.machine.name)
    price = entry and (entry.spot if offer.market == "spot" else entry.on_demand)
    return replace(offer, price=price) if price else offer


def within_budget(spec: CloudSpec, offers: Iterable[Offer]) -> Shortlist:
    return _split((offer, _price_fault(spec, offer)) for offer in offers)


def ranked(offers: Iterable[Offer]) -> tuple[Offer, ...]:
    """Sorts offers by price. Among those without a price, the smallest machine comes first.

    A machine is tried as spot before it is tried on demand. A dearer machine's spot offer comes later,
    or a shortage of small spot machines would launch the largest there is.
    """
    offers = list(offers)
    on_demand = {(offer.zone, offer.machine): offer.price for offer in offers if offer.market == "on-demand"}

    def rank(offer: Offer) -> tuple[object, ...]:
        machine = offer.machine
        price = min(offer.price or math.inf, on_demand.get((offer.zone, machine)) or math.inf)
        size = (machine.gpus.count if machine.gpus else 0, machine.cpus, machine.memory_gb)
        place = (offer.backend, offer.region, machine.name, offer.zone)
        return (price, size, offer.market != "spot", is_local_zone(offer.zone, offer.region), place)

    return tuple(sorted(offers, key=rank))


def machine_fault(spec: CloudSpec, machine: MachineType) -> str | None:
    """Returns why the spec rules the type out, or None. The words follow a count: "3 over max_price"."""
    return next(_machine_faults(spec, machine), None)


def _machine_faults(spec: CloudSpec, machine: MachineType) -> Iterator[str]:
    wanted = spec.resources
    if spec.instance_types and machine.name not in spec.instance_types:
        yield "not in instance_types"
    if wanted.gpu:
        yield from gpu_faults(wanted.gpu, _as_named(wanted.gpu, machine.gpus))
    elif machine.gpus and not (spec.instance_types or spec.reservation):
        # Otherwise a shortage of small machines would end in a launch of the dearest there is.
        yield "with GPUs that were not asked for"
    if machine.arch != wanted.cpu.arch and not _is_chosen_superchip(spec, machine):
        yield f"not {wanted.cpu.arch} (resources.cpu)"
    if machine.cpus not in wanted.cpu.count:
        yield "outside resources.cpu"
    if machine.memory_gb not in wanted.memory:
        yield "outside resources.memory"
    if count_blocks(spec.blocks, machine.cpus, machine.gpus.count if machine.gpus else 0) is None:
        yield f"not divisible into {spec.blocks} blocks"
    # In a reservation, the placement rules decide whether there is a group to join.
    if spec.placement == "cluster" and not machine.can_cluster and not spec.reservation:
        yield "cannot join a cluster"


def _as_named(wanted: Gpu, gpus: Accelerators | None) -> Accelerators | None:
    """Calls a GB200's GPUs B200, as AWS does, if that is what was asked for."""
    inner = gpus and gpu_of_superchip(gpus.name)
    if gpus and inner and any(same_model(name, inner) for name in wanted.name):
        return replace(gpus, name=inner)
    return gpus


def _is_chosen_superchip(spec: CloudSpec, machine: MachineType) -> bool:
    """Returns whether the spec can only mean this Grace machine, so that the default of x86 gives way."""
    gpu = spec.resources.gpu
    if machine.arch != "arm" or not machine.gpus or not is_superchip(machine.gpus.name):
        return False
    if gpu and gpu.name and all(map(is_superchip, gpu.name)):
        return not gpu.defaults_to_arm  # If it does, the user wrote x86.
    return bool(spec.reservation) or tuple(spec.instance_types) == (machine.name,)


def gpu_faults(wanted: Gpu, gpus: Accelerators | None) -> Iterator[str]:
    if gpus is None:
        if 0 not in wanted.count:
            yield "without a GPU"
        return
    # Trainium and Inferentia run no GPU code, so they are offered only by name.
    is_gpu = gpus.vendor in ("nvidia", "amd") or bool(wanted.name)
    if not (gpus.vendor == wanted.vendor if wanted.vendor else is_gpu):
        yield "of another GPU vendor"
    names = [name for name in wanted.name if same_model(name, gpus.name)]
    if wanted.name and not names:
        yield "of another GPU model"
    if names and not any(fits_named_size(name, gpus.memory_gb) for name in names):
        yield "of another GPU memory size"
    if gpus.count not in wanted.count:
        yield "of another GPU count"
    for size, cards in ((wanted.memory, 1), (wanted.total_memory, gpus.count)):
        if size and (gpus.memory_gb is None or gpus.memory_gb * cards not in size):
            yield "outside the GPU memory range"
    if wanted.compute_capability:
        capability = compute_capability(gpus.name)
        if capability is None or capability < wanted.compute_capability:
            yield "below compute_capability" if capability else _NO_CAPABILITY


def _offer_fault(spec: CloudSpec, offer: Offer, used: Collection[str]) -> str | None:
    if spec.availability_zones and offer.zone not in spec.availability_zones:
        return "outside availability_zones"
    if offer.market == "on-demand" and not (offer.machine.can_on_demand or spec.reservation):
        return _NOT_ON_DEMAND
    if offer.market == "spot" and not offer.machine.can_spot:
        return "not sold as spot"
    is_named = spec.availability_zones or spec.options(offer.backend).names_zones or offer.zone in used
    if is_local_zone(offer.zone, offer.region) and not is_named:
        return "in a local zone that availability_zones does not name"
    return None


def _price_fault(spec: CloudSpec, offer: Offer) -> str | None:
    if spec.max_price is None:
        return None
    if offer.price is None:
        return "of unknown price, which cannot satisfy max_price"
    return "over max_price" if offer.price > spec.max_price else None


def _split(judged: Iterable[tuple[Offer, str | None]]) -> Shortlist:
    verdicts = list(judged)
    return Shortlist(
        tuple(offer for offer, fault in verdicts if not fault),
        tuple((offer, fault) for offer, fault in verdicts if fault),
    )


def _in_region(zone: str, region: str) -> bool:
    return zone.startswith(region) and not zone[len(region) :][:1].isdigit()
