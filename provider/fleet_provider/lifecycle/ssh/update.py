"""Changes a fleet in place, contacting only the hosts that the change concerns."""

import secrets
from collections.abc import Mapping
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import in_use_check
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.mounts import LACKING, refusal_under_work, without_jobs
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh.accounts import check_host_accounts, set_accounts
from fleet_provider.lifecycle.ssh.check_hosts import book_hosts, note_first_contacts, ports_of
from fleet_provider.lifecycle.ssh.claims import HostClaims
from fleet_provider.lifecycle.ssh.delete import Leavers, release_strays
from fleet_provider.lifecycle.ssh.deleted_fleets import gone_fleets
from fleet_provider.lifecycle.ssh.mounts import check_host_mounts, check_job_dir, mount_hosts
from fleet_provider.lifecycle.ssh_access import Ssh, host_endpoint, open_ssh, proving
from fleet_provider.lifecycle.stack_plans import StackPlans
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.nodes import in_order
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted, some
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.in_place import loses_a_mount, with_lack_noted
from fleet_provider.planning.launch.mounts import wanted_mounts
from fleet_provider.planning.nodes.hardware import with_probe
from fleet_provider.planning.nodes.in_use import node_use
from fleet_provider.planning.nodes.ssh_hosts import same_machine
from fleet_provider.planning.ownership import EarlierCreate, refusal
from fleet_provider.planning.ssh_update import HostsSeen, SshUpdate, hosts_to_probe, own_claim, plan_update
from fleet_provider.spec import SshHost, SshSpec, match_hosts


async def check_update(
    record: FleetRecord[SshSpec], desired: DesiredFleet[SshSpec], stack: StackPlans, checks: Checks
) -> None:
    async with open_ssh(desired.spec, record.pins) as ssh:
        plan = await _examine(ssh, record, desired, checks)
        await _check_leavers(ssh, plan, checks)
        await check_job_dir(ssh, desired.spec, plan.to_write, checks, is_mounted=False)
        note_first_contacts(ssh, checks)
        book_hosts(ssh, desired, plan.added, stack, checks)


async def update(
    record: FleetRecord[SshSpec], desired: DesiredFleet[SshSpec], reporter: Reporter
) -> FleetRecord[SshSpec]:
    checks = Checks()
    async with open_ssh(desired.spec, record.pins) as ssh:
        reporter.status("looking at the hosts that change")
        plan = await _examine(ssh, record, desired, checks)
        leavers = await _check_leavers(ssh, plan, checks)
        checks.require(f"{desired.name} was not changed:")
        async with leavers.drained(reporter):
            updated = await _apply(ssh, plan, leavers, checks, reporter)
    checks.flush(reporter)
    return updated


async def _examine(
    ssh: Ssh, record: FleetRecord[SshSpec], desired: DesiredFleet[SshSpec], checks: Checks
) -> SshUpdate:
    """Probes the hosts that the change concerns, and plans the update. It writes nothing."""
    spec, attempts = desired.spec, Pending.of(record).attempts()
    match = match_hosts(record.spec.hosts, spec.hosts)
    rekeyed = {
        new
        for old, new in match.kept
        if host_endpoint(record.spec, old)
        != replace(host_endpoint(spec, new), hostname=old.hostname, port=old.port)
    }
    hosts = hosts_to_probe(record, desired, rekeyed, was_interrupted=attempts is not None)
    logins = {host: host_endpoint(spec, host) for host in hosts}
    logins |= {host: proving(logins[host]) for host in rekeyed}
    probes, failures = await each(logins, lambda host: ssh.hosts.look(logins[host]))
    added = [host for host in match.added if host in probes]
    seen = HostsSeen(
        probes,
        silent={host: str(error) for host, error in failures.items() if in_use_check.is_silence(error)},
        ports=ports_of(ssh, spec, added),
        rekeyed=rekeyed,
        gone=gone_fleets(desired, {host: claim for host in added if (claim := probes[host].claim)}),
        own_digests=attempts.digests if attempts else (),
        is_forced=in_use_check.is_forced(spec),
    )
    plan = plan_update(record, desired, seen)
    checks.add(error for host, error in failures.items() if host not in plan.missed)
    checks.add_findings(plan.findings)
    changed = plan.to_mount if record.spec.mounts != spec.mounts else []
    await check_host_mounts(ssh, spec, [*added, *changed], checks)
    # What only takes access away is not checked, so that nothing holds it up.
    await check_host_accounts(ssh, spec, plan.to_write if _asks_more(record.spec, spec) else added, checks)
    if loses_a_mount(record.spec, spec):
        uses = [node_use(host.label, probes[host], ends_machine=False) for host in changed]
        checks.problems += filter(None, [refusal_under_work(spec, uses)])
    return plan


