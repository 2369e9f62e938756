"""`stop`, `start`, `reboot` and `remove`."""

from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from fleet_provider.cli.commands import cordon
from fleet_provider.cli.console import confirm, print_json, print_table, progress, remark, warn
from fleet_provider.cli.options import (
    AllStacks,
    AsJson,
    FromFile,
    IdentityFile,
    OneNode,
    StackName,
    Target,
    User,
    Yes,
)
from fleet_provider.errors import FleetError

if TYPE_CHECKING:
    from fleet_provider.lifecycle.cloud.power.control import PowerControl
    from fleet_provider.model.nodes import Node
    from fleet_provider.planning.power.stop_terms import Terms

T = TypeVar("T")

Force = Annotated[bool, typer.Option("--force", help="Go ahead although a node is in use or out of sight.")]


def register(app: typer.Typer) -> None:
    for command in (stop, start, reboot, remove, cordon.cordon, cordon.uncordon):
        app.command()(command)


def stop(
    target: Target,
    discard_local_ssd: Annotated[
        bool, typer.Option("--discard-local-ssd", help="Let the stop erase the local SSDs.")
    ] = False,
    force: Force = False,
    yes: Yes = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """Stop a cloud fleet's nodes, keeping their boot disks."""
    from fleet_provider.lifecycle.cloud.power import stop as power_stop

    power, chosen = _open(target, stack, all_stacks, from_file, user, identity_file)
    nodes = [node for node in chosen if node.status != "stopped"]
    terms = _run(power, lambda: power_stop.terms_of_stop(power, nodes, discard_local_ssd=discard_local_ssd))
    _agree(terms, f"Stop {target}?", yes)
    _run(power, lambda: power_stop.stop(power, nodes, discard_local_ssd=discard_local_ssd, force=force))
    _show(power, chosen, nodes, as_json)


def start(
    target: Target,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """Start a cloud fleet's stopped nodes: all of them, or none."""
    from fleet_provider.lifecycle.cloud.power import start as power_start

    power, chosen = _open(target, stack, all_stacks, from_file, user, identity_file)
    if nodes := [node for node in chosen if node.status == "stopped"]:
        _run(power, lambda: power_start.start(power, nodes))
    _show(power, chosen, nodes, as_json)
    if any(old.hostname != new.hostname for old, new in zip(nodes, power.current(nodes), strict=False)):
        remark("Public addresses change at a start. `pulumi refresh` updates the stack's outputs.")


def reboot(
    target: OneNode,
    force: Force = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """Restart one cloud node, unless it is in use, and wait for it."""
    from fleet_provider.actions.source import one_node
    from fleet_provider.lifecycle.cloud.power import reboot as power_reboot

    power, (node,) = _open(one_node(target), stack, all_stacks, from_file, user, identity_file)
    is_back = _run(power, lambda: power_reboot.reboot(power, node, force=force))
    _show(power, [node], [node], as_json, "rebooted" if is_back else "rebooting")


def remove(
    target: OneNode,
    force: Force = False,
    yes: Yes = False,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """End one cloud node and its disks, unless it is in use."""
    from fleet_provider.actions.source import one_node
    from fleet_provider.lifecycle.cloud.power import stop as power_stop
    from fleet_provider.planning.launch.sizing import goal
    from fleet_provider.planning.power.stop_terms import removal_terms

    power, (node,) = _open(one_node(target), stack, all_stacks, from_file, user, identity_file)
    _agree(removal_terms(power.record, node), f"Remove {target}?", yes)
    _run(power, lambda: power_stop.remove(power, node, force=force))
    _show(power, [node], [node], as_json, "removed")
    left = len(power.tracker.resources.alive)
    if goal(power.record, power.record.spec, left).aim > left:
        remark("The fleet is now short of nodes. `pulumi up --refresh` launches another.")


def _open(target: str, *source: Any) -> "tuple[PowerControl, list[Node]]":
    import asyncio

    from fleet_provider.actions.source import FleetSource, split_target
    from fleet_provider.lifecycle.cloud.power.control import PowerControl
    from fleet_provider.model.record import is_cloud

    name, num = split_target(target)
    with progress("reading the stack") as reporter:
        record = FleetSource(*source).fleet(name).record
        if not is_cloud(record):
            raise FleetError(
                f"{name} is an SSH fleet, whose hosts are not ours to switch off or on. To take one out of "
                "service, use `pulumi-fleet cordon` or remove it from `ssh_config.hosts`."
            )
        power = asyncio.run(PowerControl.open(record, reporter))
        return power, power.choose(num)


def _run(power: "PowerControl", work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    import asyncio

    with progress("asking the cloud") as power.reporter:
        return asyncio.run(work())


def _agree(terms: "Terms", question: str, yes: bool) -> None:
    for note in terms.notes:
        remark(note)
    for loss in terms.losses:
        warn(loss)
    if terms.losses:
        confirm(question, yes=yes)


def _show(
    power: "PowerControl", chosen: Sequence["Node"], changed: Sequence["Node"], as_json: bool, state: str = ""
) -> None:
    addresses = {node.num: node.hostname for node in power.current(chosen) if node.is_running}
    nums = {node.num for node in changed}
    rows = [
        {
            "name": power.record.name_of(node),
            "num": node.num,
            "instance_id": node.instance_id,
            "state": state or power.machine(node).state,
            "changed": node.num in nums,
            "hostname": addresses.get(node.num),
        }
        for node in chosen
    ]
    if as_json:
        print_json({"fleet": power.record.name, "nodes": rows})
    elif not rows:
        typer.echo(f"{power.record.name} has no nodes.")
    else:
        print_table(("NODE", "INSTANCE", "STATE", "ADDRESS"), map(_cells, rows))


def _cells(row: dict[str, Any]) -> tuple[object, ...]:
    state = row["state"] if row["changed"] else f"already {row['state']}"
    return row["name"], row["instance_id"], state, row["hostname"]
