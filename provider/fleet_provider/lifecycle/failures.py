"""The errors and warnings of a create that left something behind."""

import asyncio
from collections.abc import Iterable

from fleet_provider.errors import FleetError
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import some
from fleet_provider.spec import Spec


def left_elsewhere(places: Iterable[str]) -> str:
    return (
        f"An earlier create of this fleet did not finish, and may have left something in {some(places)}, "
        "where this one does not look. `pulumi-fleet orphans` finds machines, and `pulumi-fleet release` "
        "frees hosts."
    )


def cause_of(error: BaseException) -> str | None:
    """Returns why a create ended, or None if the cause is a bug."""
    if isinstance(error, asyncio.CancelledError):
        return "The create was stopped."
    return str(error) if isinstance(error, FleetError) else None


class CreateFailed(FleetError):
    """A create failed. `made` has all the nodes that it had, and `left` what its rollback left to delete."""

    def __init__(self, message: str, made: FleetRecord[Spec], left: FleetRecord[Spec] | None) -> None:
        super().__init__(message)
        self.made, self.left = made, left
