"""Gives a node that is back what an update could not, as the node was stopped or did not answer."""

from collections.abc import Sequence

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.power import autostop
from fleet_provider.lifecycle.cloud.power.control import PowerControl
from fleet_provider.lifecycle.cloud.volumes import NodeVolumes
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.ssh_access import Ssh, endpoints
from fleet_provider.lifecycle.store.shared_record import is_shared
from fleet_provider.model.nodes import Node
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.lock_rules import home_anchor


async def repair(power: PowerControl, ssh: Ssh, nodes: Sequence[Node]) -> None:
    stale = [node for node in nodes if node.needs_repair]
    if failures := await _write_env(power, ssh, stale):
        remedy = "Run `pulumi up --refresh` to give them the new one."
        power.reporter.warn(power.listed("These nodes may keep their former `env`:", failures, remedy))
    if failures := await autostop.install(ssh, power.record, stale):
        power.reporter.warn(bulleted("These nodes keep their former idle rule:", failures.values()))
    await autostop.allow_ending(power.tracker, power.record, stale, failures)
    if failures := await _mount(power, ssh, nodes):
        remedy = "They take no job until `pulumi up --refresh` has put them back."
        power.reporter.warn(power.listed("These nodes lack their mounts:", failures, remedy))
    if failures := await _give_access(power, ssh, stale):
        remedy = "Run `pulumi up --refresh` to give them those."
        power.reporter.warn(power.listed("These nodes may lack new users or keys:", failures, remedy))


def _is_current(power: PowerControl) -> bool:
    """An old export or an old copy of the state must not bring back its own mounts or users."""
    record, anchor = power.record, home_anchor(power.tracker.resources)
    return (
        bool(anchor and anchor.progress and anchor.progress.applied == record.applied)
        and not record.overwritten
    )


async def _give_access(power: PowerControl, ssh: Ssh, nodes: Sequence[Node]) -> dict[int, str]:
    from fleet_provider.hosts.access import give_access

    record, nums, logins = power.record, [node.num for node in nodes], endpoints(power.record)
    # An export lacks the users that the program marked secret.
    if is_shared(record) or record.revoked.is_unsaved or not _is_current(power):
        has_any = record.spec.users or record.spec.authorized_keys
        return dict.fromkeys(nums if has_any else (), "only the stack's latest state can give access")
    _, failures = await each(nums, lambda num: give_access(ssh.connections, logins[num], record))
    return {num: str(error) for num, error in failures.items()}


async def _mount(power: PowerControl, ssh: Ssh, nodes: Sequence[Node]) -> dict[int, str]:
    """A node mounts by itself when it boots. This waits for that, and brings it any change that it missed."""
    record = power.record
    due = {node.num: power.machine(node) for node in nodes if record.spec.mounts or node.needs_repair}
    if not due or not _is_current(power):
        return {}
    volumes, logins = NodeVolumes(power, record.spec), endpoints(record)
    try:
        await volumes.attach(due)
    except FleetError as error:
        return dict.fromkeys(due, str(error))
    _, failures = await each(due, lambda num: volumes.mount(ssh, [logins[num]], num))
    return {num: str(error) for num, error in failures.items()}


async def _write_env(power: PowerControl, ssh: Ssh, nodes: Sequence[Node]) -> dict[int, str]:
    record, nums = power.record, [node.num for node in nodes]
    if is_shared(record) and record.spec.env:
        return dict.fromkeys(nums, "an exported file does not hold the values")
    logins = endpoints(record)
    _, failures = await each(nums, lambda num: ssh.hosts.write_env(logins[num], record.desired.env))
    return {num: str(error) for num, error in failures.items()}
