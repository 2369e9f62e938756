"""`endpoints`: where a fleet's ports are, and tunnels to them."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleet_provider.cli.console import print_json, print_table, say, warn
from fleet_provider.cli.options import AllStacks, AsJson, FromFile, IdentityFile, StackName, Target, User
from fleet_provider.errors import FleetError

if TYPE_CHECKING:
    from fleet_provider.model.record import FleetRecord
    from fleet_provider.planning.nodes.ports import Listener
    from fleet_provider.spec import Spec

# Each is an open file, and some systems allow a process only 256.
_MOST_TUNNELS = 128


def register(app: typer.Typer) -> None:
    app.command()(endpoints)


def endpoints(
    target: Target,
    forward: Annotated[
        bool, typer.Option("--forward", help="Tunnel each to this machine's loopback, until Ctrl-C.")
    ] = False,
    port: Annotated[
        list[int] | None,
        typer.Option(min=1, max=65535, metavar="PORT", help="This port instead of `ports`. May be repeated."),
    ] = None,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """Show the address of each of a fleet's ports and of Ray's dashboard, or tunnel them."""
    import asyncio

    from fleet_provider.actions.source import FleetSource, absence
    from fleet_provider.planning.nodes.ports import listeners
    from fleet_provider.schedulers.ray.ports import dashboards

    fleet, nodes = FleetSource(stack, all_stacks, from_file, user, identity_file).located(target)
    record = fleet.record
    for node in nodes:
        if cause := absence(node):
            warn(f"{record.name_of(node)} is left out. {cause}")
    if not (running := [node for node in nodes if not absence(node)]):
        raise FleetError("No node is running.")
    found = listeners(record, running, port or ()) + ([] if port else dashboards(fleet.rays, running))
    if not found and (forward or not as_json):
        hint = f"{record.name} has no `ports`. To tunnel any port, give --forward and --port."
        if forward:
            raise FleetError(hint)
        say(hint)
    elif forward:
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            asyncio.run(_forward(record, found, as_json))
    elif as_json:
        print_json([_entry(record, one) for one in found])
    else:
        print_table(
            ["NODE", "ADDRESS", "REACHED FROM"], [[one.node.num, one.address, one.audience] for one in found]
        )


def _entry(record: "FleetRecord[Spec]", listener: "Listener") -> dict[str, Any]:
    return {
        "num": listener.node.num,
        "name": record.name_of(listener.node),
        "hostname": listener.hostname,
        "port": listener.first,
        "last_port": listener.last,
        "address": listener.address,
        "reach": listener.reach,
        "ray_cluster": listener.ray,
    }


async def _forward(record: "FleetRecord[Spec]", found: "list[Listener]", as_json: bool) -> None:
    import asyncio
    import signal
    from contextlib import ExitStack

    from fleet_provider.lifecycle import ssh_access
    from fleet_provider.lifecycle.concurrency import each

    if (wanted := sum(one.last - one.first + 1 for one in found)) > _MOST_TUNNELS:
        raise FleetError(
            f"That is {wanted:,} tunnels, and the limit is {_MOST_TUNNELS}. Choose with FLEET:NUM or --port."
        )
    logins, stop = ssh_access.endpoints(record), asyncio.Event()
    async with ssh_access.open_ssh(record.spec, record.pins) as ssh:
        from fleet_provider.hosts.ssh.tunnels import LOOPBACK, open_tunnel

        async def log_in(num: int) -> None:
            async with ssh.connections.link(logins[num]):
                pass

        reached, failures = await each(dict.fromkeys(one.node.num for one in found), log_in)
        for num, error in failures.items():
            warn(f"{record.name}-{num} is left out. {error}")
        if not reached:
            raise FleetError("No node could be reached.")
        with ExitStack() as servers:
            tunnels = []
            for one in (
                single for listener in found if listener.node.num in reached for single in listener.each
            ):
                server = await open_tunnel(ssh.connections, logins[one.node.num], one.first, warn)
                servers.callback(server.close)
                local = f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}"
                tunnels.append(_entry(record, one) | {"local": local})
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            _show_tunnels(tunnels, as_json)
            await stop.wait()


def _show_tunnels(tunnels: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        # On one line, so that a script knows when it has it all.
        typer.echo(json.dumps(tunnels))
    else:
        print_table(
            ["NODE", "PORT", "ON THIS MACHINE"], [[one["num"], one["port"], one["local"]] for one in tunnels]
        )
        typer.echo("Forwarding. Ctrl-C ends it.", err=True)
