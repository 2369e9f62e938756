"""Frees a host whose fleet can no longer release it, for `pulumi-fleet release`."""

import secrets
import time
from dataclasses import dataclass

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import in_use_check
from fleet_provider.lifecycle.concurrency import rounds
from fleet_provider.lifecycle.mounts import unmount
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh.accounts import lock_out
from fleet_provider.lifecycle.ssh_access import host_endpoint, open_ssh
from fleet_provider.model.identity import Claim
from fleet_provider.planning.nodes.in_use import InUseVerdict, in_use_verdict, node_use, refusal
from fleet_provider.planning.ownership import STILL_RUNNING, silence_needed
from fleet_provider.spec import SshSpec

# A cloud node has no claim either, and this does not match the holder of its mounts.
_ANY_SSH_FLEET = "[0-9a-f]*"


@dataclass(frozen=True)
class Hold:
    claim: Claim
    use: InUseVerdict
    pins: dict[str, str]
    accounts: frozenset[str]


@dataclass(frozen=True)
class Unclaimed:
    mounts: tuple[str, ...]
    """The paths of the mounts that stayed when the host was forced out of its fleet."""
    pins: dict[str, str]
    accounts: frozenset[str]


async def examine(spec: SshSpec, reporter: Reporter) -> Hold | Unclaimed:
    """Returns the claim and the work on the spec's one host. Raises if its create is still running."""
    (host,) = spec.hosts
    async with open_ssh(spec, {}) as ssh:
        probe = await ssh.hosts.look(host_endpoint(spec, host))
        if (claim := probe.claim) is None:
            return Unclaimed(
                tuple(mount.path for mount in probe.mounts), dict(ssh.connections.pins), probe.accounts
            )
        if not claim.progress.finished and (wait := silence_needed([claim.progress], time.time(), spec)):
            reporter.status(f"its create did not finish; watching it for {wait:g} s")
            async for _ in rounds(wait, first_pause=1):
                if (await ssh.hosts.look(host_endpoint(spec, host))).claim not in (claim, None):
                    raise FleetError(STILL_RUNNING.format(fleet=claim.ownership.fleet))
        use = in_use_verdict([node_use(host.label, probe, ends_machine=False)])
        return Hold(claim, use, dict(ssh.connections.pins), probe.accounts)


async def remove_leftovers(spec: SshSpec, found: Unclaimed) -> None:
    (host,) = spec.hosts
    async with open_ssh(spec, found.pins) as ssh:
        if (await ssh.hosts.look(login := host_endpoint(spec, host))).claim:
            raise FleetError(f"A fleet has claimed {host.label} meanwhile. Nothing was changed.")
        if found.accounts:
            await lock_out(ssh, spec, [login], _ANY_SSH_FLEET)
        await unmount(ssh, [login], _ANY_SSH_FLEET, spec.timeouts.ready)


async def release(spec: SshSpec, hold: Hold, *, force: bool) -> None:
    (host,) = spec.hosts
    login, claim_id, closer = host_endpoint(spec, host), hold.claim.ownership.id, secrets.token_hex(8)
    async with open_ssh(spec, hold.pins) as ssh:
        # A job may have started while the user made up their mind.
        seen = [] if force else await in_use_check.close(ssh, {host.label: [login]}, claim_id, closer)
        if text := refusal(in_use_verdict(seen), "Nothing was changed. To go ahead regardless, add --force."):
            await in_use_check.reopen(ssh, [[login]], closer)
            raise FleetError(text)
        try:
            if hold.accounts:
                await lock_out(ssh, spec, [login], claim_id)
            await unmount(ssh, [login], claim_id, spec.timeouts.ready)
        except FleetError as error:
            if not force:
                await in_use_check.reopen(ssh, [[login]], closer)
                raise FleetError(
                    f"{error}\nTo free the host with its mounts and accounts in place, add --force."
                ) from None
        if not await ssh.hosts.release(login, claim_id, uncordon=True):
            raise FleetError(f"Another fleet has claimed {host.label} meanwhile, and keeps it.")
