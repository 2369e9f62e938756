"""Which clouds and regions a fleet must be looked for in."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from fleet_provider.model.backends import TRAITS
from fleet_provider.model.capacity import Backend, Offer
from fleet_provider.model.record import Scope
from fleet_provider.planning.launch.offers import region_allowed
from fleet_provider.spec import CloudSpec


def listing_scopes(spec: CloudSpec, backend: Backend, account: str, regions: Sequence[str]) -> list[Scope]:
    """Returns one scope for each list call, so that a region which is barred does not hide the others."""
    if TRAITS[backend].lists_all_regions_at_once:
        return [Scope(backend, account, tuple(regions))]
    return [Scope(backend, account, (region,)) for region in regions if region_allowed(spec, region)]


def widened(scopes: Sequence[Scope], tried: Sequence[Scope]) -> tuple[Scope, ...]:
    """With the regions that earlier attempts used in the same accounts."""

    def regions(scope: Scope) -> Iterable[str]:
        same = (one for one in tried if (one.backend, one.account) == (scope.backend, scope.account))
        return dict.fromkeys([*scope.regions, *(region for one in same for region in one.regions)])

    return tuple(replace(scope, regions=tuple(regions(scope))) for scope in scopes)


def in_use(
    scopes: Sequence[Scope], places: Collection[tuple[Backend, str]], offers: Iterable[Offer]
) -> tuple[Scope, ...]:
    """The clouds that hold something, so that no other's credentials or outage can block a delete.

    In those, the regions that hold something or have an offer for a later launch.
    """
    wanted = {*places, *((offer.backend, offer.region) for offer in offers)}
    return tuple(
        replace(
            scope,
            regions=tuple(one for one in scope.regions if (scope.backend, one) in wanted) or scope.regions,
        )
        for scope in scopes
        if any(backend == scope.backend for backend, _ in places)
    )
