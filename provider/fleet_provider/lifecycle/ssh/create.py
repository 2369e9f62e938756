"""Claims all of a fleet's hosts, or none."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each, heartbeat
from fleet_provider.lifecycle.failures import CreateFailed, cause_of
from fleet_provider.lifecycle.mounts import unmount
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh.accounts import check_host_accounts, lock_out
from fleet_provider.lifecycle.ssh.check_hosts import assess, book_hosts, note_first_contacts
from fleet_provider.lifecycle.ssh.claims import HostClaims
from fleet_provider.lifecycle.ssh.deleted_fleets import gone_fleets
from fleet_provider.lifecycle.ssh.mounts import check_host_mounts, check_job_dir
from fleet_provider.lifecycle.ssh_access import Ssh, host_endpoint, open_ssh
from fleet_provider.lifecycle.stack_plans import StackPlans
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.nodes import Node, in_order, numbered
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted, counted
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.nodes.ssh_hosts import listed_twice
from fleet_provider.planning.ownership import EarlierCreate, judge_claims, judge_in_preview, refusal
from fleet_provider.spec import FleetSpec, SshHost, SshSpec

_MOST_PREDECESSORS = 20


async def check_create(
    desired: DesiredFleet[SshSpec], former: FleetRecord[FleetSpec] | None, stack: StackPlans, checks: Checks
) -> None:
    async with open_ssh(desired.spec, former.pins if former else {}) as ssh:
        probes, failures = await each(
            desired.spec.hosts, lambda host: ssh.hosts.look(host_endpoint(desired.spec, host))
        )
        checks.add(failures.values())
        checks.problems += listed_twice(probes)
        assess(ssh, desired.spec, probes, checks)
        await check_host_mounts(ssh, desired.spec, probes, checks)
        await check_host_accounts(ssh, desired.spec, probes, checks)
        await check_job_dir(ssh, desired.spec, probes, checks, is_mounted=False)
        note_first_contacts(ssh, checks)
        book_hosts(ssh, desired, desired.spec.hosts, stack, checks)
    earlier = _earlier(desired, probes, "", former)
    checks.add_findings(judge_in_preview(desired, earlier, is_replace=former is not None))
    checks.problems += _undescribed(desired.spec, probes, earlier)


def _undescribed(
    spec: SshSpec, probes: Mapping[SshHost, ProbeResult], earlier: Sequence[EarlierCreate]
) -> list[str]:
    """An adoption unmounts nothing and locks nobody out, as jobs may be running."""
    lacking = []
    for host in (host for found in earlier if found.kind == "adopted" for host in found.hosts):
        paths = [mount.path for mount in probes[host].mounts if mount.path not in spec.mounts]
        names = sorted(probes[host].accounts - spec.users.keys())
        lacking += [f"{host.label} has the mount {path}, which `mounts` lacks" for path in paths]
        lacking += [f"{host.label} has the account {name}, which `users` lacks" for name in names]
    return [f"{fault}. Describe the fleet as it is, adopt it, then change it." for fault in lacking]


async def create(
    desired: DesiredFleet[SshSpec], former: FleetRecord[FleetSpec] | None, reporter: Reporter
) -> FleetRecord[SshSpec]:
    record = FleetRecord(desired, id=secrets.token_hex(8), revision=secrets.token_hex(8))
    pending = Pending.of_create(desired)
    tried = pending.attempts()
    pending.begin(hosts=desired.spec.hosts)
    async with open_ssh(desired.spec, former.pins if former else {}) as ssh:
        host_claims = HostClaims(ssh, desired, record.id, reporter)
        try:
            await _free_strays(ssh, host_claims, desired, tried.hosts if tried else ())
            record = await _claim_all(ssh, host_claims, record, former, reporter)
        except BaseException as error:
            left = await host_claims.undo()
            if not left and not tried:
                pending.end()
            if left and (cause := cause_of(error)):
                raise _left_behind(replace(record, pins=ssh.connections.pins), cause, left) from None
            raise
    pending.end()
    return record


async def _claim_all(
    ssh: Ssh,
    host_claims: HostClaims,
    record: FleetRecord[SshSpec],
    former: FleetRecord[FleetSpec] | None,
    reporter: Reporter,
) -> FleetRecord[SshSpec]:
    desired, hosts, checks = record.desired, record.spec.hosts, Checks()
    heading = f"Cannot create {desired.name}:"
    reporter.status(f"claiming {counted(len(hosts), 'host')}")
    async with heartbeat(desired.spec.timeouts.takeover, host_claims.beat):
        await host_claims.take(
            {host: host_claims.claim(host, num, finished=False) for num, host in enumerate(hosts)}, checks
        )
        probes = {host: host_claims.probes[host] for host in hosts if host in host_claims.probes}
        earlier = _earlier(desired, probes, record.id, former)
        checks.problems += [refusal(desired, found) for found in earlier if found.is_refused]
        checks.problems += listed_twice(probes)
        checks.problems += _undescribed(desired.spec, probes, earlier)
        await check_host_mounts(ssh, desired.spec, probes, checks)
        await check_host_accounts(ssh, desired.spec, probes, checks)
        newcomers = assess(ssh, desired.spec, probes, checks)
        checks.require(heading)
        # An interrupted adoption has left some of the fleet's node numbers in unfinished claims.
        kept = {host: claim.num for host, claim in host_claims.others.items()} if desired.spec.adopt else {}
        nums = numbered(hosts, kept, ())
        await host_claims.take_over(
            {host: host_claims.claim(host, nums[host], finished=False) for host in hosts}, earlier
        )
        checks.add((await host_claims.mount(hosts)).values())
        checks.require(heading)
        checks.add((await host_claims.open_accounts(hosts)).values())
        checks.require(heading)
        await check_job_dir(ssh, desired.spec, hosts, checks, is_mounted=True)
    reporter.status("writing the claims")
    failures = await host_claims.settle(
        {host: host_claims.claim(host, nums[host], finished=True) for host in hosts}
    )
    checks.add(failures.values())
    checks.require(heading)
    checks.flush(reporter)
    applied = fingerprint(desired.spec)
    nodes = (replace(node, num=nums[host], applied=applied) for host, node in newcomers.nodes.items())
    succeeded = [former.id] if former else []
    succeeded += [found.ownership.id for found in earlier if found.kind == "unfinished"]
    return replace(
        record,
        desired=replace(desired, predecessors=(*desired.predecessors, *succeeded)[-_MOST_PREDECESSORS:]),
        nodes=in_order(nodes),
        network=newcomers.network,
        pins=ssh.connections.pins,
    )


def _earlier(
    desired: DesiredFleet[SshSpec],
    probes: Mapping[SshHost, ProbeResult],
    own_id: str,
    former: FleetRecord[FleetSpec] | None,
) -> tuple[EarlierCreate, ...]:
    claims = {
        host: probe.claim
        for host, probe in probes.items()
        if probe.claim and probe.claim.ownership.id != own_id
    }
    return judge_claims(desired, claims, gone_fleets(desired, claims) | ({former.id} if former else set()))


async def _free_strays(
    ssh: Ssh, host_claims: HostClaims, desired: DesiredFleet[SshSpec], tried: tuple[SshHost, ...]
) -> None:
    """Releases what an interrupted create took and the program no longer lists."""
    listed = {host.key for host in desired.spec.hosts}
    logins = {host: host_endpoint(desired.spec, host) for host in tried if host.key not in listed}
    probes, _ = await each(logins, lambda host: ssh.hosts.look(logins[host]))
    claims = {host: probe.claim for host, probe in probes.items() if probe.claim}
    strays = {
        host: claim
        for host, claim in claims.items()
        if claim.ownership.owner_key == desired.owner.key
        and not claim.progress.finished
        and not desired.spec.adopt
    }

    async def free(host: SshHost) -> None:
        if probes[host].mounts:
            await unmount(ssh, [logins[host]], strays[host].ownership.id, desired.spec.timeouts.ready)
        if probes[host].accounts:
            await lock_out(ssh, desired.spec, [logins[host]], strays[host].ownership.id)
        await ssh.hosts.release(logins[host], strays[host].ownership.id)

    await each(await host_claims.await_silence(strays), free)


def _left_behind(record: FleetRecord[SshSpec], cause: str, left: list[str]) -> CreateFailed:
    remedy = "The next `pulumi up` takes them over, or `pulumi-fleet release HOST` frees one."
    nodes = tuple(
        Node(num, "ssh", host.hostname, host.key[1], status="unreachable", needs_repair=True, host=host.label)
        for num, host in enumerate(record.spec.hosts)
    )
    message = f"{cause}\n{bulleted('Some claims could not be given back:', left, remedy)}"
    return CreateFailed(message, record, replace(record, nodes=nodes, unfinished=True))
