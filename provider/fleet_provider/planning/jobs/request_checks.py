"""Checks the options of a job before any node is asked."""

import re
from collections.abc import Iterable, Sequence

from fleet_provider.errors import FleetError
from fleet_provider.planning.jobs.env import RESERVED
from fleet_provider.spec.scalars import seconds

_READS_INPUT = re.compile(r"(/[\w/.-]*/)?((ba|da|z|k|t?c|fi)?sh|i?python[0-9.]*)")
_LONGEST_LIMIT = 366 * 86_400


def check_command(command: Sequence[str], *, tty: bool) -> None:
    if tty and not command:
        return
    if not command or not command[0].strip():
        raise FleetError("The command is empty. Give it after `--`, or ask for a shell with --tty.")
    program, *rest = command if len(command) > 1 else command[0].split()
    if not tty and _READS_INPUT.fullmatch(program) and set(rest) <= {"-i", "-l", "--login"}:
        raise FleetError(f"A job has no input, so `{program}` would end at once. For a terminal, add --tty.")


def check_variables(names: Iterable[str]) -> None:
    for name in names:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise FleetError("--env takes NAME=VALUE or NAME: letters, digits and _, with no digit first.")
        if name in RESERVED:
            raise FleetError(f"--env cannot set {name}, which `run` sets for each rank.")


def check_image(image: str) -> None:
    if not image or image.startswith("-") or not image.isprintable():
        raise FleetError(
            f"{image!r} is not an image. Give one such as pytorch/pytorch:latest, or a .sif file."
        )


def check_array(array: str) -> None:
    span = r"[0-9]{1,7}(-[0-9]{1,7}(:[1-9][0-9]{0,6})?)?"
    if not re.fullmatch(rf"{span}(,{span})*(%[1-9][0-9]{{0,6}})?", array):
        raise FleetError(
            f"--array takes the numbers of the tasks, such as 0-19, 1,5,9 or 0-99%4 for four at a time, "
            f"not {array!r}."
        )


def check_ports(ports: Sequence[int]) -> None:
    for port in ports:
        if type(port) is not int or not 1 <= port <= 65535:
            raise FleetError(f"--forward takes a port from 1 to 65535, not {port!r}.")


def parse_time_limit(value: object) -> float | None:
    """Reads seconds, or a duration such as `90m`."""
    if value is None:
        return None
    try:
        limit = seconds(value)
    except ValueError:
        limit = 0
    if not 0 < limit <= _LONGEST_LIMIT:
        raise FleetError(
            f"--time takes a duration above zero and up to a year, such as 90m or 12h, not {value!r}."
        )
    return limit
