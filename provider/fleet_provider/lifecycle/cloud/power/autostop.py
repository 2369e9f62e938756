"""Gives each node the idle rule that the spec has for it.

On AWS, a setting of the machine decides whether a power-off stops it or ends it. We set it to "end" only
while we know that the node has no rule that asks for a stop.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud.operation import Operation
from fleet_provider.lifecycle.cloud.tracker import ResourceTracker
from fleet_provider.lifecycle.concurrency import each, in_thread
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import Ssh, endpoints
from fleet_provider.lifecycle.store.pending import Attempts, Pending
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted, some
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.power.idle_rules import IdleRule, idle_changes, rule_for
from fleet_provider.spec import CloudSpec


def check_idle_rules(old: FleetRecord[CloudSpec], spec: CloudSpec, checks: Checks) -> None:
    changed = [node for node in old.present if _rule(old, node) != rule_for(spec, node.num)]
    if not changed or spec.readiness != "cloud":
        return
    names = some(map(old.name_of, changed))
    if spec.keeps_reserved_nodes and any(idle_changes(old.spec, spec)):
        # The program may be unchanged, and a refusal would block each of its updates.
        checks.warnings.append(
            f"The idle rule of {names} ends an idle node, with its disk. Changing the rule takes a login, "
            'which readiness="cloud" rules out. To remove it, run this update with readiness="ssh", or run '
            "`sudo systemctl disable --now pulumi-fleet-idle` on each of these nodes."
        )
    else:
        checks.problems.append(
            f"This changes when {names} stop or end themselves, which takes a "
            'login. Run it with readiness="ssh" from where SSH reaches them, or replace the fleet.'
        )


async def apply_idle_rules(
    operation: Operation, before: FleetRecord[CloudSpec] | None, record: FleetRecord[CloudSpec]
) -> FleetRecord[CloudSpec]:
    """Installs the rules that are due. A new node must take its rule, and others are marked for repair."""
    old = {node.instance_id: node for node in before.present} if before else {}
    # Only an adoption starts out as finished.
    if before is None and operation.progress.finished:
        return await _replace_rules(operation, None, record, record.present)
    launched = [node for node in record.present if node.instance_id not in old and _rule(record, node)]
    await _set_first_rules(operation, record, launched)
    if before is None:
        return record
    checks = Checks()
    check_idle_rules(before, record.spec, checks)
    checks.require(f"Cannot change the idle rules of {record.name}:")
    tried = set((Pending.of(before).attempts() or Attempts()).digests)
    is_unsure = before.overwritten or before.unfinished or bool(tried - {fingerprint(record.spec)})

    def is_due(node: Node) -> bool:
        if is_unsure or node.needs_repair:
            return True
        return _rule(before, node) != _rule(record, node) or (not node.prepared and bool(_rule(record, node)))

    due = [node for node in record.present if node.instance_id in old and is_due(old[node.instance_id])]
    await _upgrade_watchers(operation, record, old.keys() - {node.instance_id for node in due})
    return await _replace_rules(operation, before, record, due)


async def _upgrade_watchers(
    operation: Operation, record: FleetRecord[CloudSpec], unchanged: Collection[str | None]
) -> None:
    """Installs today's watcher on the nodes that version 0.1 launched, which have no launch mark.

    That version's watcher does not close the node to new jobs before it powers off. The rule of the
    `unchanged` machines stays, so this makes no cloud call and needs no further permission.
    """
    running = [node for node in record.present if node.instance_id in unchanged and node.is_running]
    nodes = [node for node in running if not node.launch and _rule(record, node)]
    if record.spec.readiness == "ssh" and (failures := await install(operation.ssh, record, nodes)):
        heading = "These nodes keep their old idle watcher until the next update:"
        operation.reporter.warn(bulleted(heading, failures.values()))


async def watch_slurm(ssh: Ssh, record: FleetRecord[CloudSpec], reporter: Reporter) -> None:
    """Installs the idle watchers again, as one that a node was launched with may not know Slurm."""
    nodes = [node for node in record.present if node.is_running and _rule(record, node)]
    if failures := await install(ssh, record, nodes):
        reporter.warn(bulleted("These nodes may idle away under Slurm's jobs:", failures.values()))


async def _set_first_rules(
    operation: Operation, record: FleetRecord[CloudSpec], nodes: Sequence[Node]
) -> None:
    """Gives new nodes their rule. With readiness="cloud" it came in their user data."""
    if not nodes:
        return
    operation.reporter.status("setting what idle nodes do")
    await allow_ending(operation.tracker, record, nodes, ())
    if record.spec.readiness == "ssh" and (failures := await install(operation.ssh, record, nodes)):
        raise FleetError(bulleted("Could not install the idle rule on these nodes:", failures.values()))


async def _replace_rules(
    operation: Operation,
    before: FleetRecord[CloudSpec] | None,
    record: FleetRecord[CloudSpec],
    nodes: Sequence[Node],
) -> FleetRecord[CloudSpec]:
    """Replaces whatever rule these existing nodes have. A node that fails is marked for repair."""
    ruled = {node.num for node in nodes if _rule(record, node) or (before and _rule(before, node))}
    if record.spec.readiness == "cloud":
        if before is None and ruled:
            operation.reporter.warn(
                'With readiness="cloud", adopted nodes keep the idle rules that they had.'
            )
        return record
    try:
        await _set_poweroff(operation.tracker, [node for node in nodes if node.num in ruled], ends=False)
        # Most fleets never had a rule, so their owners need not have the permission for this call.
        with suppress(FleetError):
            await _set_poweroff(
                operation.tracker, [node for node in nodes if node.num not in ruled], ends=False
            )
        failures = await install(operation.ssh, record, nodes)
        await allow_ending(operation.tracker, record, nodes, failures)
    except FleetError as error:
        if before:
            raise
        failures = dict.fromkeys(ruled, str(error))  # An adoption cannot be undone by now.
    if told := dict.fromkeys(why for num, why in failures.items() if num in ruled):
        operation.reporter.warn(bulleted("These nodes keep their former idle rule for now:", told))
    marked = (replace(node, needs_repair=True) if node.num in failures else node for node in record.nodes)
    return replace(record, nodes=tuple(marked))


async def install(ssh: Ssh, record: FleetRecord[CloudSpec], nodes: Sequence[Node]) -> dict[int, str]:
    """Installs each node's rule over SSH. Returns the error of each node that failed, by its number."""
    from fleet_provider.hosts.operations import install_idle_rule

    logins, limit = endpoints(record), record.spec.timeouts.probe
    by_num = {node.num: node for node in nodes}

    async def on(num: int) -> None:
        node = by_num[num]
        if not node.is_running or not node.offer or num not in logins:
            raise HostError("unreachable", "It is not running. `pulumi-fleet start` gives it the new rule.")
        await install_idle_rule(ssh.connections, logins[num], node.offer.backend, _rule(record, node), limit)

    _, failures = await each(by_num, on)
    return {num: f"{record.name_of(by_num[num])}: {error}" for num, error in failures.items()}


async def allow_ending(
    tracker: ResourceTracker, record: FleetRecord[CloudSpec], nodes: Iterable[Node], failed: Collection[int]
) -> None:
    ending = [
        node for node in nodes if node.num not in failed and (rule := _rule(record, node)) and rule.down
    ]
    await _set_poweroff(tracker, ending, ends=True)


async def _set_poweroff(tracker: ResourceTracker, nodes: Sequence[Node], *, ends: bool) -> None:
    ids = {node.instance_id for node in nodes}
    machines = [machine for machine in tracker.resources.alive if machine.id in ids]
    for backend in {machine.backend for machine in machines}:
        own = [machine for machine in machines if machine.backend == backend]
        await in_thread(tracker.clouds[backend].end_on_poweroff, own, ends)


def _rule(record: FleetRecord[CloudSpec], node: Node) -> IdleRule | None:
    return rule_for(record.spec, node.num)
