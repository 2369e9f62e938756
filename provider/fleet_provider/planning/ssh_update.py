"""Decides what an update of an SSH fleet does, from the record, the desired fleet and the probes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Claim
from fleet_provider.model.nodes import Node, numbered
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import some
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.in_place import blocks_fault, indivisible
from fleet_provider.planning.nodes.hardware import with_host_probe
from fleet_provider.planning.nodes.health import unreachable
from fleet_provider.planning.nodes.ssh_hosts import host_blocks, listed_twice, new_nodes, same_machine
from fleet_provider.planning.ownership import STALE, EarlierCreate, Findings, judge_additions, refusal
from fleet_provider.spec import SshHost, SshSpec, match_hosts


@dataclass(frozen=True)
class HostsSeen:
    """What an update has learned before it decides."""

    probes: Mapping[SshHost, ProbeResult]
    silent: Mapping[SshHost, str]
    """The error of each host that did not answer at all."""
    ports: Mapping[SshHost, int]
    """The SSH port of each added host that answered."""
    rekeyed: Collection[SshHost] = ()
    """The staying hosts whose login has changed."""
    gone: Collection[str] = ()
    """The ids of the fleets that are known to be deleted."""
    own_digests: Collection[str] = ()
    """The spec digests that our own interrupted updates may have written."""
    is_forced: bool = False


@dataclass(frozen=True)
class SshUpdate:
    record: FleetRecord[SshSpec]
    desired: DesiredFleet[SshSpec]
    nodes: Mapping[SshHost, Node]
    """The fleet's nodes after the update."""
    network: str | None
    to_write: Mapping[SshHost, ProbeResult]
    """The hosts that get a new claim and `env`."""
    added: tuple[SshHost, ...]
    to_release: tuple[SshHost, ...]
    missed: tuple[SshHost, ...]
    """The staying hosts that are silent. The update goes on without them."""
    earlier: tuple[EarlierCreate, ...]
    """The other creates that have claims on the added hosts."""
    protected: bool
    findings: Findings

    @property
    def to_mount(self) -> list[SshHost]:
        """The staying hosts whose mounts are set again."""
        staying = {host: probe for host, probe in self.to_write.items() if host not in self.added}
        return [host for host, probe in staying.items() if self.desired.spec.mounts or probe.mounts]


def hosts_to_probe(
    record: FleetRecord[SshSpec],
    desired: DesiredFleet[SshSpec],
    rekeyed: Collection[SshHost],
    *,
    was_interrupted: bool,
) -> list[SshHost]:
    """Returns the added hosts, and the staying ones that the update may have to write to."""
    match, saved = match_hosts(record.spec.hosts, desired.spec.hosts), _by_label(record)
    is_in_doubt = was_interrupted or record.overwritten or record.unfinished
    changes_all = (record.desired.env, record.ownership) != (desired.env, desired.ownership(record.id))
    changes_all |= (record.spec.mounts, record.spec.job_dir) != (desired.spec.mounts, desired.spec.job_dir)
    changes_all |= record.spec.users != desired.spec.users
    staying = (
        new
        for old, new in match.kept
        if is_in_doubt
        or changes_all
        or new in rekeyed
        or saved[old.label].awaits_repair
        or old.blocks != new.blocks
    )
    return [*match.added, *staying]


