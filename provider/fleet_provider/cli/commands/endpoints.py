"""The `endpoints` command."""

import asyncio
import json
import signal
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import typer

from fleet_provider.actions.endpoints import NO_PORTS, Tunnel, forward_ports, list_ports
from fleet_provider.actions.source import FleetSource
from fleet_provider.cli.console import Progress, print_json, print_table, progress, say
from fleet_provider.cli.options import AsJson, Target
from fleet_provider.cli.source_options import with_source_options
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.nodes.ports import Listener
from fleet_provider.spec import Spec


@with_source_options
def endpoints(
    target: Target,
    forward: Annotated[
        bool, typer.Option("--forward", help="Tunnel each to this machine's loopback, until Ctrl-C.")
    ] = False,
    port: Annotated[
        list[int] | None,
        typer.Option(min=1, max=65535, metavar="PORT", help="This port instead of `ports`. May be repeated."),
    ] = None,
    *,
    source: FleetSource,
    as_json: AsJson = False,
) -> None:
    with progress("finding the nodes") as reporter:
        if forward:
            hold = partial(_show_and_hold, reporter, as_json)
            with suppress(KeyboardInterrupt, asyncio.CancelledError):
                asyncio.run(forward_ports(source, target, port or (), reporter, hold))
            return
        found = asyncio.run(list_ports(source, target, port or (), reporter))
    if as_json:
        print_json([_entry(found.record, listener) for listener in found.listeners])
    elif found.listeners:
        rows = [[listener.node.num, listener.address, listener.audience] for listener in found.listeners]
        print_table(["NODE", "ADDRESS", "REACHED FROM"], rows)
    else:
        say(NO_PORTS.format(fleet=found.record.name))


async def _show_and_hold(reporter: Progress, as_json: bool, tunnels: Sequence[Tunnel]) -> None:
    """Prints the tunnels, and waits for Ctrl-C or SIGTERM."""
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    reporter.stop()
    if as_json:
        # On one line, so that a script knows when it has read all of it.
        typer.echo(
            json.dumps(
                [_entry(tunnel.record, tunnel.listener) | {"local": tunnel.local} for tunnel in tunnels]
            )
        )
    else:
        rows = [[tunnel.listener.node.num, tunnel.listener.first, tunnel.local] for tunnel in tunnels]
        print_table(["NODE", "PORT", "ON THIS MACHINE"], rows)
        typer.echo("Forwarding. Ctrl-C ends it.", err=True)
    await stop.wait()


def _entry(record: FleetRecord[Spec], listener: Listener) -> dict[str, Any]:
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
