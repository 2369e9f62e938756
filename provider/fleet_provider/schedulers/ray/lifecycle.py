"""Creates, reads, updates and deletes a Ray cluster. Each can be run again after a failure or a crash."""

from collections.abc import Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import in_use_check
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.record import is_cloud
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.nodes.in_use import NodeUse, in_use_verdict
from fleet_provider.schedulers.cluster import Member, is_same_fleet, keeps_head, leavers
from fleet_provider.schedulers.members import located, readdressed, report_members
from fleet_provider.schedulers.ray.connection import RayConnection, look_for_work, observe, open_connection
from fleet_provider.schedulers.ray.decisions import Cluster
from fleet_provider.schedulers.ray.start import start


async def check_start(cluster: Cluster, checks: Checks, reporter: Reporter) -> None:
    """Checks that each node that answers has the Python and the Ray that the spec needs. Changes nothing."""
    async with open_connection(await readdressed(cluster, reporter)) as connection:
        _, failures = await each(connection.logins.values(), connection.hosts.check_python)
    checks.add(error for error in failures.values() if not in_use_check.is_silence(error))


async def check_stop(cluster: Cluster, checks: Checks, reporter: Reporter) -> None:
    async with open_connection(await located(cluster, reporter)) as connection:
        in_use_check.judge(in_use_verdict(await look_for_work(connection, cluster.members)), checks)


async def read(cluster: Cluster, reporter: Reporter) -> Cluster:
    async with open_connection(await located(cluster, reporter)) as connection:
        return replace(cluster, members=await observe(connection))


async def update(old: Cluster, new: Cluster, reporter: Reporter, *, forced: bool) -> Cluster:
    fleet = new.fleet
    leaving, same_fleet = leavers(old, new), is_same_fleet(old.fleet, fleet)
    # A cloud node that has left its fleet has been ended, with all that ran on it.
    if leaving and not (same_fleet and is_cloud(fleet)):
        await _remove(old, leaving, reporter, guarded=old.head in leaving and not forced, strict=False)
    # With no version, whatever runs there was started by a run that saved nothing.
    is_new_head = not (keeps_head(old, new) and old.version)
    async with open_connection(await readdressed(new, reporter)) as connection:
        new = replace(new, members=await observe(connection))
        due = await _members_to_start(connection, new, forced=forced, is_new_head=is_new_head)
        if begun := {member.num for member in due}:
            try:
                new = await start(connection, new, due, reporter)
            except FleetError as error:
                # The state will not list these, so no delete would find them.
                known = {member.num for member in old.members if member not in leaving}
                raise await _rolled_back(
                    connection, [member for member in due if member.num not in known], error
                ) from None
    before, desired = old.fleet.desired, fleet.desired
    if (
        (before.env, before.spec.nccl) != (desired.env, desired.spec.nccl)
        and new.head
        and new.head.num not in begun
    ):
        reporter.warn(
            "A running Ray keeps the `env` and `nccl` that it started with. To restart it, give its URN to "
            "`pulumi up --replace`."
        )
    report_members(new, reporter)
    return new


async def delete(cluster: Cluster, reporter: Reporter, *, forced: bool) -> None:
    await _remove(cluster, cluster.members, reporter, guarded=not forced, strict=not forced)


async def _members_to_start(
    connection: RayConnection, seen: Cluster, *, forced: bool, is_new_head: bool
) -> list[Member]:
    """Returns the members to start. If the head must start, so must every worker."""
    head = seen.head
    if head is None or head.status == "stopped":
        return []
    if head.status != "dead" and not is_new_head:
        if head.status == "unreachable":
            raise FleetError(
                f"Cannot ask Ray's head, {seen.name_of(head)}. {head.reason}\nBring it back, or remove its "
                "host from the fleet, which moves the head."
            )
        return [
            member for member in seen.members if member.status == "dead" and member.num in connection.logins
        ]
    if not forced:
        await _require_no_jobs(connection, head, is_ours=not is_new_head)
    return [member for member in seen.members if member.num in connection.logins]


async def _require_no_jobs(connection: RayConnection, head: Member, *, is_ours: bool) -> None:
    """Raises if a restart of Ray would end a job.

    Only our own head's dashboard can be asked. What an interrupted create left has a token that we lack, and
    a former worker has no dashboard.
    """
    checks = Checks()
    if is_ours:
        in_use_check.judge(in_use_verdict(await look_for_work(connection, [head])), checks)
    elif (
        not connection.cluster.version and (await connection.hosts.look(connection.logins[head.num])).is_busy
    ):
        work = NodeUse(connection.cluster.name_of(head), ("a job of a Ray cluster that the state has lost",))
        in_use_check.judge(in_use_verdict([work]), checks)
    checks.require("Ray was not restarted:")


async def _remove(
    cluster: Cluster, members: Sequence[Member], reporter: Reporter, *, guarded: bool, strict: bool
) -> None:
    checks = Checks()
    async with open_connection(await located(cluster, reporter)) as connection:
        if guarded:
            in_use_check.judge(in_use_verdict(await look_for_work(connection, cluster.members)), checks)
            checks.require("Ray was not stopped:")
        reporter.status("stopping Ray")
        logins = [connection.logins[member.num] for member in members if member.num in connection.logins]
        _, failures = await each(logins, connection.hosts.remove)
    if strict:
        checks.add(error for error in failures.values() if not in_use_check.is_silence(error))
        checks.require(
            "Ray could not be stopped everywhere. Try again, or set PULUMI_FLEET_FORCE=1 to leave it:"
        )
    if failures:
        heading = f"Ray may still run on these hosts, and its folder {cluster.id} stays there:"
        reporter.warn(bulleted(heading, map(str, failures.values())))


async def _rolled_back(connection: RayConnection, members: Sequence[Member], cause: FleetError) -> FleetError:
    _, failures = await each((connection.logins[member.num] for member in members), connection.hosts.remove)
    left = [str(error) for error in failures.values() if str(error) not in str(cause)]
    heading = f"{cause}\nRay may be left on these hosts, until the next `up` takes it over:"
    return FleetError(bulleted(heading, left)) if left else cause
