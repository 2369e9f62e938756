"""Writes and reads the file that `export --format json` makes and `--from` takes."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.outputs import public_outputs
from fleet_provider.lifecycle.store.shared_record import read_shared, shared_form, without_marked
from fleet_provider.spec.exported_route import ExportedRoute

FORMAT = 1
_LARGEST = 64_000_000
_REMEDY = "Write it again with `pulumi-fleet export --format json`."


def dump_fleets(fleets: Iterable[SavedFleet], *, private_keys: bool = False) -> str:
    """Returns the file's text. The outputs in it are for other programs, and we do not read them back."""
    entries = [
        {
            "stack": fleet.stack,
            **public_outputs(without_marked(fleet.record)),
            "record": shared_form(fleet.record, private_keys=private_keys),
            **_dump_routes(fleet.record.spec.exported_routes),
            **({"slurm_controller": fleet.slurm_controller} if fleet.slurm_controller else {}),
        }
        for fleet in fleets
    ]
    return json.dumps({"format": FORMAT, "fleets": entries}, indent=2) + "\n"


def load_fleets(path: Path) -> list[SavedFleet]:
    document = _parse(path)
    if not isinstance(document, dict) or type(document.get("format")) is not int or document["format"] < 1:
        raise FleetError(f"{path} is not an export of fleets: it has no `format`, a whole number. {_REMEDY}")
    if document["format"] > FORMAT:
        raise FleetError(
            f"{path} has format {document['format']}, and this pulumi-fleet knows formats up to {FORMAT}. "
            "Upgrade pulumi-fleet."
        )
    if not isinstance(document.get("fleets"), list):
        raise FleetError(f"{path} is not an export of fleets: it has no list `fleets`. {_REMEDY}")
    return [_fleet(entry, f"Fleet {place} in {path}") for place, entry in enumerate(document["fleets"], 1)]


def _fleet(entry: object, where: str) -> SavedFleet:
    if not isinstance(entry, dict) or not isinstance(entry.get("stack"), str):
        raise FleetError(f"{where} cannot be used: it has no `stack`. {_REMEDY}")
    try:
        record = read_shared(entry.get("record"))
        spec = record.spec.with_routes(_load_routes(entry.get("routes", [])))
        if not isinstance(controller := entry.get("slurm_controller"), str | None):
            raise FleetError("its `slurm_controller` is not a node's name")
        record = replace(record, desired=replace(record.desired, spec=spec))
        return SavedFleet(entry["stack"], record, slurm_controller=controller)
    except FleetError as error:
        raise FleetError(f"{where} cannot be used: {str(error).rstrip('.')}. {_REMEDY}") from None


def _dump_routes(routes: tuple[ExportedRoute, ...]) -> dict[str, Any]:
    return {"routes": [route.model_dump(exclude_none=True) for route in routes]} if routes else {}


def _load_routes(listed: object) -> tuple[ExportedRoute, ...]:
    with suppress(ValidationError, RecursionError):
        if isinstance(listed, list):
            return tuple(map(ExportedRoute.model_validate, listed))
    raise FleetError("its list `routes` is not valid")


def _parse(path: Path) -> Any:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(_LARGEST + 1)
    except (OSError, RuntimeError) as error:
        raise FleetError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(data) > _LARGEST:
        raise FleetError(f"{path} is larger than 64 MB. Export one fleet at a time.")
    try:
        # Given bytes, the parser detects the encoding and skips a byte order mark.
        return json.loads(data)
    except json.JSONDecodeError as error:
        raise FleetError(f"{path} is not JSON (line {error.lineno}: {error.msg}). {_REMEDY}") from None
    except (ValueError, RecursionError):
        raise FleetError(f"{path} is not JSON. {_REMEDY}") from None
