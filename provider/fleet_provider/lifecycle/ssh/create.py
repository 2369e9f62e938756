"""Claims all of a fleet's hosts, or none."""

import secrets
from collections.abc import Mapping
from dataclasses import replace

from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each, heartbeat
from fleet_provider.lifecycle.failures import CreateFailed, cause_of
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh.check_hosts import assess, book_hosts, doubles, note_first_contacts
from fleet_provider.lifecycle.ssh.claims import Claiming
from fleet_provider.lifecycle.ssh.deleted import gone_fleets
from fleet_provider.lifecycle.ssh_access import Ssh, host_endpoint, open_ssh
from fleet_provider.lifecycle.stack_plans import StackPlans
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.model.desired import Wish
from fleet_provider.model.nodes import Node, in_order, numbered
from fleet_provider.model.probe_result import Survey
from fleet_provider.model.record import Record
from fleet_provider.model.wording import bulleted, counted
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.ownership import Earlier, judge_claims, judge_in_preview, refusal
from fleet_provider.spec import FleetSpec, SshHost, SshSpec

_MOST_PREDECESSORS = 20


async def check_create(
    wish: Wish[SshSpec], former: Record[FleetSpec] | None, stack: StackPlans, checks: Checks
) -> None:
    async with open_ssh(wish.spec, former.pins if former else {}) as ssh:
        surveys, failures = await each(
            wish.spec.hosts, lambda host: ssh.hosts.look(host_endpoint(wish.spec, host))
        )
        checks.add(failures.values())
        checks.problems += doubles(surveys)
        assess(ssh, wish.spec, surveys, checks)
        note_first_contacts(ssh, checks)
    book_hosts(wish, wish.spec.hosts, stack, checks)
    found = judge_in_preview(wish, _earlier(wish, surveys, "", former), is_replace=former is not None)
    checks.problems += found.problems
    checks.warnings += found.warnings
    checks.notes += found.notes


async def create(
    wish: Wish[SshSpec], former: Record[FleetSpec] | None, reporter: Reporter
) -> Record[SshSpec]:
    record = Record(wish, id=secrets.token_hex(8), revision=secrets.token_hex(8))
    pending = Pending.of_create(wish)
    tried = pending.attempts()
    pending.begin(hosts=wish.spec.hosts)
    async with open_ssh(wish.spec, former.pins if former else {}) as ssh:
        claiming = Claiming(ssh, wish, record.id, reporter)
        try:
            await _free_strays(ssh, claiming, wish, tried.hosts if tried else ())
            record = await _claim_all(ssh, claiming, record, former, reporter)
        except BaseException as error:
            left = await claiming.undo()
            if not left and not tried:
                pending.end()
            if left and (cause := cause_of(error)):
                raise _left_behind(replace(record, pins=ssh.connections.pins), cause, left) from None
            raise
    pending.end()
    return record


async def _claim_all(
    ssh: Ssh,
    claiming: Claiming,
    record: Record[SshSpec],
    former: Record[FleetSpec] | None,
    reporter: Reporter,
) -> Record[SshSpec]:
    wish, hosts, checks = record.wish, record.wish.spec.hosts, Checks()
    heading = f"Cannot create {wish.name}:"
    reporter.status(f"claiming {counted(len(hosts), 'host')}")
    async with heartbeat(wish.spec.timeouts.takeover, claiming.beat):
        await claiming.take(
            {host: claiming.claim(host, num, finished=False) for num, host in enumerate(hosts)}, checks
        )
        surveys = {host: claiming.surveys[host] for host in hosts if host in claiming.surveys}
        earlier = _earlier(wish, surveys, record.id, former)
        checks.problems += [refusal(wish, one) for one in earlier if one.is_refused]
        checks.problems += doubles(surveys)
        newcomers = assess(ssh, wish.spec, surveys, checks)
        checks.require(heading)
        # An adoption that was cut short has left some of its numbers in unfinished claims.
        kept = {host: claim.num for host, claim in claiming.others.items()} if wish.spec.adopt else {}
        nums = numbered(hosts, kept, ())
        await claiming.take_over(
            {host: claiming.claim(host, nums[host], finished=False) for host in hosts}, earlier
        )
    reporter.status("writing the claims")
    failures = await claiming.settle(
        {host: claiming.claim(host, nums[host], finished=True) for host in hosts}
    )
    checks.add(failures.values())
    checks.require(heading)
    checks.flush(reporter)
    applied = fingerprint(wish.spec)
    nodes = (replace(node, num=nums[host], applied=applied) for host, node in newcomers.nodes.items())
    succeeded = [former.id] if former else []
    succeeded += [found.stamp.id for found in earlier if found.kind == "unfinished"]
    return replace(
        record,
        wish=replace(wish, predecessors=(*wish.predecessors, *succeeded)[-_MOST_PREDECESSORS:]),
        nodes=in_order(nodes),
        network=newcomers.network,
        pins=ssh.connections.pins,
    )


def _earlier(
    wish: Wish[SshSpec], surveys: Mapping[SshHost, Survey], own_id: str, former: Record[FleetSpec] | None
) -> tuple[Earlier, ...]:
    claims = {host: one.claim for host, one in surveys.items() if one.claim and one.claim.stamp.id != own_id}
    return judge_claims(wish, claims, gone_fleets(wish, claims) | ({former.id} if former else set()))


async def _free_strays(ssh: Ssh, claiming: Claiming, wish: Wish[SshSpec], tried: tuple[SshHost, ...]) -> None:
    """Releases what an interrupted create took and the program no longer lists."""
    listed = {host.key for host in wish.spec.hosts}
    logins = {host: host_endpoint(wish.spec, host) for host in tried if host.key not in listed}
    surveys, _ = await each(logins, lambda host: ssh.hosts.look(logins[host]))
    claims = {host: survey.claim for host, survey in surveys.items() if survey.claim}
    strays = {
        host: claim
        for host, claim in claims.items()
        if claim.stamp.owner_key == wish.owner.key and not claim.progress.finished and not wish.spec.adopt
    }
    await each(
        await claiming.await_silence(strays),
        lambda host: ssh.hosts.release(logins[host], strays[host].stamp.id),
    )


def _left_behind(record: Record[SshSpec], cause: str, left: list[str]) -> CreateFailed:
    remedy = "The next `pulumi up` takes them over, or `pulumi-fleet release HOST` frees one."
    nodes = tuple(
        Node(num, "ssh", host.hostname, host.key[1], status="unreachable", needs_repair=True, host=host.label)
        for num, host in enumerate(record.wish.spec.hosts)
    )
    message = f"{cause}\n{bulleted('Some claims could not be given back:', left, remedy)}"
    return CreateFailed(message, record, replace(record, nodes=nodes, unfinished=True))
