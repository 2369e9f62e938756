"""Gives every command `--cwd`, and the defaults of `--stack` and `--from`."""

import os
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from fleet_provider.errors import FleetError

_CHOOSE_FLEETS = ("stack", "all_stacks", "all_projects", "from_file")


def _enter(folder: Path | None) -> None:
    if folder:
        try:
            os.chdir(folder.expanduser())
        except (OSError, RuntimeError) as error:
            raise FleetError(f"--cwd {folder}: {getattr(error, 'strerror', error)}.") from None
        # Go programs, such as `pulumi`, and shells take their folder's name from this.
        os.environ["PWD"] = str(Path.cwd())


# It is eager, so that other options are checked in the new folder.
Cwd = Annotated[
    Path | None,
    typer.Option(
        "--cwd",
        "-C",
        metavar="FOLDER",
        help="Run as if started in this folder. Relative paths start there.",
        callback=_enter,
        is_eager=True,
        readable=False,
    ),
]


def with_common_options(command: Callable[..., None]) -> Callable[..., None]:
    own = signature(command)
    # `preview` has a --cwd of its own, since it puts every error into its report.
    added = [] if "cwd" in own.parameters else [Parameter("cwd", Parameter.KEYWORD_ONLY, default=None)]

    @wraps(command)
    def wrapper(**given: Any) -> None:
        if added:
            del given["cwd"]
        command(**given | _defaults(given))

    parameters = [*own.parameters.values(), *(parameter.replace(annotation=Cwd) for parameter in added)]
    # Typer reads a command's options from these two.
    vars(wrapper)["__signature__"] = own.replace(parameters=parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _defaults(given: dict[str, Any]) -> dict[str, Any]:
    if "stack" not in given or any(map(given.get, _CHOOSE_FLEETS)):
        return {}
    from fleet_provider.actions.defaults import default_source, default_stack

    if "from_file" not in given:
        return {"stack": default_stack()}
    return dict(zip(("stack", "from_file"), default_source(), strict=True))
