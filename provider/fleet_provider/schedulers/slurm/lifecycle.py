"""Creates, reads, updates and deletes a Slurm cluster. Each can be run again after a failure or a crash."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import in_use_check, slurm_drains
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.in_use_check import is_silence
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.record import is_cloud
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.nodes.in_use import in_use_verdict
from fleet_provider.schedulers.cluster import Member, is_same_fleet
from fleet_provider.schedulers.members import located, readdressed, report_members
from fleet_provider.schedulers.slurm import start
from fleet_provider.schedulers.slurm.checks import check_start, check_stop, require_no_orphans
from fleet_provider.schedulers.slurm.config import SlurmConfig, new_key
from fleet_provider.schedulers.slurm.connection import SlurmConnection, observe, open_connection, with_states
from fleet_provider.schedulers.slurm.decisions import (
    Cluster,
    as_configured,
    gone,
    loses_queue,
    slurm_work,
    without,
)
from fleet_provider.schedulers.slurm.readiness import Look

__all__ = ["check_start", "check_stop", "delete", "read", "update"]

_NOT_EVERYWHERE = "Slurm could not be stopped everywhere. Try again, or set PULUMI_FLEET_FORCE=1 to leave it:"
_LEFT = (
    "Slurm stays on these nodes. To remove it, run `sudo /etc/pulumi-fleet/slurm/control remove_slurm` there:"
)


async def read(cluster: Cluster, reporter: Reporter) -> Cluster:
    return replace(await observe(await located(cluster, reporter)), fleet=cluster.fleet)


async def update(old: Cluster, new: Cluster, reporter: Reporter, *, forced: bool) -> Cluster:
    leaving, is_moved = gone(old, new), not is_same_fleet(old.fleet, new.fleet)
    new = without(new, {member.num for member in leaving})
    # A cloud node that has left its fleet has been ended, with all that ran on it.
    if leaving and (is_moved or not is_cloud(old.fleet)):
        left = await _stop(old, leaving, reporter, guarded=not forced, strict=is_moved and not forced)
        if any(member.num in left for member in leaving):
            # A host that has left with the key could run jobs as anyone, or come back as a second controller.
            new = replace(new, token=new_key())
    reached = await readdressed(new, reporter)
    async with open_connection(reached) as connection:
        looks, failures = await connection.look()
        head = new.head and new.head.num
        if head in looks:
            if loses_queue(old, new) and not forced:
                await require_no_orphans(connection, new)
            new, failures = await _apply(connection, old.config, new, looks, failures, reporter)
            await slurm_drains.look_and_follow(reached.fleet, reporter)
            if is_cloud(reached.fleet):
                from fleet_provider.lifecycle.cloud.power.autostop import watch_slurm

                await watch_slurm(connection.ssh, reached.fleet, reporter)
        elif head in failures and (head not in new.listed or new.spec.extra_conf != old.spec.extra_conf):
            raise FleetError(f"Cannot set up Slurm's controller, on {new.controller}. {failures[head]}")
        else:
            new = as_configured(new, old.config, ())
        new = await with_states(connection, new, failures)
    report_members(new, reporter)
    return new


async def delete(cluster: Cluster, reporter: Reporter, *, forced: bool) -> None:
    await _stop(cluster, cluster.members, reporter, guarded=not forced, strict=not forced)


async def _apply(
    connection: SlurmConnection,
    before: SlurmConfig,
    cluster: Cluster,
    looks: Mapping[int, Look],
    unseen: Mapping[int, FleetError],
    reporter: Reporter,
) -> tuple[Cluster, dict[int, FleetError]]:
    """Returns the cluster afterwards, and each worker's failure.

    A failure saves nothing, so the new nodes must be taken out again. Jobs may already run on those that did
    join. So an update in which some did succeeds, and the others are tried again by the next.
    """
    listed = cluster.listed
    fresh = {num for num in connection.logins if num not in listed}
    joining = [num for num, look in looks.items() if num in fresh or look.holder != cluster.id]
    start.require_ready(cluster, looks, joining)
    try:
        after, failures = await start.install(connection, cluster, looks, joining, reporter)
        reporter.status("configuring Slurm")
        failures |= await start.configure(connection, after, looks.keys() - failures.keys(), joining)
        done = looks.keys() - failures.keys()
        failures |= {**unseen, **await start.await_nodes(connection, after, done, reporter)}
        faults = [str(error) for num, error in failures.items() if num in fresh and not is_silence(error)]
        if faults and (not listed or fresh <= failures.keys()):
            raise FleetError(bulleted("Slurm cannot run on every node:", faults, most=5))
    except FleetError as error:
        added = [member for member in cluster.members if member.num in fresh and member.num in looks]
        try:
            if added:
                await _stop(cluster, added, reporter, guarded=True, strict=False)
        except FleetError:
            raise FleetError(
                f"{error}\nSlurm stays where it has jobs, and the next `up` takes it over."
            ) from None
        if added and cluster.members[0].num in listed:
            with suppress(FleetError):
                await start.configure(connection, cluster, looks.keys() - fresh, ())
        raise
    return as_configured(after, before, done), failures


async def _stop(
    cluster: Cluster, members: Sequence[Member], reporter: Reporter, *, guarded: bool, strict: bool
) -> dict[int, str]:
    """Removes Slurm from these members, and returns why it stays on some.

    If `guarded`, jobs refuse it. If `strict`, so do a queue that cannot be seen and a removal that fails.
    """
    checks, closer, cluster = Checks(), secrets.token_hex(8), await located(cluster, reporter)
    async with open_connection(cluster) as connection:
        logins = {
            member: connection.logins[member.num] for member in members if member.num in connection.logins
        }
        closed = {cluster.name_of(member): [login] for member, login in logins.items()}
        stopped = [member for member in members if member not in logins and member.num in cluster.listed]
        left = {each.num: f"{cluster.name_of(each)} is stopped" for each in stopped if cluster.node_of(each)}
        try:
            # Even under force, so that no waiting job starts on a node that is about to end it.
            seen = await in_use_check.close(connection.ssh, closed, None, closer)
            closed = {use.node: closed[use.node] for use in seen if not use.silent}
            found = in_use_verdict(slurm_work(seen, cluster.controller, whole_queue=cluster.head in members))
            if guarded:
                in_use_check.judge(found if strict else replace(found, unseen=()), checks)
            checks.require("Slurm was not stopped:")
            reporter.status("stopping Slurm")
            # The controller goes last, so that a second try can still ask it for jobs.
            for is_head in (False, True):
                turn = [member for member in logins if (member == cluster.head) is is_head]
                _, failures = await each(turn, lambda member: connection.hosts.remove(logins[member]))
                left |= {member.num: str(error) for member, error in failures.items()}
                checks.add(error for error in failures.values() if strict and not is_silence(error))
                checks.require(_NOT_EVERYWHERE)
        finally:
            await in_use_check.reopen(connection.ssh, list(closed.values()), closer)
    if left:
        reporter.warn(bulleted(_LEFT, left.values()))
    return left
