"""Runs `pulumi preview` in the current folder, and holds its plans against the user's gates."""

from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.engine.pulumi_cli.preview import review
from fleet_provider.errors import FleetError
from fleet_provider.planning.preview.review import Review, failed_gates


def preview_stack(
    stack: str | None, options: Sequence[str], *, fail_on: Sequence[str], max_hourly_increase: float | None
) -> Review:
    """Returns the review. A failure is part of it, so that a reviewer reads why there is no plan."""
    # In the caller's thread, so that Ctrl-C also ends the `pulumi` process.
    try:
        found = review(stack, options)
    except FleetError as error:
        found = Review(stack, errors=(str(error),))
    return replace(found, blocks=tuple(failed_gates(found, fail_on, max_hourly_increase)))
