"""Changes a fleet in place, contacting only the hosts that the change concerns."""

import secrets
from collections.abc import Mapping
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.failures import STALE
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh.check_hosts import (
    assess,
    book_hosts,
    doubles,
    note_first_contacts,
    same_machine,
)
from fleet_provider.lifecycle.ssh.claims import HostClaims
from fleet_provider.lifecycle.ssh.delete import Leavers, release_strays
from fleet_provider.lifecycle.ssh.deleted_fleets import gone_fleets
from fleet_provider.lifecycle.ssh.read import seen, unseen
from fleet_provider.lifecycle.ssh_access import Ssh, host_endpoint, open_ssh, proving
from fleet_provider.lifecycle.stack_plans import StackPlans
from fleet_provider.lifecycle.store.pending import Attempts, Pending
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Claim
from fleet_provider.model.nodes import in_order, numbered
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted, some
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.nodes.hardware import with_probe
from fleet_provider.planning.ownership import EarlierCreate, judge_additions, refusal
from fleet_provider.spec import SshHost, SshSpec, match_hosts


async def check_update(
    record: FleetRecord[SshSpec], desired: DesiredFleet[SshSpec], stack: StackPlans, checks: Checks
) -> None:
    async with open_ssh(desired.spec, record.pins) as ssh:
        await _Update(ssh, record, desired).examine(checks)
        note_first_contacts(ssh, checks)
    book_hosts(desired, match_hosts(record.spec.hosts, desired.spec.hosts).added, stack, checks)


async def update(
    record: FleetRecord[SshSpec], desired: DesiredFleet[SshSpec], reporter: Reporter
) -> FleetRecord[SshSpec]:
    checks = Checks()
    async with open_ssh(desired.spec, record.pins) as ssh:
        change = _Update(ssh, record, desired)
        reporter.status("looking at the hosts that change")
        leavers = await change.examine(checks)
        checks.require(f"{desired.name} was not changed:")
        updated = await change.apply(leavers, checks, reporter)
    checks.flush(reporter)
    return updated


