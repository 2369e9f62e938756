"""Gives a node that is back what an update could not, as the node was stopped or did not answer."""

from collections.abc import Sequence

from fleet_provider.lifecycle.cloud.power import autostop
from fleet_provider.lifecycle.cloud.power.control import PowerControl
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.ssh_access import Ssh, endpoints
from fleet_provider.lifecycle.store.shared_record import is_shared
from fleet_provider.model.nodes import Node
from fleet_provider.model.wording import bulleted


async def repair(power: PowerControl, ssh: Ssh, nodes: Sequence[Node]) -> None:
    stale = [node for node in nodes if node.needs_repair]
    if failures := await _write_env(power, ssh, stale):
        remedy = "Run `pulumi up --refresh` to give them the new one."
        power.reporter.warn(power.listed("These nodes may keep their former `env`:", failures, remedy))
    if failures := await autostop.install(ssh, power.record, stale):
        power.reporter.warn(bulleted("These nodes keep their former idle rule:", failures.values()))
    await autostop.allow_ending(power.tracker, power.record, stale, failures)


async def _write_env(power: PowerControl, ssh: Ssh, nodes: Sequence[Node]) -> dict[int, str]:
    record, nums = power.record, [node.num for node in nodes]
    if is_shared(record) and record.spec.env:
        return dict.fromkeys(nums, "an exported file does not hold the values")
    logins = endpoints(record)
    _, failures = await each(nums, lambda num: ssh.hosts.write_env(logins[num], record.desired.env))
    return {num: str(error) for num, error in failures.items()}
