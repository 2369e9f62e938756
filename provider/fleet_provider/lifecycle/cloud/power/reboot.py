"""Restarts one node, and sees it come back.

A cloud shows a machine as running all through a reboot, and its sshd may answer for minutes after the
request. So we hold a connection open, and take its end as the sign that the node has gone down.
"""

import asyncio
from contextlib import AsyncExitStack, suppress

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.lifecycle.cloud.gate import Reason, retire
from fleet_provider.lifecycle.cloud.power.control import PowerControl
from fleet_provider.lifecycle.cloud.power.start import put_in_service
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from fleet_provider.lifecycle.store.journal import record_event
from fleet_provider.model.nodes import Node


async def reboot(power: PowerControl, node: Node, *, force: bool) -> bool:
    """Reboots the node. Returns whether we have logged in to it since."""
    record, machine = power.record, power.machine(node)
    name = record.name_of(node)
    if machine.state != "running":
        start = f"Run `pulumi-fleet start {record.name}:{node.num}`"
        remedy = start if node.status == "stopped" else "Try again soon"
        raise FleetError(f"{name} is {machine.state}, so it cannot be rebooted. {remedy}.")
    reason = await power.require_unused([node], "reboot", force=force)
    async with power.changing("reboot", [node]):
        return await _reboot(power, node, reason)


async def _reboot(power: PowerControl, node: Node, reason: Reason) -> bool:
    record = power.record
    spec, name = record.spec, record.name_of(node)
    if spec.readiness == "cloud":
        await _ask(power, node, reason)
        return False
    async with open_ssh(spec, record.pins) as ssh:
        async with AsyncExitStack() as stack:
            link = None
            # A node that is hung is the usual reason for a reboot.
            with suppress(HostError):
                link = await stack.enter_async_context(ssh.connections.link(endpoints(record)[node.num]))
            await _ask(power, node, reason)
            power.reporter.status(f"waiting for {name} to go down")
            try:
                if link:
                    async with asyncio.timeout(spec.timeouts.ready):
                        await link.connection.wait_closed()
            except TimeoutError:
                raise FleetError(
                    f"The cloud accepted the reboot, but {name} has not gone down in "
                    f"{spec.timeouts.ready:g} s (`timeouts.ready`)."
                ) from None
        failure = f"Rebooted, but not back in {spec.timeouts.ready:g} s (`timeouts.ready`):"
        return await put_in_service(power, ssh, [node], failure)


async def _ask(power: PowerControl, node: Node, reason: Reason) -> None:
    for why in (await retire(power, [power.machine(node)], "reboot", reason)).refused.values():
        raise FleetError(f"{power.record.name_of(node)} was not rebooted. {why}")
    record_event(power.record, "rebooted", node)
