"""The `init` command, which writes a new Pulumi project."""

import json
import os
import re
import sys
from importlib.metadata import distribution
from pathlib import Path
from typing import Annotated

import typer

from fleet_provider.errors import FleetError
from fleet_provider.spec import SpecError, load_spec

_FLEET_FILE = "fleet.yml"
_PROGRAM = """\
import pulumi
from pulumi_fleet import Fleet

fleet = Fleet.from_yaml({name}, {path})

pulumi.export("addresses", fleet.addresses)
"""
_HOSTS = """\
type: fleet
# Settle these before the first `up`, as changing them replaces the fleet.
# name: lab
# placement: cluster  # for jobs that span hosts, which must share a private network
ssh_config:
  # Your SSH config and agent supply what is left out here.
  # user: ubuntu
  # identity_file: ~/.ssh/id_ed25519
  hosts:
{hosts}
"""


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write it.", readable=False)] = Path(),
    fleet_file: Annotated[
        Path | None, typer.Option("--from", help="A fleet file to use, such as dstack's.", readable=False)
    ] = None,
    hosts: Annotated[
        list[str] | None, typer.Option("--host", help="An SSH host, as `user@host:port`. Repeat for more.")
    ] = None,
) -> None:
    if fleet_file and hosts:
        raise FleetError("Give --from or --host, not both.")
    folder = folder.resolve()
    files = _fleet_from(fleet_file, folder) if fleet_file else _fleet_of(hosts or ["gpu1", "gpu2"])
    files |= {"Pulumi.yaml": _project(folder), "requirements.txt": f"{_requirement()}\n"}
    if taken := [name for name in (*files, "Pulumi.yml") if os.path.lexists(folder / name)]:
        raise FleetError(
            f"{folder} has {', '.join(taken)} already. Name an empty folder. Nothing was written."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise FleetError(f"Cannot write in {folder}: {error.strerror}.") from None
    typer.echo(f"Wrote {', '.join(sorted(files))} in {folder}. There:")
    if not (fleet_file or hosts):
        typer.echo(f"  put your own hosts in {_FLEET_FILE}")
    typer.echo("  pulumi stack init dev\n  pulumi up")


def _fleet_from(file: Path, folder: Path) -> dict[str, str]:
    """Returns a program that loads the file where it is, because its key paths are relative to it."""
    name = _validated(file) or "fleet"
    return {"__main__.py": _program(name, os.path.relpath(file.parent.resolve() / file.name, folder))}


def _fleet_of(hosts: list[str]) -> dict[str, str]:
    _validated({"ssh_config": {"hosts": hosts}})
    listed = "\n".join(f"    - {json.dumps(host)}" for host in hosts)
    return {_FLEET_FILE: _HOSTS.format(hosts=listed), "__main__.py": _program("fleet", _FLEET_FILE)}


def _validated(source: Path | dict[str, object]) -> str | None:
    """Validates the fleet, and returns its name."""
    try:
        return load_spec(source).name
    except SpecError as error:
        raise FleetError(str(error)) from None


def _program(name: str, path: str) -> str:
    return _PROGRAM.format(name=_quoted(name), path=_quoted(path))


def _project(folder: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", folder.name).strip("-.")[:100] or "fleet"
    # Without a toolchain, newer engines choose one by any lock file in a folder above.
    text = f"name: {_quoted(name)}\nruntime:\n  name: python\n  options:\n    toolchain: pip\n"
    if sys.prefix == sys.base_prefix:
        return text
    # Use the environment that has pulumi-fleet. A relative path suits a repository that holds both.
    environment = Path(sys.prefix).resolve()
    is_near = environment.parent in (folder, folder.parent)
    path = os.path.relpath(environment, folder) if is_near else str(environment)
    return f"{text}    virtualenv: {_quoted(path)}\n"


def _requirement() -> str:
    """Pins the origin of this copy, so that another package of the same name is never installed."""
    installed = distribution("pulumi-fleet")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if source := origin.get("vcs_info"):
        return f"pulumi-fleet @ {source['vcs']}+{origin['url']}@{source['commit_id']}"
    return f"pulumi-fleet @ {origin['url']}" if origin else f"pulumi-fleet=={installed.version}"


def _quoted(text: str) -> str:
    """Quotes the text in a way that both Python and YAML read."""
    return json.dumps(text, ensure_ascii=False)
