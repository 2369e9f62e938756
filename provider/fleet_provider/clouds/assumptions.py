"""Describes what an adapter assumes of its cloud, in a form that `selftest` can try on a real account."""

from collections.abc import Callable
from dataclasses import dataclass

from fleet_provider.errors import FleetError
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.resources import Machine, SupportResource


@dataclass(frozen=True)
class Subject:
    """The parts of a selftest's own fleet. A check may write to these, and must leave them as they were."""

    running: Machine
    ended: Machine
    """This is the machine as it was listed before it ended."""
    anchor: SupportResource


Assumption = Callable[[Subject], str]
"""Tries one assumption. It returns a sentence on what it saw, or raises a FleetError if it does not hold."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise FleetError(otherwise)


def refusal_of(call: Callable[[], object], what: str) -> CloudError:
    """Returns the error of a call that the cloud should refuse. `what` names the call, should it succeed."""
    try:
        call()
    except CloudError as error:
        return error
    raise FleetError(f"The cloud accepted {what}, which it should have refused.")
