"""Which clouds and regions a fleet must be looked for in."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from fleet_provider.model.capacity import Backend, Offer
from fleet_provider.model.record import Scope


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
