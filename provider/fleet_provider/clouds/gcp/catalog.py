"""Lists regions, and the machine types on offer in each."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from fleet_provider.clouds.cache import CATALOG_SECONDS, cached
from fleet_provider.clouds.gcp import series
from fleet_provider.clouds.gcp.api import Api, each
from fleet_provider.clouds.gcp.paths import name_of
from fleet_provider.clouds.threads import Memo
from fleet_provider.model.capacity import MachineType, Offer
from fleet_provider.model.cloud_errors import CloudError

if TYPE_CHECKING:
    from google.cloud import compute_v1

_WITHDRAWN = ("OBSOLETE", "DELETED")


@dataclass(frozen=True)
class Shape:
    """A machine type, with what its price and its launch need besides."""

    machine: MachineType
    accelerator_type: str | None
    local_ssds: int
    shared_core: bool


_SHAPES = TypeAdapter(tuple[Shape, ...])


class Catalog:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._memo = Memo()

    def zones(self) -> dict[str, tuple[str, ...]]:
        """Returns the zones of each region."""
        return self._memo.get("zones", self._fetch_zones)

    def shapes(self, region: str) -> tuple[Shape, ...]:
        key = ("gcp-catalog-2", self._api.endpoint, self._api.project, region)
        return self._memo.get(key, lambda: cached(key, CATALOG_SECONDS, _SHAPES, lambda: self._fetch(region)))

    def shape_of(self, offer: Offer) -> Shape | None:
        wanted = offer.machine
        named = (shape for shape in self.shapes(offer.region) if shape.machine.name == wanted.name)
        return next((shape for shape in named if shape.machine.gpus == wanted.gpus), None)

    def _fetch_zones(self) -> dict[str, tuple[str, ...]]:
        regions = self._api.items("Regions.list")
        return {region.name: tuple(sorted(map(name_of, region.zones))) for region in regions}

    def _fetch(self, region: str) -> tuple[Shape, ...]:
        if region not in (known := self.zones()):
            why = f"Project {self._api.project} has no region {region!r}. It has {', '.join(sorted(known))}."
            raise CloudError("region", "UnknownRegion", why)
        zones_of: dict[Shape, list[str]] = {}
        for zone, shapes in zip(known[region], each(self._in_zone, known[region]), strict=True):
            for shape in shapes:
                zones_of.setdefault(shape, []).append(zone)
        return tuple(
            dataclasses.replace(shape, machine=dataclasses.replace(shape.machine, zones=tuple(zones)))
            for shape, zones in zones_of.items()
        )

    def _in_zone(self, zone: str) -> list[Shape]:
        cards = self._api.items("AcceleratorTypes.list", zone=zone)
        cards = [card for card in cards if card.deprecated.state not in _WITHDRAWN]
        types = self._api.items("MachineTypes.list", zone=zone)
        types = [listed for listed in types if listed.deprecated.state not in _WITHDRAWN]
        return [_shape(listed, *choice) for listed in types for choice in _gpu_choices(listed, cards)]


def _gpu_choices(
    listed: "compute_v1.MachineType", cards: Sequence["compute_v1.AcceleratorType"]
) -> Iterator[tuple[str | None, int]]:
    if listed.accelerators:
        yield listed.accelerators[0].guest_accelerator_type, listed.accelerators[0].guest_accelerator_count
        return
    yield None, 0
    for card in cards if series.takes_attached_gpus(listed.name) else ():
        for count, most_cpus in series.ATTACHABLE.get(card.name, {}).items():
            if count <= card.maximum_cards_per_instance and listed.guest_cpus <= most_cpus:
                yield card.name, count


def _shape(listed: "compute_v1.MachineType", accelerator_type: str | None, count: int) -> Shape:
    machine = MachineType(
        name=listed.name,
        arch="arm" if listed.architecture == "ARM64" else "x86",
        cpus=listed.guest_cpus,
        memory_gb=listed.memory_mb / 1024,
        gpus=series.gpus_of(listed.name, accelerator_type, count) if accelerator_type else None,
        can_cluster=series.can_cluster(listed.name),
        can_spot=series.can_spot(listed.name),
        zones=(),
        can_on_demand=series.can_on_demand(listed.name),
        nvlink_domain=series.nvlink_domain(listed.name),
    )
    return Shape(machine, accelerator_type, listed.bundled_local_ssds.partition_count, listed.is_shared_cpu)