def _asks_more(old: SshSpec, new: SshSpec) -> bool:
    """Whether a user is new, or has another id or sudo, which a host may not be able to give."""
    return any(
        (before := old.users.get(name)) is None or before.uid != user.uid or user.sudo > before.sudo
        for name, user in new.users.items()
    )


async def _check_leavers(ssh: Ssh, plan: SshUpdate, checks: Checks) -> Leavers:
    spec, nodes = plan.desired.spec, plan.nodes
    leavers = Leavers(ssh, plan.record, plan.desired, plan.to_release)
    healthy_first = sorted(spec.hosts, key=lambda host: host in nodes and not nodes[host].is_healthy)
    await leavers.check(checks, [host_endpoint(spec, host) for host in healthy_first])
    return leavers


async def _apply(
    ssh: Ssh, plan: SshUpdate, leavers: Leavers, checks: Checks, reporter: Reporter
) -> FleetRecord[SshSpec]:
    record, desired, applied = plan.record, plan.desired, fingerprint(plan.desired.spec)
    host_claims = HostClaims(ssh, replace(desired, protected=plan.protected), record.id, reporter)
    Pending.of(record).begin([applied], plan.added)
    try:
        await _claim(ssh, plan, host_claims, checks, reporter)
        probes = await _mount(ssh, plan, checks, reporter)
        await check_job_dir(ssh, desired.spec, plan.to_write, checks, is_mounted=True)
        if plan.to_release:
            reporter.status(f"releasing {some(host.label for host in plan.to_release)}")
        await leavers.release(checks, plan.added)
        checks.require(f"Cannot update {desired.name}:")
    except BaseException as error:
        left = await host_claims.undo(keep=plan.nodes.keys() - plan.added)
        if left and isinstance(error, FleetError):
            raise FleetError(f"{error}\n{bulleted('The next `up` deals with these:', left)}") from None
        raise
    await release_strays(ssh, record, desired.spec, desired.spec.hosts)
    written = {
        host: replace(with_probe(plan.nodes[host], probe), needs_repair=False, applied=applied)
        for host, probe in plan.to_write.items()
    }
    written |= {
        host: with_lack_noted(with_probe(written[host], probe), probe, desired.spec)
        for host, probe in probes.items()
    }
    # This comes last, as a failed update must not leave access that the state does not show.
    staying = {
        host: probe
        for host, probe in plan.to_write.items()
        if host not in plan.added or own_claim(record, probe)
    }
    if failures := await set_accounts(ssh, desired.spec, staying, record.id):
        heading = "The accounts of some hosts could not be set. The next `pulumi up` tries again:"
        checks.warnings.append(bulleted(heading, map(str, failures.values())))
    written |= {host: replace(written[host], needs_repair=True) for host in failures}
    return FleetRecord(
        desired,
        record.id,
        revision=secrets.token_hex(8),
        nodes=in_order({**plan.nodes, **written}.values()),
        pins=_pins_to_keep(ssh, record.spec, desired.spec),
        network=plan.network,
        revoked=record.revoked,
    )


