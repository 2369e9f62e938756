"""`status` and `gpus`: how the fleets are now."""

import json
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleet_provider.cli.console import print_json, print_table, progress, say, warn
from fleet_provider.cli.options import AllStacks, AnyFleet, AsJson, FromFile, IdentityFile, StackName, User
from fleet_provider.errors import FleetError

if TYPE_CHECKING:
    from fleet_provider.actions.source import FleetSource

NOT_READY = 3
_NO_FLEETS = "There are no fleets here. `pulumi up` makes them, and --all-stacks looks in other stacks."


def register(app: typer.Typer) -> None:
    app.command()(status)
    app.command()(gpus)


def status(
    fleet: AnyFleet = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Look again and again, until Ctrl-C.")] = False,
    interval: Annotated[
        int | None,
        typer.Option(min=1, max=86400, help="Seconds between the looks of --watch; 10 by default."),
    ] = None,
    cached: Annotated[
        bool, typer.Option("--cached", help="Show the saved state; ask no node or cloud.")
    ] = False,
    check_network: Annotated[
        bool, typer.Option("--check-network", help="Also try the paths between a cluster's nodes.")
    ] = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """Show each node, live. Exits with 0 if all is ready, and 3 if not."""
    from fleet_provider.actions.source import FleetSource

    if cached and check_network:
        raise FleetError("--cached asks no node, so it does not go with --check-network.")
    if interval and not watch:
        raise FleetError("--interval needs --watch.")
    source = FleetSource(stack, all_stacks, from_file, user, identity_file)
    found = _gather(source, fleet, cached, check_network)
    _show(found, as_json, watch)
    with suppress(KeyboardInterrupt):
        while watch:
            time.sleep(interval or 10)
            try:
                found = _gather(source, fleet, cached, check_network)
            except FleetError as error:
                found = found | {"ready": False}
                warn(str(error))
            else:
                _show(found, as_json, watch)
    raise typer.Exit(0 if found["ready"] else NOT_READY)


def _gather(source: "FleetSource", name: str | None, cached: bool, with_network: bool) -> dict[str, Any]:
    import asyncio

    from fleet_provider.cli.views import ray_status
    from fleet_provider.cli.views.status import report
    from fleet_provider.lifecycle.concurrency import every, now
    from fleet_provider.lifecycle.network_check import check_network
    from fleet_provider.lifecycle.observe import look_at_all
    from fleet_provider.model.observation import FleetObservation

    with progress("reading the stack") as reporter:
        fleets, unread = source.read(name)
        records = [fleet.record for fleet in fleets]
        clusters = [at for at, record in enumerate(records) if record.spec.placement == "cluster"]
        if with_network and records and not clusters:
            raise FleetError(
                '--check-network is for fleets with placement="cluster", and there is none here.'
            )
        reporter.status("looking at the nodes")
        seen = [*map(FleetObservation, records)] if cached else asyncio.run(look_at_all(records, reporter))
        networks = {}
        if with_network:
            reporter.status("trying the paths between the nodes")
            networks = asyncio.run(every(clusters, lambda at: check_network(seen[at])))
        # Another login cannot see Ray's processes, and would call them dead.
        rays = [
            ray_status.reports(() if source.user else fleet.rays, look.record, cached=cached)
            for fleet, look in zip(fleets, seen, strict=True)
        ]
    moment = now()
    reports = [
        report(fleet.stack, seen[at], networks.get(at), moment, cached=cached) | {"ray_clusters": rays[at]}
        for at, fleet in enumerate(fleets)
    ]
    return {
        "time": moment.isoformat(timespec="seconds"),
        "cached": cached,
        "ready": bool(reports) and not unread and all(one["ready"] for one in reports),
        "unread": unread,
        "fleets": reports,
    }


def _show(found: dict[str, Any], as_json: bool, watch: bool) -> None:
    from fleet_provider.cli.views.status import show

    if as_json:
        typer.echo(json.dumps(found, indent=None if watch else 2))
        return
    moment = datetime.fromisoformat(found["time"])
    if watch:
        typer.echo("\x1b[H\x1b[2J" if sys.stdout.isatty() else "\n", nl=False)
        say(f"At {moment:%H:%M:%S} UTC. Ctrl-C ends this.\n")
    for place, fleet in enumerate(found["fleets"]):
        if place:
            typer.echo()
        show(fleet, moment, cached=found["cached"])
        if watch and fleet["cloud_error"]:
            say("The cloud could not be asked, so these are the saved nodes and addresses.")
    if found["unread"]:
        say(f"NOT READY: could not read {', '.join(found['unread'])}")
    elif not found["fleets"]:
        say(_NO_FLEETS)
    elif found["cached"]:
        say("\nThis is the saved state. No node or cloud was asked.")


def gpus(
    fleet: AnyFleet = None,
    model: Annotated[
        list[str] | None, typer.Option("--model", help="Only this model, such as H100. May be repeated.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(min=1, help="Only nodes where this many GPUs are free, or may be.")
    ] = None,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """Count total, free and unknown GPUs, by model and fleet."""
    import asyncio

    from fleet_provider.actions.source import FleetSource
    from fleet_provider.lifecycle.observe import look_at_all
    from fleet_provider.planning.nodes.gpu_tally import tally

    models = [name.strip() for listed in model or () for name in listed.split(",")]
    if any(not name or ":" in name for name in models):
        raise FleetError("--model takes a model's name alone, as in `--model H100 --count 8`.")
    with progress("reading the stack") as reporter:
        fleets = FleetSource(stack, all_stacks, from_file, user, identity_file).fleets(fleet)
        reporter.status("looking at the nodes")
        looks = asyncio.run(look_at_all([one.record for one in fleets], reporter))
    rows: list[dict[str, Any]] = [
        {
            "model": one.model,
            "fleet": saved.record.name,
            "stack": saved.stack,
            **asdict(one.count),
            "nodes": [{"num": num, **asdict(own)} for num, own in one.by_node.items()],
        }
        for saved, seen in zip(fleets, looks, strict=True)
        for one in tally(seen.record, seen.probes, models, count or 0)
    ]
    rows.sort(key=lambda row: (row["model"], row["fleet"], row["stack"]))
    if as_json:
        print_json({**_sums(rows), "gpus": rows})
    elif rows:
        _show_gpus(rows, all_stacks)
    else:
        say(_NO_FLEETS if not fleets else "No GPUs match." if models or count else "No node has a GPU.")


def _sums(rows: list[dict[str, Any]]) -> dict[str, int]:
    return {key: sum(row[key] for row in rows) for key in ("total", "free", "unknown")}


def _show_gpus(rows: list[dict[str, Any]], with_stack: bool) -> None:
    def line(model: str, fleet: str, counted: list[dict[str, Any]]) -> list[object]:
        most = max(node["free"] for row in counted for node in row["nodes"])
        return [model, fleet, *_sums(counted).values(), most]

    lines = []
    for model in dict.fromkeys(row["model"] for row in rows):
        alike = [row for row in rows if row["model"] == model]
        lines += [line(model, f"{row['stack']}/" * with_stack + row["fleet"], [row]) for row in alike]
        if len(alike) > 1:
            lines.append(line(model, "(all)", alike))
    numbers = ["TOTAL", "FREE", "UNKNOWN", "MOST FREE ON A NODE"]
    print_table(["MODEL", "FLEET", *numbers], lines, right=numbers)
    if _sums(rows)["unknown"]:
        say("Unknown GPUs could not be checked. `pulumi-fleet status` shows the state of their nodes.")
