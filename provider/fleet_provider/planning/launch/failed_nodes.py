"""Decides what to do about machines that were launched and did not become nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fleet_provider.model.backends import RESERVATION_TRAITS
from fleet_provider.model.capacity import Offer, Reservation
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.wording import bulleted
from fleet_provider.spec import CloudSpec


@dataclass(frozen=True)
class Fault:
    """Why a machine that was launched did not become a node."""

    kind: Literal["died", "unreserved", "unready", "mounts", "users", "setup", "stranded"]
    """A "stranded" machine may be sound: its jump node failed."""
    text: str


class DiedStarting(CloudError):
    """The cloud accepted a launch and then took machines back."""

    def __init__(self, reason: str, *, spot: bool) -> None:
        super().__init__("capacity", "DiedWhileStarting", reason)
        self.spot = spot


def reservation_fault(consumed: str | None, wanted: Reservation | None) -> Fault | None:
    """Returns a fault if a machine is not in the `wanted` reservation, or in any if none is named."""
    if not consumed:
        return Fault("unreserved", "started outside the reservation")
    # Compare only the names, since Google may give a shared reservation's project as a number.
    if wanted and consumed.rpartition("/")[2] != wanted.id.rpartition("/")[2]:
        remedy = RESERVATION_TRAITS[wanted.kind].wrong_reservation_hint
        text = f"took a place in {consumed}, not in {wanted.id}."
        return Fault("unreserved", f"{text} {remedy}".strip())
    return None


def setup_fault(outcome: int | Literal["running", "abandoned"], output: str, spec: CloudSpec) -> Fault:
    if outcome == "running":
        problem = f"is still running `setup` after {spec.timeouts.setup:g} s (`timeouts.setup`)"
    elif outcome == "abandoned":
        problem = "did not finish `setup`"
    else:
        problem = f"failed `setup` with exit code {outcome}"
    return Fault("setup", f"{problem}. Its last output:\n{output}")


def deserves_relaunch(faults: Sequence[Fault], good: int) -> bool:
    """Returns whether to launch replacements. A fault that every node shares would only come back."""
    faults = [fault for fault in faults if fault.kind != "stranded"]
    kinds = {fault.kind for fault in faults}
    if good:
        return bool(kinds) and "unreserved" not in kinds
    return len(faults) == 1 and kinds <= {"died", "unready"}


def error_of(faults: Sequence[Fault], offer: Offer, good: int) -> CloudError:
    kinds = {fault.kind for fault in faults}
    texts = [fault.text for fault in faults]
    text = texts[0] if len(texts) == 1 else bulleted(f"{len(texts)} nodes failed:", texts, most=5)
    if "mounts" in kinds:
        return CloudError("request", "MountFailed", text)
    if "users" in kinds:
        return CloudError("request", "UsersFailed", text)
    if "setup" in kinds:
        return CloudError("request", "SetupFailed", text)
    if "unreserved" in kinds:
        return CloudError("reservation", "ReservationNotConsumed", text)
    if "unready" in kinds:
        # When no node comes up, the cause is likelier our route, key or image than the zone.
        return CloudError("capacity" if good else "request", "NodeNotReady", text)
    return DiedStarting(text, spot=offer.market == "spot")
