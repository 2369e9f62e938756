"""Reads the variables that stand in for --stack and --from."""

import os
from pathlib import Path

from fleet_provider.errors import FleetError


def default_stack() -> str | None:
    return os.environ.get("PULUMI_FLEET_STACK") or None


def default_source() -> tuple[str | None, Path | None]:
    """Returns the stack or the file to read when no option names either."""
    stack, file = default_stack(), os.environ.get("PULUMI_FLEET_FROM")
    if stack and file:
        raise FleetError(
            "Both PULUMI_FLEET_STACK and PULUMI_FLEET_FROM are set. Unset one, or give --stack or --from."
        )
    # No shell expands a variable that comes from an env file or a notebook.
    return stack, Path(os.path.expanduser(file)) if file else None  # noqa: PTH111
