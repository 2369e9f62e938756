"""`cordon` and `uncordon`: keeping new jobs off a node."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from fleet_provider.cli.console import print_json, progress, say
from fleet_provider.cli.options import AllStacks, AsJson, FromFile, IdentityFile, OneNode, StackName, User

if TYPE_CHECKING:
    from fleet_provider.actions.source import FleetSource
    from fleet_provider.model.probe_result import Cordon


def cordon(
    target: OneNode,
    reason: Annotated[str, typer.Option(help="For the others to read.")] = "",
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """Keep new jobs off a node. Those that are running go on."""
    from fleet_provider.actions.source import FleetSource
    from fleet_provider.cli.views.jobs import person
    from fleet_provider.model.probe_result import Cordon

    _mark(
        FleetSource(stack, all_stacks, from_file, user, identity_file),
        target,
        Cordon(person(user), reason),
        as_json,
    )


def uncordon(
    target: OneNode,
    stack: StackName = None,
    all_stacks: AllStacks = False,
    from_file: FromFile = None,
    user: User = None,
    identity_file: IdentityFile = None,
    as_json: AsJson = False,
) -> None:
    """Let a node take jobs again."""
    from fleet_provider.actions.source import FleetSource

    _mark(FleetSource(stack, all_stacks, from_file, user, identity_file), target, None, as_json)


def _mark(source: "FleetSource", target: str, mark: "Cordon | None", as_json: bool) -> None:
    import asyncio

    from fleet_provider.actions.source import one_node
    from fleet_provider.lifecycle.jobs.cordon import set_cordon
    from fleet_provider.model.wording import some
    from fleet_provider.planning.nodes.in_use import gpu_work, own_work

    record, (node,) = source.nodes(one_node(target))
    with progress("reaching the node"):
        probe = asyncio.run(set_cordon(record, node, mark))
    name, work = record.name_of(node), [*own_work(probe), *gpu_work(probe)]
    if as_json:
        state = probe.cordon and asdict(probe.cordon)
        print_json({"fleet": record.name, "num": node.num, "name": name, "cordon": state, "work": work})
        return
    say(f"{name} is {'cordoned' if mark else 'in service'}.")
    if mark and work:
        say(f"Still running there: {some(work)}.")
