"""Gives each node the idle rule that the spec has for it.

On AWS the same power-off stops a machine or ends it, by a setting of the machine. So that setting says
"end" only while the node is known to run a rule that asks for it.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.endpoint import HostError
from fleet_provider.lifecycle.access import Ssh, endpoints
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud.estate import Estate
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.waiting import each, in_thread
from fleet_provider.planning.idling import IdleRule, rule_for
from fleet_provider.planning.nodes import Node
from fleet_provider.planning.record import Record
from fleet_provider.planning.wording import bulleted, some
from fleet_provider.spec import CloudSpec


def check_idle_rules(old: Record[CloudSpec], spec: CloudSpec, checks: Checks) -> None:
    changed = [node for node in old.present if _rule(old, node) != rule_for(spec, node.num)]
    if changed and spec.readiness == "cloud":
        checks.problems.append(
            f"This changes when {some(map(old.name_of, changed))} stop or end themselves, which takes a "
            'login. Run it with readiness="ssh" from where SSH reaches them, or replace the fleet.'
        )


async def apply_idle_rules(
    ssh: Ssh,
    estate: Estate,
    before: Record[CloudSpec] | None,
    record: Record[CloudSpec],
    reporter: Reporter,
    *,
    again: bool = False,
) -> Record[CloudSpec]:
    """A new node must take its rule. An old one that cannot is marked for repair.

    With `again`, the nodes may have any rule: they were adopted, or an earlier change was cut short.
    """
    spec = record.wish.spec
    earlier = {node.instance_id: node for node in before.present if node.prepared} if before else {}

    def is_new(node: Node) -> bool:
        return node.instance_id not in earlier and not (again and before is None)

    def is_doubtful(node: Node) -> bool:
        was = earlier.get(node.instance_id)
        return not is_new(node) and (again or bool(was and was.needs_repair))

    def former(node: Node) -> IdleRule | None:
        return _rule(before, node) if before and not is_new(node) else None

    due = [node for node in record.present if is_doubtful(node) or former(node) != _rule(record, node)]
    if not due:
        return record
    reporter.status("setting what idle nodes do")
    await _set_poweroff(estate, [node for node in due if _ends(former(node))], ends=False)
    try:
        await _set_poweroff(estate, [node for node in due if is_doubtful(node)], ends=False)
    except FleetError as error:
        # Most fleets have no need of this right, and their nodes have never had a rule.
        if spec.autostop:
            raise FleetError(f"A power-off might end these nodes instead of stopping them. {error}") from None
    failures = {} if spec.readiness == "cloud" else await install(ssh, record, due)
    if fatal := [why for node in due if is_new(node) and (why := failures.get(node.num))]:
        raise FleetError(bulleted("These nodes would not stop or end themselves when idle:", fatal))
    if failures:
        reporter.warn(bulleted("These nodes keep their former idle rule for now:", failures.values()))
    # User data can only have given a rule to a node that this fleet launched.
    unknown = {node.num for node in due if spec.readiness == "cloud" and again and before is None}
    await allow_ending(estate, record, due, failures.keys() | unknown)
    nodes = (replace(node, needs_repair=True) if node.num in failures else node for node in record.nodes)
    return replace(record, nodes=tuple(nodes))


async def install(ssh: Ssh, record: Record[CloudSpec], nodes: Sequence[Node]) -> dict[int, str]:
    """Returns why, by number, for those that did not take their rule."""
    from fleet_provider.hosts.idle import install_idle_rule

    logins, limit = endpoints(record), record.wish.spec.timeouts.probe
    by_num = {node.num: node for node in nodes}

    async def on(num: int) -> None:
        node = by_num[num]
        if not node.is_running or not node.offer or num not in logins:
            raise HostError("unreachable", "It is not running. `pulumi-fleet start` gives it the new rule.")
        await install_idle_rule(ssh.connections, logins[num], node.offer.backend, _rule(record, node), limit)

    _, failures = await each(by_num, on)
    return {num: f"{record.name_of(by_num[num])}: {error}" for num, error in failures.items()}


async def allow_ending(
    estate: Estate, record: Record[CloudSpec], nodes: Iterable[Node], failed: Collection[int]
) -> None:
    ending = [node for node in nodes if node.num not in failed and _ends(_rule(record, node))]
    await _set_poweroff(estate, ending, ends=True)


async def _set_poweroff(estate: Estate, nodes: Sequence[Node], *, ends: bool) -> None:
    ids = {node.instance_id for node in nodes}
    machines = [machine for machine in estate.holdings.alive if machine.id in ids]
    for backend in {machine.backend for machine in machines}:
        own = [machine for machine in machines if machine.backend == backend]
        await in_thread(estate.clouds[backend].end_on_poweroff, own, ends)


def _rule(record: Record[CloudSpec], node: Node) -> IdleRule | None:
    return rule_for(record.wish.spec, node.num)


def _ends(rule: IdleRule | None) -> bool:
    return rule is not None and rule.down