def plan_update(record: FleetRecord[SshSpec], desired: DesiredFleet[SshSpec], seen: HostsSeen) -> SshUpdate:
    match, saved = match_hosts(record.spec.hosts, desired.spec.hosts), _by_label(record)
    nodes = {new: replace(saved[old.label], host=new.label) for old, new in match.kept}
    removed = {old: saved[old.label].num for old in match.removed}
    own = {host: claim for host, probe in seen.probes.items() if (claim := own_claim(record, probe))}
    problems, warnings, notes = list(listed_twice(seen.probes)), [], []
    if _is_stale(record, desired, own, nodes, seen.own_digests):
        problems.append(STALE)

    # If a login has changed and no host answers, the new login is the likelier cause.
    missed = [host for host in seen.silent if host in nodes and (seen.probes or not seen.rekeyed)]
    for host in missed:
        nodes[host] = replace(unreachable(nodes[host], seen.silent[host]), needs_repair=True)
        warnings.append(f"{host.label} misses this update until a refresh finds it. {seen.silent[host]}")

    to_write = dict(seen.probes)
    for host, before in [(host, node) for host, node in nodes.items() if host in seen.probes]:
        node = nodes[host] = with_host_probe(record, before, seen.probes[host])
        if node.status != "missing":
            continue
        del to_write[host]
        if host in seen.rekeyed and before.status != "missing":
            problems.append(f"The new login to {host.label} finds another fleet's host: {node.reason}.")
        else:
            warnings.append(f"{host.label} is left alone: {node.reason}.")

    for host in [host for old, host in match.kept if old.blocks != host.blocks]:
        nodes[host], faults = _reblocked(host, nodes[host], to_write.get(host), is_forced=seen.is_forced)
        problems += faults

    warnings += _unplanned_access(record.spec, desired.spec, to_write, match.added)

    # An added host that has our claim may be a staying or a removed host under another name.
    added = {host: seen.probes[host] for host in match.added if host in seen.probes}
    staying = {node.num: node.host for node in nodes.values()}
    renamed: dict[SshHost, int] = {}
    for host, claim in [(host, own[host]) for host in added if host in own]:
        if claim.num in staying and _is_named(claim, staying[claim.num]):
            problems.append(same_machine(staying[claim.num], host.label))
        elif former := _former_name(host, claim, removed):
            renamed[host] = removed.pop(former)
            notes.append(f"{host.label} is {former.label} under a new name, and keeps its number")

    claims = {host: probe.claim for host, probe in added.items() if probe.claim and host not in own}
    earlier = judge_additions(desired, claims, seen.gone)
    problems += [refusal(desired, create) for create in earlier if create.is_refused]
    new = new_nodes(desired.spec, added, seen.ports, record.network, nodes)
    nums = numbered(list(added), renamed, (node.num for node in record.nodes))
    # If neither the program nor the state says whether the fleet is protected, the claims decide.
    was_protected = any(claim.ownership.protected for claim in own.values())
    return SshUpdate(
        record,
        desired,
        nodes | {host: replace(node, num=nums[host]) for host, node in new.nodes.items()},
        new.network,
        to_write,
        match.added,
        tuple(removed),
        tuple(missed),
        earlier,
        was_protected if desired.protected is None else desired.protected,
        Findings((*problems, *new.problems), (*warnings, *new.warnings), tuple(notes)),
    )


def with_accounts_noted(node: Node, probe: ProbeResult | None, spec: SshSpec) -> Node:
    """Marks a host whose open accounts are not those of `users`, so that the next update sets them."""
    if not probe or node.status == "missing" or probe.accounts == spec.users.keys():
        return node
    return replace(node, needs_repair=True, reason=node.reason or "its accounts are not those of `users`")


def _unplanned_access(
    old: SshSpec, new: SshSpec, probes: Mapping[SshHost, ProbeResult], added: Collection[SshHost]
) -> Iterator[str]:
    """Names who gains or loses access because a host differs from the state, which the plan cannot show."""
    hosts: dict[str, list[str]] = {}
    for host, probe in probes.items():
        for name in sorted(probe.accounts - old.users.keys() - new.users.keys()):
            hosts.setdefault(f"{name} is not in `users`, and loses access", []).append(host.label)
        for name in () if host in added else sorted((old.users.keys() & new.users.keys()) - probe.accounts):
            hosts.setdefault(f"{name} has no open account, and gains access", []).append(host.label)
    yield from (f"On {some(labels)}, {change}." for change, labels in hosts.items())


def _reblocked(
    host: SshHost, node: Node, probe: ProbeResult | None, *, is_forced: bool
) -> tuple[Node, list[str]]:
    """Returns the node with the host's new blocks, and what is in the way of that."""
    if not (blocks := host_blocks(host, node, probe)):
        return node, [indivisible(host.label, host.blocks, node)]
    fault = None if is_forced or blocks == node.blocks else blocks_fault(host.label, probe)
    return replace(node, blocks=blocks), [fault] if fault else []


def own_claim(record: FleetRecord[SshSpec], probe: ProbeResult) -> Claim | None:
    return probe.claim if probe.claim and probe.claim.ownership.id == record.id else None


def _by_label(record: FleetRecord[SshSpec]) -> dict[str, Node]:
    return {node.host: node for node in record.nodes}


def _is_stale(
    record: FleetRecord[SshSpec],
    desired: DesiredFleet[SshSpec],
    claims: Mapping[SshHost, Claim],
    staying: Collection[SshHost],
    own_digests: Collection[str],
) -> bool:
    """Returns whether one of our claims shows a spec that only another copy of the state knows."""
    known = {fingerprint(record.spec), fingerprint(desired.spec), *own_digests}
    known |= {node.applied for node in record.nodes}
    # A refresh cannot see a host that only the other copy lists, so having refreshed is enough.
    judged = (claim for host, claim in claims.items() if host in staying or not record.refreshed)
    return any(claim.progress.applied not in known for claim in judged)


def _former_name(host: SshHost, claim: Claim, removed: Mapping[SshHost, int]) -> SshHost | None:
    matches = (old for old, num in removed.items() if num == claim.num)
    return next((old for old in matches if _is_named(claim, old.label, host.label)), None)


def _is_named(claim: Claim, *labels: str) -> bool:
    """Returns whether the claim has one of these labels, with or without port 22 written out."""
    own, *others = (label.lower().removesuffix(":22").strip("[]") for label in (claim.host, *labels))
    return own in others
