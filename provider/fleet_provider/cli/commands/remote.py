"""`ssh` and `exec`: a shell or a command on the nodes."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from fleet_provider.cli.console import fail, harmless, print_json, progress
from fleet_provider.cli.options import AllStacks, AsJson, FromFile, IdentityFile, StackName, Target, User
from fleet_provider.errors import FleetError

if TYPE_CHECKING:
    from fleet_provider.model.record import FleetRecord
    from fleet_provider.spec import Spec

_NO_LOGIN = 255
_MOST_KEPT = 1_000_000
_COMMAND_HELP = "After `--`. One word is a line for the shell; several are a program and its arguments."


def register(app: typer.Typer) -> None:
    app.command()(ssh)
    app.command("exec")(execute)


def ssh(
    target: Target,
    command: Annotated[list[str] | None, typer.Argument(help=_COMMAND_HELP)] = None,
    terminal: Annotated[bool, typer.Option("--tty", "-t", help="Give the command a terminal.")] = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
) -> None:
    """Log in to a node: by default, the first that is running."""
    import asyncio

    from fleet_provider.actions.source import FleetSource, absence
    from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh

    async def log_in(record: "FleetRecord[Spec]", num: int) -> int:
        async with open_ssh(record.spec, record.pins) as opened:
            from fleet_provider.hosts.ssh.commands import command_line
            from fleet_provider.hosts.ssh.terminal import attach

            line = command_line(command or (), with_env=bool(record.spec.env))
            wants_terminal = terminal or (not command and sys.stdin.isatty())
            return await attach(opened.connections, endpoints(record)[num], line, terminal=wants_terminal)

    try:
        record, nodes = FleetSource(stack, all_stacks, from_file, user, identity_file).nodes(target)
        node = min(nodes, key=lambda node: (not node.is_running, node.status == "unreachable"))
        if cause := absence(node):
            raise FleetError(f"{record.name_of(node)}: {cause}")
        code = asyncio.run(log_in(record, node.num))
    except FleetError as error:
        fail(str(error))
        code = _NO_LOGIN
    except asyncio.CancelledError:
        code = _NO_LOGIN
    raise typer.Exit(code)


def execute(
    target: Target,
    command: Annotated[list[str], typer.Argument(help=_COMMAND_HELP)],
    timeout: Annotated[
        int | None, typer.Option(min=1, help="End the command after this many seconds.")
    ] = None,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """Run a command on all nodes at once. Exits with 1 if any fails."""
    import asyncio

    from fleet_provider.actions.source import FleetSource, absence
    from fleet_provider.lifecycle.concurrency import each
    from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
    from fleet_provider.model.nodes import Node

    if not command[0].strip():
        raise FleetError("The command is empty. Give it after `--`.")
    record, nodes = FleetSource(stack, all_stacks, from_file, user, identity_file).nodes(target)
    names = {node.num: record.name_of(node) for node in nodes}
    width = max(map(len, names.values()))
    outputs = {num: _Output(None if as_json else name.ljust(width)) for num, name in names.items()}
    by_num: dict[int, Node] = {node.num: node for node in nodes}

    async def run_all() -> tuple[dict[int, int], dict[int, FleetError]]:
        logins = endpoints(record)
        async with open_ssh(record.spec, record.pins) as opened:
            from fleet_provider.hosts.ssh.commands import command_line, run_command

            line = command_line(command, with_env=bool(record.spec.env))

            async def run_on(num: int) -> int:
                if cause := absence(by_num[num]):
                    raise FleetError(cause)
                try:
                    return await run_command(opened.connections, logins[num], line, outputs[num].add, timeout)
                finally:
                    outputs[num].finish()

            return await each(names, run_on)

    if as_json:
        with progress("running the command"):
            codes, errors = asyncio.run(run_all())
        print_json(
            [
                {"num": num, "name": name, "exit_code": codes.get(num), **outputs[num].kept()}
                | {"error": str(errors[num]) if num in errors else None}
                for num, name in names.items()
            ]
        )
    else:
        codes, errors = asyncio.run(run_all())
        for num, name in names.items():
            if codes.get(num) != 0:
                fail(f"{name}: {errors.get(num) or f'exit code {codes[num]}'}")
    raise typer.Exit(int(bool(errors) or any(codes.values())))


class _Output:
    """One node's. With a label, it is printed in whole lines; without, it is kept."""

    def __init__(self, label: str | None) -> None:
        self._label = label
        self._held = {False: b"", True: b""}

    def add(self, is_error: bool, data: bytes) -> None:
        from fleet_provider.hosts.ssh.commands import split_lines

        if self._label is None:
            self._held[is_error] += data[: _MOST_KEPT + 1 - len(self._held[is_error])]
            return
        lines, self._held[is_error] = split_lines(self._held[is_error] + data)
        stream = sys.stderr if is_error else sys.stdout
        if stream.isatty():
            lines = [harmless(line.decode(errors="replace").expandtabs()).encode() for line in lines]
        stream.buffer.write(b"".join(f"{self._label} | ".encode() + line + b"\n" for line in lines))
        stream.buffer.flush()

    def finish(self) -> None:
        for is_error, rest in self._held.items():
            if rest and self._label is not None:
                self.add(is_error, b"\n")

    def kept(self) -> dict[str, object]:
        out, err = (self._held[is_error][:_MOST_KEPT].decode(errors="replace") for is_error in (False, True))
        return {"stdout": out, "stderr": err, "truncated": max(map(len, self._held.values())) > _MOST_KEPT}