class _Update:
    def __init__(self, ssh: Ssh, record: FleetRecord[SshSpec], desired: DesiredFleet[SshSpec]) -> None:
        self._ssh, self._record, self._desired = ssh, record, desired
        self._match = match_hosts(record.spec.hosts, desired.spec.hosts)
        self._attempts = Pending.of(record).attempts()
        saved = {node.host: node for node in record.nodes}
        self._nodes = {new: replace(saved[old.label], host=new.label) for old, new in self._match.kept}
        self._removed = {old: saved[old.label] for old in self._match.removed}
        self._network = record.network
        self._probes: dict[SshHost, ProbeResult] = {}
        self._earlier: tuple[EarlierCreate, ...] = ()

    async def examine(self, checks: Checks) -> Leavers:
        """Writes nothing."""
        spec, rekeyed = self._desired.spec, self._rekeyed()
        logins = {host: host_endpoint(spec, host) for host in (*self._match.added, *self._revisited(rekeyed))}
        logins |= {host: proving(logins[host]) for host in rekeyed}
        self._probes, failures = await each(logins, lambda host: self._ssh.hosts.look(logins[host]))
        for host, error in failures.items():
            is_silent = isinstance(error, HostError) and error.kind == "unreachable"
            if host in self._nodes and is_silent and (self._probes or not rekeyed):
                self._nodes[host] = replace(unseen(self._nodes[host], error), needs_repair=True)
                checks.warnings.append(f"{host.label} misses this update until a refresh finds it. {error}")
            else:
                checks.add([error])
        checks.problems += doubles(self._probes)
        self._check_stale(checks)
        self._examine_stayers(rekeyed, checks)
        self._examine_newcomers(checks)
        leavers = Leavers(self._ssh, self._record, self._desired, list(self._removed))
        builders = sorted(
            spec.hosts, key=lambda host: host in self._nodes and not self._nodes[host].is_healthy
        )
        await leavers.check(checks, [host_endpoint(spec, host) for host in builders])
        return leavers

    async def apply(self, leavers: Leavers, checks: Checks, reporter: Reporter) -> FleetRecord[SshSpec]:
        record, desired, applied = self._record, self._desired, fingerprint(self._desired.spec)
        host_claims = HostClaims(
            self._ssh, replace(desired, protected=self._is_protected()), record.id, reporter
        )
        Pending.of(record).begin([applied], self._match.added)
        try:
            await self._claim(host_claims, checks, reporter)
            if self._removed:
                reporter.status(f"releasing {some(host.label for host in self._removed)}")
            await leavers.release(checks, self._match.added)
            checks.require(f"Cannot update {desired.name}:")
        except BaseException as error:
            left = await host_claims.undo(keep={new for _, new in self._match.kept})
            if left and isinstance(error, FleetError):
                raise FleetError(f"{error}\n{bulleted('The next `up` deals with these:', left)}") from None
            raise
        await release_strays(self._ssh, record, desired.spec, desired.spec.hosts)
        for host, probe in self._probes.items():
            self._nodes[host] = replace(
                with_probe(self._nodes[host], probe), needs_repair=False, applied=applied
            )
        return FleetRecord(
            desired,
            record.id,
            revision=secrets.token_hex(8),
            nodes=in_order(self._nodes.values()),
            pins=self._pins_to_keep(),
            network=self._network,
        )

    async def _claim(self, host_claims: HostClaims, checks: Checks, reporter: Reporter) -> None:
        heading = f"Cannot update {self._desired.name}:"
        # Until the last step they show the saved spec, so an interruption never looks like a stale state.
        before = fingerprint(self._record.spec)
        claims = {
            host: host_claims.claim(host, self._nodes[host].num, finished=True, applied=before)
            for host in self._probes
            if self._own_claim(host) is None
        }
        if claims:
            reporter.status(f"claiming {some(host.label for host in claims)}")
        await host_claims.take(claims, checks)
        checks.require(heading)
        expected = {one.ownership.id for one in self._earlier}
        for host, probe in host_claims.probes.items():
            if not probe.claim or probe.claim.ownership.id in expected:
                continue
            if probe.claim.ownership.id != self._record.id:
                checks.problems.append(
                    refusal(self._desired, EarlierCreate("foreign", probe.claim.ownership, (host,)))
                )
            elif probe.claim.host != host.label:
                checks.problems.append(same_machine(probe.claim.host, host.label))
        checks.problems += await self._second_names(host_claims.probes)
        checks.require(heading)
        await host_claims.take_over(claims, self._earlier)
        final = {host: host_claims.claim(host, self._nodes[host].num, finished=True) for host in self._probes}
        checks.add((await host_claims.settle(final)).values())
        checks.require(heading)

    async def _second_names(self, taken: Mapping[SshHost, ProbeResult]) -> list[str]:
        """A staying host whose claim had aged out looks free under another name, but has its address."""
        added = [host for host in self._match.added if host in taken]
        ips = {address.ip for host in added for address in taken[host].inventory.addresses}
        alike = [
            host for host, node in self._nodes.items() if host not in self._probes and node.internal_ip in ips
        ]
        spec, labels = self._desired.spec, {host.label for host in added}
        probes, _ = await each(alike, lambda host: self._ssh.hosts.look(host_endpoint(spec, host)))
        return [
            same_machine(host.label, claim.host)
            for host, probe in probes.items()
            if (claim := probe.claim) and claim.ownership.id == self._record.id and claim.host in labels
        ]

    def _is_protected(self) -> bool:
        """Where neither the program nor the state says, the claims keep what they have."""
        if self._desired.protected is not None:
            return self._desired.protected
        return any(claim.ownership.protected for host in self._probes if (claim := self._own_claim(host)))

    def _rekeyed(self) -> set[SshHost]:
        old_spec, spec = self._record.spec, self._desired.spec
        return {
            new
            for old, new in self._match.kept
            if host_endpoint(old_spec, old)
            != replace(host_endpoint(spec, new), hostname=old.hostname, port=old.port)
        }

    def _revisited(self, rekeyed: set[SshHost]) -> list[SshHost]:
        record, desired = self._record, self._desired
        doubtful = self._attempts is not None or record.overwritten or record.unfinished
        if doubtful or (record.desired.env, record.ownership) != (desired.env, desired.ownership(record.id)):
            return list(self._nodes)
        return [host for host, node in self._nodes.items() if host in rekeyed or node.awaits_repair]

    def _check_stale(self, checks: Checks) -> None:
        record = self._record
        known = {
            fingerprint(record.spec),
            fingerprint(self._desired.spec),
            *(self._attempts or Attempts()).digests,
        }
        known |= {node.applied for node in record.nodes}
        # A refresh cannot see a host that only the other copy lists, so having refreshed is enough.
        hosts = [host for host in self._probes if host in self._nodes or not record.refreshed]
        if any((claim := self._own_claim(host)) and claim.progress.applied not in known for host in hosts):
            checks.problems.append(STALE)

    def _examine_stayers(self, rekeyed: set[SshHost], checks: Checks) -> None:
        for host in [host for host in self._nodes if host in self._probes]:
            saved, probe = self._nodes[host], self._probes[host]
            node = self._nodes[host] = seen(self._record, saved, probe)
            if node.status != "missing":
                continue
            del self._probes[host]
            if host in rekeyed and saved.status != "missing":
                checks.problems.append(
                    f"The new login to {host.label} finds another fleet's host: {node.reason}."
                )
            else:
                checks.warnings.append(f"{host.label} is left alone: {node.reason}.")

    def _examine_newcomers(self, checks: Checks) -> None:
        staying = {node.num: node for node in self._nodes.values()}
        probes = {host: self._probes[host] for host in self._match.added if host in self._probes}
        renamed: dict[SshHost, int] = {}
        for host in probes:
            if claim := self._own_claim(host):
                if claim.num in staying and _is_named(claim, staying[claim.num].host):
                    checks.problems.append(same_machine(staying[claim.num].host, host.label))
                elif former := self._former_name(host, claim):
                    renamed[host] = self._removed.pop(former).num
                    checks.notes.append(
                        f"{host.label} is {former.label} under a new name, and keeps its number"
                    )
        claims = {host: one.claim for host, one in probes.items() if one.claim and not self._own_claim(host)}
        self._earlier = judge_additions(self._desired, claims, gone_fleets(self._desired, claims))
        checks.problems += [refusal(self._desired, one) for one in self._earlier if one.is_refused]
        newcomers = assess(self._ssh, self._desired.spec, probes, checks, self._network, self._nodes)
        nums = numbered(list(probes), renamed, (node.num for node in self._record.nodes))
        self._nodes |= {host: replace(node, num=nums[host]) for host, node in newcomers.nodes.items()}
        self._network = newcomers.network

    def _former_name(self, host: SshHost, claim: Claim) -> SshHost | None:
        matches = (old for old, node in self._removed.items() if node.num == claim.num)
        return next((old for old in matches if _is_named(claim, old.label, host.label)), None)

    def _own_claim(self, host: SshHost) -> Claim | None:
        claim = self._probes[host].claim
        return claim if claim and claim.ownership.id == self._record.id else None

    def _pins_to_keep(self) -> dict[str, str]:
        """A host that leaves may be reinstalled before it comes back."""
        old_spec, spec, name = self._record.spec, self._desired.spec, self._ssh.connections.pin_name
        gone = {name(host_endpoint(old_spec, host)) for host in self._match.removed}
        gone -= {name(host_endpoint(spec, host)) for host in spec.hosts}
        return {label: key for label, key in self._ssh.connections.pins.items() if label not in gone}


def _is_named(claim: Claim, *labels: str) -> bool:
    """Writing port 22 out is no change, so the claim may have the other spelling."""
    own, *others = (label.lower().removesuffix(":22").strip("[]") for label in (claim.host, *labels))
    return own in others
