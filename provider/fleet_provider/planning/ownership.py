"""What to do about hosts and machines that an earlier create has marked."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fleet_provider.planning.claims import Claim
from fleet_provider.planning.holdings import Holdings
from fleet_provider.planning.identity import Progress, Stamp, digest
from fleet_provider.planning.wish import Wish
from fleet_provider.planning.wording import some
from fleet_provider.spec import FleetSpec, SshHost

_PEERS = 8
_CLOCK_SKEW = 15 * 60

STILL_RUNNING = (
    "Another run is creating {fleet} right now, from this stack or a copy of it. "
    "Wait for it to end, or stop it, then run this again."
)

Kind = Literal[
    "leftover",  # Of a fleet that is gone: ours to take at once.
    "unfinished",  # Ours to take once its run has shown no sign of life.
    "adopted",
    "twin",  # Finished, and of our owner. It may be a colleague's, from another state file.
    "foreign",
]


@dataclass(frozen=True)
class Earlier:
    """What one earlier create holds."""

    kind: Kind
    stamp: Stamp
    hosts: tuple[SshHost, ...] = ()
    holdings: Holdings = field(default_factory=Holdings)

    @property
    def is_refused(self) -> bool:
        return self.kind in ("twin", "foreign")


def peers_of(hosts: Sequence[SshHost]) -> dict[SshHost, tuple[str, ...]]:
    ring = sorted(hosts, key=lambda host: host.key)
    marks = [_mark(host) for host in ring]
    reach = min(_PEERS, len(ring) - 1)
    return {
        host: tuple(marks[(at + step) % len(ring)] for step in range(1, reach + 1))
        for at, host in enumerate(ring)
    }


def judge_claims(
    wish: Wish[FleetSpec], claims: Mapping[SshHost, Claim], free: Collection[SshHost], former: str | None
) -> tuple[Earlier, ...]:
    """`free` hosts had no claim. `former` is the id of the fleet that this one replaces."""
    by_create: dict[str, dict[SshHost, Claim]] = defaultdict(dict)
    for host, claim in claims.items():
        by_create[claim.stamp.id][host] = claim
    vacated = {_mark(host) for host in free}
    verdicts = []
    for held in by_create.values():
        stamp = next(iter(held.values())).stamp
        finished = all(claim.progress.finished for claim in held.values())
        # Destroy leaves the claim of a host that is down. Its peers, being free, show that the fleet is gone.
        freed_peers = vacated & {peer for claim in held.values() for peer in claim.peers}
        abandoned = stamp.owner_key == wish.owner.key and len(freed_peers) >= len(held)
        kind = "leftover" if stamp.id == former or (finished and abandoned) else _kind(wish, stamp, finished)
        verdicts.append(Earlier(kind, stamp, hosts=tuple(held)))
    return tuple(verdicts)


def judge_additions(wish: Wish[FleetSpec], claims: Mapping[SshHost, Claim]) -> tuple[Earlier, ...]:
    """For a fleet that is in the state, another id of its owner is a fleet that it has replaced."""
    by_create: dict[Stamp, list[SshHost]] = defaultdict(list)
    for host, claim in claims.items():
        by_create[claim.stamp].append(host)
    return tuple(
        Earlier("leftover" if stamp.owner_key == wish.owner.key else "foreign", stamp, tuple(hosts))
        for stamp, hosts in by_create.items()
    )


def judge_holdings(wish: Wish[FleetSpec], seen: Holdings, former: str | None) -> tuple[Earlier, ...]:
    """By fleet name, not id: an adoption that was cut short leaves one fleet under two ids."""
    ids: dict[str, list[str]] = defaultdict(list)
    for stamp in seen.stamps:
        ids[stamp.fleet].append(stamp.id)
    verdicts = []
    for name, own_ids in ids.items():
        held = seen.of(*own_ids)
        stamp = held.anchors[0].stamp if held.anchors else held.stamps[0]
        # Machines without an anchor are not a create's first steps, so they are never ended unasked.
        finished = any(one.progress and one.progress.finished for one in held.anchors) or (
            bool(held.alive) and not held.anchors
        )
        kind = "leftover" if own_ids == [former] else _kind(wish, stamp, finished)
        if name == wish.name or kind in ("leftover", "unfinished"):
            verdicts.append(Earlier(kind, stamp, holdings=held))
    return tuple(verdicts)


def silence_needed(signs: Iterable[Progress], now: float, spec: FleetSpec) -> float:
    """How long to watch an unfinished create. Its clock is not ours, so only a very old sign counts."""
    limit = spec.timeouts.takeover
    return limit if any(now - sign.beat < limit + _CLOCK_SKEW for sign in signs) else 0.0


@dataclass(frozen=True)
class Findings:
    problems: tuple[str, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


def judge_in_preview(wish: Wish[FleetSpec], earlier: Sequence[Earlier], *, is_replace: bool) -> Findings:
    """`up --replace` looks like a first create, so there a twin can only warn. Create itself refuses it."""
    doubted = [one for one in earlier if one.kind == "twin" and not is_replace]
    notes = {
        "adopted": "adopts the fleet {} as it is, and launches nothing",
        "unfinished": "takes over what an unfinished create of {} left",
    }
    return Findings(
        tuple(refusal(wish, one) for one in earlier if one.is_refused and one not in doubted),
        tuple(f"Unless this is a `--replace`, `up` will stop here. {refusal(wish, one)}" for one in doubted),
        tuple(notes[one.kind].format(one.stamp.fleet) for one in earlier if one.kind in notes),
    )


def refusal(wish: Wish[FleetSpec], earlier: Earlier) -> str:
    stamp, owner = earlier.stamp, wish.owner
    holder = f"the fleet {stamp.fleet} of {stamp.owner or 'another stack'}"
    if earlier.hosts:
        verb = "belongs" if len(earlier.hosts) == 1 else "belong"
        fact = f"{some(host.label for host in earlier.hosts)} {verb} to {holder}."
    else:
        fact = f"The name is taken by {holder}, which has {len(earlier.holdings.alive)} machines."
    if stamp.fleet == wish.name and earlier.kind == "twin":
        remedy = (
            "This stack's state does not have that fleet, so it may be a colleague's, from another state "
            "file. If it is yours, set adopt=True to take it over."
        )
    elif stamp.owner.startswith(f"{owner.organization}/{owner.project}/{owner.stack}/"):
        remedy = "If you renamed the resource, give the old name in the resource option `aliases`."
    else:
        remedy = (
            f'To take that whole fleet over once it is finished, set name="{stamp.fleet}" and adopt=True.'
        )
    if earlier.hosts:
        remedy += " If that fleet is gone, `pulumi-fleet release HOST` frees a host."
    return f"{fact} {remedy}"


def _kind(wish: Wish[FleetSpec], stamp: Stamp, finished: bool) -> Kind:
    if finished and wish.spec.adopt and stamp.fleet == wish.name:
        return "adopted"
    if stamp.owner_key != wish.owner.key:
        return "foreign"
    return "twin" if finished else "unfinished"


def _mark(host: SshHost) -> str:
    return digest(host.key[0], str(host.key[1]))
