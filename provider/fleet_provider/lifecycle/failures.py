"""Failures that leave something behind, and the refusal to work from a stale state."""

import asyncio
from collections.abc import Iterable

from fleet_provider.errors import FleetError
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import some
from fleet_provider.planning.ownership import STALE as STALE
from fleet_provider.spec import Spec


def left_elsewhere(places: Iterable[str]) -> str:
    return (
        f"An earlier create of this fleet did not finish, and may have left something in {some(places)}, "
        "where this one does not look. `pulumi-fleet orphans` finds machines, and `pulumi-fleet release` "
        "frees hosts."
    )


def cause_of(error: BaseException) -> str | None:
    """Why a create ended, unless that is a bug."""
    if isinstance(error, asyncio.CancelledError):
        return "The create was stopped."
    return str(error) if isinstance(error, FleetError) else None


class CreateFailed(FleetError):
    """`made` has all the nodes that it had. Deleting `left` removes what its rollback could not."""

    def __init__(self, message: str, made: FleetRecord[Spec], left: FleetRecord[Spec] | None) -> None:
        super().__init__(message)
        self.made, self.left = made, left
