"""The one way to end, stop or reboot a machine.

It closes each node to new jobs and then looks at it. So a job is either seen, or cannot start.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Literal

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.errors import FleetError, LockLost
from fleet_provider.lifecycle import in_use_check
from fleet_provider.lifecycle.checks import could_not_ask
from fleet_provider.lifecycle.cloud.in_use import is_blind, logins_of
from fleet_provider.lifecycle.cloud.read import with_host_keys
from fleet_provider.lifecycle.cloud.tracker import by_backend
from fleet_provider.lifecycle.cloud.volumes import NodeVolumes
from fleet_provider.lifecycle.cloud.writer import Writer
from fleet_provider.lifecycle.concurrency import each, every, in_thread
from fleet_provider.lifecycle.jobs.last_look import last_look
from fleet_provider.lifecycle.mounts import LACKING, unmount
from fleet_provider.lifecycle.ssh_access import open_ssh
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.nodes import Node
from fleet_provider.model.resources import CloudResources, Machine
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.launch.machines import bare_node, is_machine_of, with_machine
from fleet_provider.planning.launch.mounts import CLOUD_HOLDER
from fleet_provider.planning.nodes.in_use import CLOSED_FOR, NodeUse, in_use_verdict, refusal

Action = Literal["end", "stop", "stop and discard local SSDs", "reboot"]

# This must fit in the time for which a look for work holds.
_TO_UNMOUNT = CLOSED_FOR / 3


@dataclass(frozen=True)
class Reason:
    """Why machines are to go, as far as that decides what may stand in the way."""

    remedy: str = ""
    """If given, a machine in use fails the whole request with this advice. If not, it alone is spared."""
    forced: bool = False
    """Only this passes work that can be seen."""
    excused: Collection[str] | None = ()
    """The ids of the machines that may go although we cannot look at them. None is all of them."""
    excuses_silence: bool = False
    """Whether machines that give no answer at all may go, even if none answers."""
    to_drain: Sequence[Node] = ()
    """The nodes whose Slurm jobs get time to end: see `drained`."""


@dataclass(frozen=True)
class Outcome:
    """Each mapping says why, by machine id. For all other machines, the cloud has accepted the request."""

    spared: Mapping[str, str]
    """These are in use, or may be."""
    refused: Mapping[str, FleetError]
    """The cloud would not do it, or gave no clear answer."""


@asynccontextmanager
async def drained(writer: Writer, reason: Reason) -> AsyncIterator[None]:
    """Waits for the Slurm jobs on the nodes that the block ends. If the block fails, they take jobs again."""
    if not (nodes := reason.to_drain):
        yield
        return
    spec, by_id = (
        writer.latest.spec,
        logins_of(writer.record, writer.latest, nodes, _running_nodes(writer, nodes)),
    )
    logins = {writer.record.name_of(node): by_id[node.instance_id or ""] for node in nodes}
    async with (
        open_ssh(spec, writer.record.pins) as ssh,
        in_use_check.drained(ssh, spec, logins, None, writer.reporter, writer.closer_prefix),
    ):
        yield


async def retire(writer: Writer, machines: Sequence[Machine], action: Action, reason: Reason) -> Outcome:
    """Asks the cloud for the action on each machine that has no work. It does not wait for the result."""
    try:
        return await _retire(writer, machines, action, reason)
    finally:
        if writer.lock:
            writer.lock.retiring = False


async def _retire(writer: Writer, machines: Sequence[Machine], action: Action, reason: Reason) -> Outcome:
    if action == "end":
        await _require_lasting_volumes(writer, machines)
    await last_look(writer.record, {node.num for node in _nodes_of(writer, machines)})
    nodes = [] if reason.forced else await _nodes_to_look_at(writer, machines)
    if writer.lock:
        writer.lock.retiring = True
    if not nodes:
        unmounted = await _unmount(writer, machines, action)
        await writer.fence()
        refused = await _send(writer, machines, action, writer.fence_batch)
        await _mount_again(writer, unmounted, refused)
        return Outcome({}, refused)
    logins = logins_of(writer.record, writer.latest, nodes, _running_nodes(writer, nodes))
    closer, deadline = writer.closer_prefix + secrets.token_hex(4), time.time() + CLOSED_FOR / 2

    def fence() -> None:
        writer.fence_batch()
        # By the wall clock, which also runs while a laptop sleeps.
        if time.time() > deadline:
            raise FleetError("It is too long since the nodes were checked for work. Run the command again.")

    async with open_ssh(writer.latest.spec, writer.record.pins) as ssh:
        to_reopen = set(logins)
        try:
            seen = await in_use_check.close(ssh, logins, None, closer)
            to_reopen -= {use.node for use in seen if use.silent}
            spared = _spared(writer, nodes, seen, reason)
            free = [machine for machine in machines if machine.id not in spared]
            unmounted = await _unmount(
                writer, [machine for machine in free if machine.id in to_reopen], action
            )
            await writer.fence()
            await in_thread(fence)
            # Unless the cloud refuses, these may be going down even if the call fails.
            going = to_reopen & {machine.id for machine in free}
            to_reopen -= going
            refused = await _send(writer, free, action, fence)
            to_reopen |= going & {name for name, error in refused.items() if _is_definite(error)}
            await _mount_again(writer, unmounted, refused)
        finally:
            await in_use_check.reopen(ssh, [logins[name] for name in to_reopen], closer)
    return Outcome(spared, refused)


async def _require_lasting_volumes(writer: Writer, machines: Sequence[Machine]) -> None:
    """Someone may have set a volume to be deleted with its machine. Not even force passes that."""
    if suspects := tuple(machine for machine in machines if machine.may_delete_volume):
        parts, clouds = by_backend(CloudResources(suspects)), writer.tracker.clouds
        found = await every(parts, lambda name: in_thread(clouds[name].delete_blockers, parts[name]))
        if blockers := [blocker for each_cloud in found.values() for blocker in each_cloud]:
            raise FleetError(bulleted("No machine was ended:", blockers))


async def _unmount(writer: Writer, machines: Sequence[Machine], action: Action) -> in_use_check.Logins:
    """Lets volumes and buckets write out what they hold, for which a cloud's shutdown may be too short.

    Returns the logins of the machines that have no mounts now.
    """
    specs = writer.record.spec, writer.latest.spec
    mounts = (mount for spec in specs for mount in spec.mounts.values() if not mount.read_only)
    if action != "end" or not any(mount.kind == "volume" or mount.is_bucket for mount in mounts):
        return {}
    nodes = await _nodes_to_look_at(writer, machines)
    logins = logins_of(writer.record, writer.latest, nodes, _running_nodes(writer, nodes))
    await writer.fence()
    async with open_ssh(writer.latest.spec, writer.record.pins) as ssh:
        done, failures = await each(
            logins, lambda name: unmount(ssh, logins[name], CLOUD_HOLDER, _TO_UNMOUNT)
        )
    if causes := [str(error) for error in failures.values() if not could_not_ask(error)]:
        writer.reporter.warn(
            bulleted("These nodes end with their mounts in place, and may lose writes:", causes)
        )
    return {name: logins[name] for name in done}


async def _mount_again(
    writer: Writer, unmounted: in_use_check.Logins, refused: Mapping[str, FleetError]
) -> None:
    """Gives a node of the fleet its mounts back, if the cloud would not end it."""
    nums = {node.instance_id or "": node.num for node in writer.record.present if node.prepared}
    staying = [name for name in unmounted if name in nums and name in refused and _is_definite(refused[name])]
    if not staying:
        return

    async def mount(name: str) -> None:
        volumes = NodeVolumes(writer, writer.record.spec)
        await volumes.attach({nums[name]: writer.tracker.machines[name]})
        await volumes.mount(ssh, unmounted[name], nums[name])

    async with open_ssh(writer.latest.spec, writer.record.pins) as ssh:
        _, failures = await each(staying, mount)
    if failures:
        writer.reporter.warn(bulleted(LACKING, map(str, failures.values())))


def _is_definite(error: FleetError) -> bool:
    return isinstance(error, CloudError) and error.kind != "transient"


def _spared(writer: Writer, nodes: Sequence[Node], seen: Sequence[NodeUse], reason: Reason) -> dict[str, str]:
    by_id = {node.instance_id or "": node for node in nodes}
    excused = set(by_id if reason.excused is None else reason.excused)
    starting = {name for name in by_id if writer.tracker.machines[name].state == "pending"}
    excused |= starting | {name for name, node in by_id.items() if node.is_unfinished}
    others_answer = reason.excuses_silence or any(not use.silent for use in seen)
    judged = {
        use.node: replace(use, node=writer.record.name_of(by_id[use.node]))
        for use in seen
        if use.work or use.node not in excused
    }
    found = in_use_verdict(list(judged.values()), others_answer=others_answer)
    if reason.remedy and (text := refusal(found, reason.remedy)):
        raise FleetError(text)
    verdicts = {name: in_use_verdict([use], others_answer=others_answer) for name, use in judged.items()}
    return {name: why[0] for name, verdict in verdicts.items() if (why := verdict.in_use + verdict.unseen)}


async def _nodes_to_look_at(writer: Writer, machines: Sequence[Machine]) -> list[Node]:
    if is_blind(writer.record, writer.latest):
        return []
    # A list that lags may show a machine as starting when it has long been up.
    running = _nodes_of(writer, [machine for machine in machines if machine.state in ("running", "pending")])
    running = [node for node in running if node.hostname]
    # Nobody has logged in to a new machine that has not shown its host keys yet.
    nodes = await with_host_keys(running, writer.tracker)
    return [node for node in nodes if node.host_keys or not node.is_unfinished]


def _running_nodes(writer: Writer, chosen: Sequence[Node]) -> list[Node]:
    """Returns all running nodes, since any may be the jump host of the chosen ones."""
    known = {node.instance_id: node for node in chosen}
    running = [machine for machine in writer.tracker.standing if machine.state == "running"]
    return [known.get(node.instance_id) or node for node in _nodes_of(writer, running)]


def _nodes_of(writer: Writer, machines: Sequence[Machine]) -> list[Node]:
    saved = defaultdict(list)
    for node in writer.record.nodes:
        saved[node.instance_id].append(node)

    def node_of(machine: Machine) -> Node:
        node = next((node for node in saved[machine.id] if is_machine_of(node, machine)), None)
        return with_machine(node, machine) if node else bare_node(machine)

    return list(map(node_of, machines))


async def _send(
    writer: Writer, machines: Sequence[Machine], action: Action, fence: Callable[[], None]
) -> dict[str, FleetError]:
    def send(cloud: Cloud, own: Sequence[Machine]) -> Mapping[str, CloudError]:
        if action == "end":
            return cloud.terminate(own, fence=fence)
        if action != "reboot":
            return cloud.stop(own, discard_local_ssd=action != "stop", fence=fence)
        for machine in own:
            cloud.reboot(machine, fence=fence)
        return {}

    refused = await writer.ask_clouds(machines, send)
    for error in refused.values():
        if isinstance(error, LockLost):
            raise error
    return refused
