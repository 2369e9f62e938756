"""The `validate`, `diff` and `schema` commands. They need no stack, no network and no key."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from fleet_provider.cli.console import print_json, say
from fleet_provider.cli.options import AsJson
from fleet_provider.planning.redaction import texts_in
from fleet_provider.spec import Spec, SpecError, compare, dump_spec, load_spec, map_secrets, spec_warnings
from fleet_provider.spec.schema import fleet_file_schema

_MASK = "[secret]"


def validate(
    files: Annotated[list[Path], typer.Argument(help="Fleet files.", readable=False)], as_json: AsJson = False
) -> None:
    results = [(file, _load(file)) for file in files]
    if as_json:
        print_json({"files": [_report(file, result) for file, result in results]})
    else:
        for file, result in results:
            if isinstance(result, SpecError):
                typer.echo(str(result), err=True)
                continue
            typer.echo(f"{file} is valid")
            for warning in spec_warnings(result):
                typer.echo(f"  warning: {warning}")
    if any(isinstance(result, SpecError) for _, result in results):
        raise typer.Exit(1)


def diff(
    old: Annotated[Path, typer.Argument(help="The fleet file as it was.", readable=False)],
    new: Annotated[Path, typer.Argument(help="The fleet file as it will be.", readable=False)],
    as_json: AsJson = False,
) -> None:
    before, after = _load(old), _load(new)
    if isinstance(before, SpecError) or isinstance(after, SpecError):
        errors = [(file, got) for file, got in ((old, before), (new, after)) if isinstance(got, SpecError)]
        if as_json:
            print_json({"action": None, "files": [_report(file, error) for file, error in errors]})
        else:
            typer.echo("\n".join(str(error) for _, error in errors), err=True)
        raise typer.Exit(1)
    comparison = compare(_as_if_beside(before, old, after, new), after)
    if as_json:
        print_json(asdict(comparison))
    else:
        lines = [f"{change.action}: {change.reason}" for change in comparison.changes]
        say("\n".join(lines) or "no change")
    raise typer.Exit(2 if comparison.changes else 0)


def schema() -> None:
    print_json(fleet_file_schema())


def _load(file: Path) -> Spec | SpecError:
    try:
        return load_spec(file)
    except SpecError as error:
        return error


def _as_if_beside(spec: Spec, file: Path, other: Spec, other_file: Path) -> Spec:
    """Returns `spec` with its key paths as if its file stood beside the other one.

    A key path is relative to its file, and the old file is often a copy in some other folder.
    """
    folder, other_folder = file.absolute().parent, other_file.absolute().parent
    theirs = set(texts_in(dump_spec(other)))

    def moved(value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: moved(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [moved(item) for item in value]
        if name == "identity_file" and value not in theirs and Path(value).is_relative_to(folder):
            there = str(other_folder / Path(value).relative_to(folder))
            return there if there in theirs else value
        return value

    return spec if folder == other_folder else load_spec(moved(dump_spec(spec)))


def _report(file: Path, result: Spec | SpecError) -> dict[str, Any]:
    report = {"file": str(file), "valid": False, "problems": [], "warnings": [], "spec": None}
    if isinstance(result, SpecError):
        return report | {"problems": [asdict(problem) for problem in result.problems]}
    # As a mapping, `env` keeps its names when its values are masked.
    masked = map_secrets(dump_spec(result) | {"env": result.env}, lambda _: _MASK)
    return report | {"valid": True, "warnings": spec_warnings(result), "spec": masked}
