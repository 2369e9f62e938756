"""Failures that leave something behind, and the refusal to work from a stale state."""

from collections.abc import Iterable

from fleet_provider.errors import FleetError
from fleet_provider.planning.record import Record
from fleet_provider.planning.wording import some
from fleet_provider.spec import Spec

STALE = (
    "The nodes show that a different spec was applied from another copy of this stack's state. "
    "Run `pulumi refresh` to see the fleet as it is; the next `up` then applies this program over it."
)


def left_elsewhere(places: Iterable[str]) -> str:
    return (
        f"An earlier create of this fleet did not finish, and may have left something in {some(places)}, "
        "where this one does not look. `pulumi-fleet orphans` finds machines, and `pulumi-fleet release` "
        "frees hosts."
    )


class CreateFailed(FleetError):
    """`record` has the nodes that were launched. Unless `rolled_back`, deleting it removes the rest."""

    def __init__(self, message: str, record: Record[Spec], *, rolled_back: bool) -> None:
        super().__init__(message)
        self.record = record
        self.rolled_back = rolled_back
