"""`export`: a fleet for a teammate, or for another tool."""

import tempfile
from collections import Counter
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleet_provider.cli.console import progress, warn
from fleet_provider.cli.options import AllStacks, AnyFleet, AsJson, FromFile, IdentityFile, StackName, User
from fleet_provider.errors import FleetError

if TYPE_CHECKING:
    from fleet_provider.actions.export_formats.hops import ExportedFleet
    from fleet_provider.engine.pulumi_cli.stacks import SavedFleet


class Format(StrEnum):
    JSON = "json"
    SSH_CONFIG = "ssh-config"
    ANSIBLE = "ansible"
    HOSTFILE = "hostfile"
    DSTACK = "dstack"
    SKYPILOT = "skypilot"


def register(app: typer.Typer) -> None:
    app.command()(export)


def export(
    fleet: AnyFleet = None,
    form: Annotated[
        Format, typer.Option("--format", "-f", metavar="FORMAT", help=f"One of {', '.join(Format)}.")
    ] = Format.JSON,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write this file, readable by you alone.", readable=False),
    ] = None,
    with_key: Annotated[
        bool,
        typer.Option("--with-private-key", help="Add the state's private keys: in JSON, or as OUTPUT.key."),
    ] = False,
    show_secrets: Annotated[
        bool,
        typer.Option("--show-secrets", help="Allow secret text that the export needs, such as the name."),
    ] = False,
    cached: Annotated[bool, typer.Option("--cached", help="Use the saved addresses; ask no cloud.")] = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """Write fleets for a teammate's --from, or for another tool."""
    import asyncio

    from fleet_provider.actions.shared_file import dump_fleets
    from fleet_provider.actions.source import FleetSource
    from fleet_provider.lifecycle.concurrency import every
    from fleet_provider.lifecycle.observe import locate

    if as_json and form != Format.JSON:
        raise FleetError(f"--json does not go with --format {form}. Give one of them.")
    if form in (Format.JSON, Format.HOSTFILE) and (user or identity_file):
        raise FleetError(f"--format {form} saves no login of yours. Leave out --user and --identity-file.")
    if with_key and form == Format.HOSTFILE:
        raise FleetError("A hostfile has no place for a key. Leave out --with-private-key.")
    if with_key and form != Format.JSON and not output:
        raise FleetError(
            f"--format {form} needs the key in a file. Give --output FILE, and it goes to FILE.key."
        )
    with progress("finding the nodes") as reporter:
        fleets = FleetSource(stack, all_stacks, from_file, user, identity_file).fleets(fleet)
        if not fleets:
            raise FleetError("There are no fleets here to export. `pulumi up` makes them.")
        if not cached:
            found = asyncio.run(every(range(len(fleets)), lambda at: locate(fleets[at].record, reporter)))
            fleets = [replace(one, record=found[at]) for at, one in enumerate(fleets)]
    for found_fleet in fleets:
        _check_secrets(found_fleet, form, allowed=show_secrets)
    output = output and output.expanduser()
    if form == Format.JSON:
        text = dump_fleets(fleets, private_keys=with_key)
    else:
        text = _for_tool(form, fleets, output if with_key else None)
    if output:
        _write(output, text)
    else:
        typer.echo(text, nl=False)


def _check_secrets(fleet: "SavedFleet", form: Format, *, allowed: bool) -> None:
    from fleet_provider.lifecycle.store.shared_record import marked_fields, without_marked
    from fleet_provider.model.wording import some

    record, resource = fleet.record, fleet.record.desired.owner.resource
    if form == Format.JSON and without_marked(record).desired.spec.nccl != record.spec.nccl:
        warn(f"The secret values in `nccl` of {resource} are left out, so jobs run from this file lack them.")
    if allowed:
        return
    marked = set(marked_fields(record))
    logins = marked & {"ssh_config", "login"}
    shown = {Format.JSON: marked - logins, Format.HOSTFILE: set()}.get(form, marked & {"name"})
    if shown:
        raise FleetError(
            f"The program marked {some(f'`{name}`' for name in sorted(shown))} of {resource} secret, and "
            "this export cannot do without it. To write it all the same, add --show-secrets."
        )
    if logins:
        warn(f"The export says how to reach the nodes of {resource}, which the program marked secret.")


def _for_tool(form: Format, fleets: "list[SavedFleet]", keys_beside: Path | None) -> str:
    import warnings

    with warnings.catch_warnings():
        # asyncssh loads ciphers that `cryptography` has deprecated.
        warnings.simplefilter("ignore")
        from fleet_provider.actions.export_formats import inventories, openssh
        from fleet_provider.actions.export_formats.hops import KeyFiles, hand_over
    from fleet_provider.model.wording import some

    names = Counter(one.record.name for one in fleets)
    choices = some(f"{one.stack}/{one.record.name}" for one in fleets)
    if len(fleets) > 1 and form in (Format.HOSTFILE, Format.DSTACK):
        raise FleetError(f"--format {form} holds one fleet. Name one of: {choices}.")
    if len(names) < len(fleets):
        raise FleetError(f"Several fleets are named {names.most_common()[0][0]}. Name one of: {choices}.")
    keys = KeyFiles(keys_beside)
    exported_fleets = [hand_over(one.record, keys) for one in fleets]
    for one in exported_fleets:
        _warn_of_gaps(one, form)
    if not (exported_fleets := [one for one in exported_fleets if one.logins]):
        raise FleetError("No node is running, so there is nothing to export.")
    write = openssh.ssh_config if form == Format.SSH_CONFIG else getattr(inventories, form.value)
    text: str = write(exported_fleets)
    if keys.withheld and form != Format.HOSTFILE:
        warn(
            "The key for these nodes is in the stack's state, and is not exported. Give --with-private-key "
            "and --output, or your own --identity-file."
        )
    for key, path in keys.paths.items():
        _write_key(path, key.strip() + "\n")
    return text


def _warn_of_gaps(fleet: "ExportedFleet", form: Format) -> None:
    from fleet_provider.model.wording import some

    record, listed = fleet.record, {node.num for node, _ in fleet.logins}
    if absent := [
        f"{record.name_of(node)} ({node.status})" for node in record.present if node.num not in listed
    ]:
        warn(f"Left out, for want of a running machine: {some(absent)}.")
    unpinned = [hop.alias for hop in fleet.hops if not hop.known_hosts]
    if unpinned and form in (Format.SSH_CONFIG, Format.ANSIBLE):
        warn(f"No host key is known for {some(unpinned)}, so ssh will go by your known_hosts.")


def _write_key(path: Path, key: str) -> None:
    """The user did not name this file, and another key in it may be the only copy."""
    try:
        if path.exists() and path.read_bytes() != key.encode():
            raise FleetError(f"{path} exists and holds something else. Remove it, or give another --output.")
    except OSError as error:
        raise FleetError(f"Cannot read {path}: {error.strerror}.") from None
    _write(path, key)
    typer.echo(f"Wrote the private key to {path}.", err=True)


def _write(path: Path, text: str) -> None:
    """Whole or not at all."""
    try:
        if path.exists() and not path.is_file():
            path.write_text(text)
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".export-") as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            draft.write_text(text, encoding="utf-8")
            draft.replace(target)
    except OSError as error:
        raise FleetError(f"Cannot write {path}: {error.strerror}.") from None