async def _claim(
    ssh: Ssh, plan: SshUpdate, host_claims: HostClaims, checks: Checks, reporter: Reporter
) -> None:
    record, heading = plan.record, f"Cannot update {plan.desired.name}:"
    # The claims show the saved spec until the last step, so an interruption never looks like a stale state.
    before = fingerprint(record.spec)
    claims = {
        host: host_claims.claim(host, plan.nodes[host].num, finished=True, applied=before)
        for host, probe in plan.to_write.items()
        if own_claim(record, probe) is None
    }
    if claims:
        reporter.status(f"claiming {some(host.label for host in claims)}")
    await host_claims.take(claims, checks)
    checks.require(heading)
    expected = {earlier.ownership.id for earlier in plan.earlier}
    for host, probe in host_claims.probes.items():
        if not probe.claim or probe.claim.ownership.id in expected:
            continue
        if probe.claim.ownership.id != record.id:
            checks.problems.append(
                refusal(plan.desired, EarlierCreate("foreign", probe.claim.ownership, (host,)))
            )
        elif probe.claim.host != host.label:
            checks.problems.append(same_machine(probe.claim.host, host.label))
    checks.problems += await _second_names(ssh, plan, host_claims.probes)
    checks.require(heading)
    await host_claims.take_over(claims, plan.earlier)
    joining = [host for host in plan.added if host in host_claims.probes]
    checks.add((await host_claims.mount(joining)).values())
    checks.require(heading)
    checks.add((await host_claims.open_accounts(joining)).values())
    checks.require(heading)
    final = {host: host_claims.claim(host, plan.nodes[host].num, finished=True) for host in plan.to_write}
    checks.add((await host_claims.settle(final)).values())
    checks.require(heading)


async def _mount(ssh: Ssh, plan: SshUpdate, checks: Checks, reporter: Reporter) -> dict[SshHost, ProbeResult]:
    """Changes the mounts of all staying hosts or none, and puts back lost ones. Returns new probes."""
    old, new, fleet_id = plan.record.spec, plan.desired.spec, plan.record.id
    if not (hosts := plan.to_mount):
        return {}
    losers = {host.label: [host_endpoint(new, host)] for host in hosts if loses_a_mount(old, new)}
    async with without_jobs(ssh, new, losers, fleet_id):
        reporter.status("mounting")
        failures = await mount_hosts(ssh, new, hosts, fleet_id, wanted_mounts(new))
        if failures and old.mounts != new.mounts:
            await mount_hosts(ssh, new, hosts, fleet_id, wanted_mounts(old))
            raise FleetError(bulleted("The mounts could not be changed:", map(str, failures.values())))
    if failures:
        checks.warnings.append(bulleted(LACKING, map(str, failures.values())))
    return (await each(hosts, lambda host: ssh.hosts.look(host_endpoint(new, host))))[0]


async def _second_names(ssh: Ssh, plan: SshUpdate, taken: Mapping[SshHost, ProbeResult]) -> list[str]:
    """Returns a problem for each added host that is a staying host under another name.

    Such a host looks free if its claim has expired, but it has the staying host's address.
    """
    added = [host for host in plan.added if host in taken]
    ips = {address.ip for host in added for address in taken[host].inventory.addresses}
    alike = [
        host for host, node in plan.nodes.items() if host not in plan.to_write and node.internal_ip in ips
    ]
    labels = {host.label for host in added}
    probes, _ = await each(alike, lambda host: ssh.hosts.look(host_endpoint(plan.desired.spec, host)))
    return [
        same_machine(host.label, claim.host)
        for host, probe in probes.items()
        if (claim := own_claim(plan.record, probe)) and claim.host in labels
    ]


def _pins_to_keep(ssh: Ssh, old: SshSpec, new: SshSpec) -> dict[str, str]:
    """Drops the pinned keys of hosts that leave, since they may be reinstalled before they come back."""
    name = ssh.connections.pin_name
    gone = {name(host_endpoint(old, host)) for host in match_hosts(old.hosts, new.hosts).removed}
    gone -= {name(host_endpoint(new, host)) for host in new.hosts}
    return {label: key for label, key in ssh.connections.pins.items() if label not in gone}
