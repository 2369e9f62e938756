"""Decides in which clouds and regions to look for a fleet's resources."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from fleet_provider.model.backends import TRAITS
from fleet_provider.model.capacity import Offer
from fleet_provider.model.record import Scope
from fleet_provider.planning.launch.offers import region_allowed
from fleet_provider.spec import Backend, CloudSpec


def listing_scopes(spec: CloudSpec, backend: Backend, account: str, regions: Sequence[str]) -> list[Scope]:
    """Returns one scope for each list call, so that a region which is barred does not hide the others."""
    if TRAITS[backend].lists_all_regions_at_once:
        return [Scope(backend, account, tuple(regions))]
    return [Scope(backend, account, (region,)) for region in regions if region_allowed(spec, region)]


def widened(scopes: Sequence[Scope], tried: Sequence[Scope]) -> tuple[Scope, ...]:
    """Returns the scopes plus the regions that earlier attempts used in the same accounts."""

    def regions(scope: Scope) -> Iterable[str]:
        same = (
            earlier
            for earlier in tried
            if (earlier.backend, earlier.account) == (scope.backend, scope.account)
        )
        return dict.fromkeys([*scope.regions, *(region for earlier in same for region in earlier.regions)])

    return tuple(replace(scope, regions=tuple(regions(scope))) for scope in scopes)


def in_use(
    scopes: Sequence[Scope], places: Collection[tuple[Backend, str]], offers: Iterable[Offer]
) -> tuple[Scope, ...]:
    """Narrows the scopes to the clouds that hold a resource, so that no other cloud can block a delete.

    In those clouds it keeps the regions that hold a resource or have an offer for a later launch.
    """
    wanted = {*places, *((offer.backend, offer.region) for offer in offers)}
    return tuple(
        replace(
            scope,
            regions=tuple(region for region in scope.regions if (scope.backend, region) in wanted)
            or scope.regions,
        )
        for scope in scopes
        if any(backend == scope.backend for backend, _ in places)
    )
