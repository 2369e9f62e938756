"""Finds and reads policy files."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet_provider.errors import FleetError
from fleet_provider.model.wording import bulleted

if TYPE_CHECKING:
    from fleet_provider.planning.policy.rules import PolicyFile

FILE_NAME = "pulumi-fleet-policy.toml"
VARIABLE = "PULUMI_FLEET_POLICY"
# A file under one of these names was surely meant as a policy, so we must not ignore it.
_NEAR_MISSES = (
    *(f"{FILE_NAME}.txt", f".{FILE_NAME}", "pulumi_fleet_policy.toml", "pulumi-fleet.policy.toml"),
    *("pulumi-fleet-policies.toml", "pulumi-fleet-policy.yml", "pulumi-fleet-policy.yaml"),
    "Pulumi-fleet-policy.toml",
)


def policy_files() -> "list[PolicyFile]":
    """Returns every policy that applies: the one that the environment names, then those from here upwards."""
    named = os.environ.get(VARIABLE, "").strip()
    if named and not (path := Path(named).expanduser()).is_absolute():
        # Pulumi starts its plugins in other folders than the user's.
        raise FleetError(f"{VARIABLE} must be an absolute path, not {named}.")
    paths = [path] if named else []
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.lexists(folder / FILE_NAME):
            paths.append(folder / FILE_NAME)
        elif near := next((name for name in _NEAR_MISSES if os.path.lexists(folder / name)), None):
            raise FleetError(f"{folder / near} looks like a policy. Name it {FILE_NAME}, or move it away.")
    return [read_policy(path) for path in dict.fromkeys(paths)]


def read_policy(path: Path) -> "PolicyFile":
    from pydantic import ValidationError

    from fleet_provider.planning.policy.rules import PolicyFile, Rules
    from fleet_provider.spec.errors import dotted, suggestion

    values, known = _parse(path), list(Rules.model_fields)
    tags = values.get("default_tags")
    # TOML gives every line after `[default_tags]` to that table, where a rule would pass for a tag.
    faults = [
        f"{name}: is a rule, but stands under [default_tags]; move it above that line"
        for name in (tags if isinstance(tags, dict) else ())
        if name in known
    ]
    try:
        rules = Rules.model_validate(values)
    except ValidationError as error:
        for detail in error.errors():
            is_unknown = detail["type"] == "extra_forbidden"
            unknown = f"is not a rule; {suggestion(str(detail['loc'][-1]), known)}"
            message = unknown if is_unknown else detail["msg"].removeprefix("Value error, ")
            faults.append(f"{dotted(detail['loc'])}: {message}")
    if faults or not values:
        raise _broken(path, faults or ["holds no rule; add one, or remove the file"])
    return PolicyFile(_shown(path), rules)


def _parse(path: Path) -> dict[str, Any]:
    import tomllib

    from fleet_provider.spec import SpecError
    from fleet_provider.spec.yaml_file import _decode, _read

    try:
        # A no-break space comes from pasting, and a lone CR from an old editor.
        return tomllib.loads(re.sub(r"\r\n?|\r", "\n", _decode(_read(path))).replace("\xa0", " "))
    except SpecError as error:
        raise _broken(path, [str(problem).partition("; split")[0] for problem in error.problems]) from None
    except tomllib.TOMLDecodeError as error:
        raise _broken(path, [f"is not valid TOML: {error}"]) from None
    except (RecursionError, ValueError):
        raise _broken(path, ["holds a value that is too deep or too long"]) from None


def _broken(path: Path, faults: list[str]) -> FleetError:
    return FleetError(bulleted(f"The policy {_shown(path)} cannot be used:", faults))


def _shown(path: Path) -> str:
    """Returns the path for messages. It is relative if it can be, so it is the same in every checkout."""
    return os.path.relpath(path) if Path.cwd().is_relative_to(path.parent) else str(path)
