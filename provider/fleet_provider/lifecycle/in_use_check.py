"""Keeps a node that is in use, or that we cannot look at, from being removed."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.ssh_access import Ssh, by_any
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.planning.nodes.in_use import InUseVerdict, NodeUse, node_use, refusal
from fleet_provider.spec import FleetSpec

OVERRIDE = (
    "To go ahead regardless, run the command with PULUMI_FLEET_FORCE=1. Or set force_destroy=True, which a "
    "destroy follows only once `pulumi up` has saved it."
)

Logins = Mapping[str, Sequence[Endpoint]]
"""The logins to try, by node name."""


def is_forced(spec: FleetSpec) -> bool:
    return spec.force_destroy or os.environ.get("PULUMI_FLEET_FORCE", "").lower() in ("1", "true", "yes")


async def look_for_work(ssh: Ssh, logins: Logins, claim_id: str | None) -> list[NodeUse]:
    """Probes the nodes for work. `claim_id` is None for cloud nodes, where every GPU process counts."""
    return await _node_uses(logins, claim_id, ssh.hosts.look)


async def close(ssh: Ssh, logins: Logins, claim_id: str | None, closer: str) -> list[NodeUse]:
    """Like `look_for_work`, but closes each node to new jobs first, so that what it finds stays true."""
    return await _node_uses(logins, claim_id, lambda login: ssh.hosts.close(login, closer, claim_id))


async def reopen(ssh: Ssh, logins: Sequence[Sequence[Endpoint]], closer: str) -> None:
    """Opens closed nodes to jobs again. One that cannot be reached opens by itself after a while."""
    await each(map(tuple, logins), lambda tried: by_any(tried, lambda login: ssh.hosts.reopen(login, closer)))


async def _node_uses(
    logins: Logins, claim_id: str | None, look: Callable[[Endpoint], Awaitable[ProbeResult]]
) -> list[NodeUse]:
    probes, failures = await each(logins, lambda name: by_any(logins[name], look))
    node_uses = [unknown_use(name, error) for name, error in failures.items()]
    for name, probe in probes.items():
        is_anothers = (
            claim_id is not None and probe.claim is not None and probe.claim.ownership.id != claim_id
        )
        node_uses.append(NodeUse(name) if is_anothers else node_use(name, probe, ends_machine=not claim_id))
    return node_uses


def judge(found: InUseVerdict, checks: Checks) -> None:
    if found.in_use:
        checks.problems.append(refusal(found, OVERRIDE))
    if found.unseen:
        checks.unchecked.append(refusal(replace(found, in_use=()), OVERRIDE))


def is_silence(error: FleetError) -> bool:
    return isinstance(error, HostError) and error.is_silent


def unknown_use(name: str, error: FleetError) -> NodeUse:
    return NodeUse(name, silent=str(error)) if is_silence(error) else NodeUse(name, hidden=str(error))
