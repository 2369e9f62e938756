"""Keeps a node that is in use, or that we cannot look at, from being removed."""

import os
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each, rounds
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import Ssh, by_any
from fleet_provider.model.probe_result import Cordon, ProbeResult
from fleet_provider.model.wording import bulleted, some
from fleet_provider.planning.nodes.in_use import (
    CLOSED_FOR,
    InUseVerdict,
    NodeUse,
    in_use_verdict,
    node_use,
    refusal,
)
from fleet_provider.spec import FleetSpec
from fleet_provider.spec.scalars import duration_text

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


def after_drain(node_uses: Iterable[NodeUse], spec: FleetSpec, checks: Checks) -> list[NodeUse]:
    """Returns the nodes as they will be once `drained` has waited for Slurm's jobs, and says that it will."""
    listed = list(node_uses)
    if draining := in_use_verdict([use for use in listed if use.may_drain]).in_use:
        limit = duration_text(spec.timeouts.drain)
        heading = f"These nodes are drained first, and their jobs get {limit} to end (`timeouts.drain`):"
        checks.warnings.append(bulleted(heading, draining))
    return [replace(use, work=()) if use.may_drain else use for use in listed]


@asynccontextmanager
async def drained(
    ssh: Ssh, spec: FleetSpec, logins: Logins, claim_id: str | None, reporter: Reporter, prefix: str = ""
) -> AsyncIterator[None]:
    """Closes Slurm's nodes and waits for their jobs. The block must look for work again, and remove them."""
    closer, began, limit = prefix + secrets.token_hex(4), time.monotonic(), spec.timeouts.drain
    busy: list[NodeUse] = []
    try:
        async for _ in rounds(limit, longest_pause=10):
            # A new mark is made well before the last one lapses.
            turn = int((time.monotonic() - began) // (CLOSED_FOR / 2))
            seen = await close(ssh, logins, claim_id, f"{closer}-{turn}")
            # What a job leaves behind, such as an upload, gets the rest of the time.
            had_jobs = {use.node for use in busy}
            busy = [
                use for use in seen if use.may_drain or (use.node in had_jobs and (use.work or use.hidden))
            ]
            if not busy:
                break
            reporter.status(f"waiting for Slurm's jobs on {some(use.node for use in busy)}")
        else:
            raise await _keep_drained(ssh, logins, claim_id, busy, limit)
        yield
    except BaseException:
        await reopen(ssh, list(logins.values()), f"{closer}-*")
        raise


async def _keep_drained(
    ssh: Ssh, logins: Logins, claim_id: str | None, busy: Sequence[NodeUse], limit: float
) -> FleetError:
    """Cordons the nodes. Under a long queue they would fill again, and no later try would fare better."""

    async def cordon(login: Endpoint) -> None:
        if not (await ssh.hosts.look(login)).cordon:
            await ssh.hosts.set_cordon(login, Cordon("pulumi up", "it is to leave the fleet"), claim_id)

    done, _ = await each(logins, lambda name: by_any(logins[name], cordon))
    found = in_use_verdict(busy)
    kept = f"Cordoned until you remove or `uncordon` them: {some(done)}. " if done else ""
    return FleetError(
        bulleted(
            f"These nodes stay, as they are still in use after {duration_text(limit)} (`timeouts.drain`):",
            found.in_use + found.unseen,
            f"{kept}Run `pulumi up` again once the jobs have ended. {OVERRIDE}",
        )
    )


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
