"""The callbacks through which an action talks to its user, apart from the `Reporter`."""

from collections.abc import Callable

from fleet_provider.errors import FleetError

Announce = Callable[[str], None]
"""Shows a sentence that must stay visible, unlike a status, and is not a warning."""

Confirm = Callable[[str], bool]
"""Asks the user a question, and returns whether they agree."""


def require_consent(confirm: Confirm | None, question: str) -> None:
    """Raises unless the user agrees. Without `confirm`, they have agreed in advance."""
    if confirm and not confirm(question):
        raise FleetError("Nothing was changed. Answer `y`, or pass --yes.")
