"""Reads fleets from Pulumi's state, through the `pulumi` command."""

import json
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.state import load_record
from fleet_provider.planning.record import Record
from fleet_provider.spec import Spec

_TYPES = ("pulumi-python:dynamic/fleet:Fleet", "fleet:index:Fleet")
_PATIENCE = 120


@dataclass(frozen=True)
class SavedFleet:
    stack: str
    record: Record[Spec]


def fleets_in(stack: str | None) -> list[SavedFleet]:
    """None is the current stack."""
    records = [
        load_record(_revealed(one["outputs"].get("record"))) for one in fleet_resources(stack, secrets=True)
    ]
    return [SavedFleet(stack or record.wish.owner.stack, record) for record in records]


def fleets_of(stacks: Sequence[str]) -> tuple[list[SavedFleet], dict[str, str]]:
    """The fleets, and why each stack that could not be read could not."""

    def attempt(stack: str) -> list[SavedFleet] | FleetError:
        try:
            return fleets_in(stack)
        except FleetError as error:
            return error

    with ThreadPoolExecutor(4) as pool:
        found = dict(zip(stacks, pool.map(attempt, stacks), strict=True))
    fleets = [fleet for listed in found.values() if isinstance(listed, list) for fleet in listed]
    return fleets, {stack: str(error) for stack, error in found.items() if isinstance(error, FleetError)}


def fleet_resources(stack: str | None, *, secrets: bool) -> list[dict[str, Any]]:
    """Each one's `id` is the id that its machines and claims carry."""
    options = [*(["--show-secrets"] if secrets else []), *([f"--stack={stack}"] if stack else [])]
    resources = run_pulumi("stack", "export", *options).get("deployment", {}).get("resources") or []
    return [one for one in resources if one.get("type") in _TYPES and one.get("outputs")]


def stack_names(*, every_project: bool = False) -> list[str]:
    return [one["name"] for one in run_pulumi("stack", "ls", "--json", *(["--all"] if every_project else []))]


def run_pulumi(*arguments: str) -> Any:
    """For a command that prints JSON."""
    command = ["pulumi", "--non-interactive", *arguments]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_PATIENCE
        )
    except FileNotFoundError:
        raise FleetError(
            "The `pulumi` command is not on PATH. Install Pulumi, which keeps the state."
        ) from None
    except subprocess.TimeoutExpired:
        raise FleetError(f"`pulumi {' '.join(arguments[:2])}` gave no answer in {_PATIENCE} s.") from None
    if done.returncode:
        cause = done.stderr.strip().removeprefix("error: ")
        raise FleetError(f"Cannot read Pulumi's state. `pulumi {' '.join(arguments[:2])}` says: {cause}")
    return json.loads(done.stdout or "null") or {}


def _revealed(value: object) -> object:
    """An exported secret is a mapping whose `plaintext` is JSON."""
    return json.loads(value["plaintext"]) if isinstance(value, dict) and "plaintext" in value else value
