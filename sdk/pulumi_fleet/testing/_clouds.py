"""Clouds that answer a search for offers from memory, so that the provider's own search runs on them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.model.capacity import Account, MachineType, Offer, Reservation, ReservationKind
from fleet_provider.model.desired import StackConfig
from fleet_provider.model.zones import region_of
from fleet_provider.planning.launch.offers import machine_fault, wanted_regions
from fleet_provider.spec import BACKENDS, Backend, CloudSpec
from pulumi_fleet.testing._catalog import catalog, price_of

_REGIONS: dict[Backend, tuple[str, ...]] = {
    "aws": (
        *("us-east-1", "us-west-2", "ca-central-1", "sa-east-1", "eu-west-1", "eu-central-1", "eu-north-1"),
        *("eu-south-2", "me-central-1", "af-south-1", "ap-northeast-1", "ap-south-1", "ap-southeast-2"),
    ),
    "gcp": (
        *("us-central1", "us-east4", "us-west1", "northamerica-northeast1", "southamerica-east1", "me-west1"),
        *("europe-west4", "europe-north1", "asia-northeast1", "asia-southeast1", "australia-southeast1"),
    ),
}
_RESERVATIONS: dict[Backend, ReservationKind] = {"aws": "on-demand", "gcp": "gcp-specific"}
_SPOT_SHARE = 0.4


class MockClouds(Clouds):
    def __init__(self, spec: CloudSpec, config: StackConfig) -> None:
        super().__init__(spec, config)
        self._mocked = {backend: MockCloud(backend, spec, config) for backend in BACKENDS}

    def _adapter(self, backend: Backend) -> Cloud:
        return cast(Cloud, self._mocked[backend])


class MockCloud:
    """The part of `Cloud` that a search uses. Whatever region, zone or reservation is named exists."""

    def __init__(self, backend: Backend, spec: CloudSpec, config: StackConfig) -> None:
        self._backend, self._spec, self._config = backend, spec, config

    def configured(self) -> bool:
        """If the spec or the stack gives a sign of some cloud, only that one has credentials."""
        spec = self._spec
        places = [*spec.regions, *map(region_of, spec.availability_zones)]
        allowed = [name for name in BACKENDS if self._config.limits.allows_backend(name)]
        makers = {"aws" if "." in kind else "gcp" for kind in spec.instance_types}
        signs = (
            [name for name in allowed if name in map(_backend_of, places)],
            [name for name in allowed if name in makers],
            [name for name in allowed if spec.options(name) != type(spec.options(name))()],
            [name for name in allowed if self._config.settings(name) != StackConfig().settings(name)],
            allowed[:1],
        )
        return self._backend in next(filter(None, signs), [])

    def account(self) -> Account:
        project = self._spec.gcp.project or self._config.gcp_project or "example-project"
        return Account("123456789012" if self._backend == "aws" else project, "mock")

    def default_region(self) -> str | None:
        return next(filter(self._config.limits.allows_region, self.regions()), self.regions()[0])

    def regions(self) -> tuple[str, ...]:
        spec, allowed = self._spec, [name for names in self._config.limits.regions for name in names]
        named = [*spec.regions, *map(region_of, spec.availability_zones), *allowed]
        own = [name for name in named if _backend_of(name) == self._backend]
        return tuple(dict.fromkeys([*_REGIONS[self._backend], *own]))

    def catalog(self, region: str) -> tuple[MachineType, ...]:
        zones = self.zones(region)
        return tuple(
            replace(kind, zones=zones) for kind in catalog(self._backend, self._spec, self._config.limits)
        )

    def quote(self, offers: Sequence[Offer]) -> tuple[Offer, ...]:
        """A guessed price must not fail a test, so it is never over a limit."""
        caps = [cap for cap in (self._spec.max_price, self._config.limits.max_price) if cap]

        def price(offer: Offer) -> float:
            return min(
                [round(price_of(offer.machine) * (_SPOT_SHARE if offer.market == "spot" else 1), 4), *caps]
            )

        return tuple(replace(offer, price=price(offer)) for offer in offers)

    def reservations(self, reference: str, regions: Sequence[str]) -> tuple[Reservation, ...]:
        spec, backend = self._spec, self._backend
        default = self._config.settings(backend).get("region") or self.default_region()
        region = next(iter(wanted_regions(spec, self.regions(), default)), regions[0])

        def rank(kind: MachineType) -> tuple[bool, ...]:
            offer = Offer(backend, region, "", kind, "reserved")
            is_usual = bool(kind.gpus and (kind.gpus.name, kind.gpus.count) == ("H100", 8))
            return bool(machine_fault(spec, kind)), bool(self._config.limits.fault(offer)), not is_usual

        kind, room = min(self.catalog(region), key=rank), max(spec.nodes.max or 0, spec.nodes.target, 8)
        place = (region, self.zones(region)[0], kind.name)
        return (
            Reservation(
                backend, reference, reference, _RESERVATIONS[backend], "active", "active", *place, room, room
            ),
        )

    def zones(self, region: str) -> tuple[str, ...]:
        named = tuple(zone for zone in self._spec.availability_zones if region_of(zone) == region)
        return named or (region + ("a" if self._backend == "aws" else "-a"),)


def _backend_of(region: str) -> Backend | None:
    """Tells us-east-1 from us-east1. A pattern belongs to neither."""
    if set("*?[") & set(region):
        return None
    return "aws" if region.rstrip("0123456789").endswith("-") else "gcp"
