"""Ends all that carries a fleet's id, unless it is in use."""

from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import guard
from fleet_provider.lifecycle.access import endpoints, open_ssh
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud import teardown
from fleet_provider.lifecycle.cloud.estate import Estate
from fleet_provider.lifecycle.cloud.read import open_estate, with_machines, with_reservation
from fleet_provider.lifecycle.pending import Pending
from fleet_provider.lifecycle.reporter import Reporter, Silent
from fleet_provider.planning.nodes import Node
from fleet_provider.planning.record import Record
from fleet_provider.planning.usage import Clearance, Sighting, clearance
from fleet_provider.planning.wish import Wish
from fleet_provider.planning.wording import bulleted
from fleet_provider.spec import CloudSpec, FleetSpec


async def check_delete(
    record: Record[CloudSpec], wish: Wish[FleetSpec], checks: Checks
) -> tuple[Estate, Record[CloudSpec]]:
    """`wish` is what the program says now. Its settings hold, and its credentials are tried too."""
    estate = await _open(record, wish)
    record = await with_machines(record, estate)
    if guard.is_forced(wish.spec) or record.unfinished:
        return estate, record
    running = [node for node in record.nodes if _is_up(node, estate)]
    warn_if_blind(record, wish, running, checks)
    found = clearance(await sight(record, wish, running))
    if found.unseen and (await with_reservation(record, estate, Silent())).status == "expired":
        found = replace(found, unseen=(), dead=found.dead + found.unseen)
    judge(found, checks)
    return estate, record


async def delete(record: Record[CloudSpec], wish: Wish[FleetSpec], reporter: Reporter) -> Record[CloudSpec]:
    """Returns the record as it was just before."""
    checks = Checks()
    reporter.status("checking that no node is in use")
    estate, record = await check_delete(record, wish, checks)
    checks.require(f"{record.wish.name} was not deleted:")
    checks.flush(reporter)
    Pending.of(record).begin()
    try:
        await teardown.clear(estate, wish.spec.timeouts.delete, reporter)
    except FleetError as error:
        raise FleetError(
            f"{error}\n{record.wish.name} stays in the state. Run the command again to finish."
        ) from None
    return record


async def sight(record: Record[CloudSpec], wish: Wish[FleetSpec], nodes: Sequence[Node]) -> list[Sighting]:
    if not nodes or _is_blind(record, wish):
        return []
    spec = wish.spec if isinstance(wish.spec, CloudSpec) else record.wish.spec
    routes = endpoints(record), endpoints(replace(record, wish=replace(record.wish, spec=spec)))
    logins = {record.name_of(node): [route[node.num] for route in routes] for node in nodes if node.hostname}
    async with open_ssh(wish.spec, record.pins) as ssh:
        return await guard.sight(ssh, logins, None)


def warn_if_blind(
    record: Record[CloudSpec], wish: Wish[FleetSpec], leaving: Sequence[Node], checks: Checks
) -> None:
    if leaving and _is_blind(record, wish):
        checks.warnings.append('With readiness="cloud", nothing checks whether a node is in use.')


def judge(found: Clearance, checks: Checks) -> None:
    guard.judge(found, checks)
    if found.dead:
        heading = "These nodes do not answer, so they are ended unchecked:"
        checks.warnings.append(bulleted(heading, found.dead))


def _is_blind(record: Record[CloudSpec], wish: Wish[FleetSpec]) -> bool:
    specs = record.wish.spec, wish.spec
    return any(isinstance(spec, CloudSpec) and spec.readiness == "cloud" for spec in specs)


async def _open(record: Record[CloudSpec], wish: Wish[FleetSpec]) -> Estate:
    saved = record.wish
    old = replace(saved, spec=saved.spec.model_copy(update={"timeouts": wish.spec.timeouts}))
    try:
        return await open_estate(record, old)
    except FleetError as error:
        if not isinstance(wish.spec, CloudSpec) or (wish.spec.aws, wish.config) == (old.spec.aws, old.config):
            raise
        # The successor's credentials, on the old fleet's network and project.
        credentials = {name: getattr(wish.spec.aws, name) for name in ("profile", "assume_role")}
        spec = old.spec.model_copy(update={"aws": old.spec.aws.model_copy(update=credentials)})
        try:
            return await open_estate(record, replace(old, spec=spec, config=wish.config))
        except FleetError:
            raise error from None


def _is_up(node: Node, estate: Estate) -> bool:
    machine = estate.machines.get(node.instance_id or "")
    return machine is not None and machine.state == "running"
