"""What to do about hosts and machines that an earlier create has marked."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from fleet_provider.model.desired import Wish
from fleet_provider.model.identity import Claim, Progress, Stamp
from fleet_provider.model.resources import Holdings
from fleet_provider.model.wording import some
from fleet_provider.spec import FleetSpec, SshHost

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

    @property
    def owner(self) -> str:
        return self.stamp.owner or "another stack"


def judge_claims(
    wish: Wish[FleetSpec], claims: Mapping[SshHost, Claim], gone: Collection[str]
) -> tuple[Earlier, ...]:
    """`gone` has the ids of the fleets that are known to be deleted, or that this one replaces.

    Nothing on a host shows that. Another stack may have our owner's name, and a fleet lives on when some of
    its hosts are free.
    """
    by_create: dict[str, dict[SshHost, Claim]] = defaultdict(dict)
    for host, claim in claims.items():
        by_create[claim.stamp.id][host] = claim
    verdicts = []
    for create_id, held in by_create.items():
        stamps = [claim.stamp for claim in held.values()]
        finished = all(claim.progress.finished for claim in held.values())
        kind = "leftover" if create_id in gone else _kind(wish, stamps, finished)
        verdicts.append(Earlier(kind, _deciding(wish, stamps), hosts=tuple(held)))
    return tuple(verdicts)


def judge_additions(
    wish: Wish[FleetSpec], claims: Mapping[SshHost, Claim], gone: Collection[str]
) -> tuple[Earlier, ...]:
    """A fleet that is in the state adopts nothing, so it has no twin either."""
    return tuple(
        earlier if earlier.kind in ("leftover", "unfinished") else replace(earlier, kind="foreign")
        for earlier in judge_claims(wish, claims, gone)
    )


def judge_holdings(wish: Wish[FleetSpec], seen: Holdings, former: str | None) -> tuple[Earlier, ...]:
    """By fleet name, not id: an adoption that was cut short leaves one fleet under two ids."""
    unlocked = replace(seen, fixtures=tuple(fixture for fixture in seen.fixtures if fixture.kind != "lock"))
    ids: dict[str, list[str]] = defaultdict(list)
    for stamp in unlocked.stamps:
        ids[stamp.fleet].append(stamp.id)
    verdicts = []
    for name, own_ids in ids.items():
        held = unlocked.of(*own_ids)
        # Machines without an anchor are not a create's first steps, so they are never ended unasked.
        finished = any(anchor.progress and anchor.progress.finished for anchor in held.anchors) or (
            bool(held.alive) and not held.anchors
        )
        # Only a finished fleet's anchors are sure to say who owns it.
        stamps = [anchor.stamp for anchor in held.anchors if finished] or held.stamps
        kind = "leftover" if own_ids == [former] else _kind(wish, stamps, finished)
        # A finished fleet of another name is not in our way. Pulumi may have retained the former one.
        if name == wish.name or (kind in ("leftover", "unfinished") and not finished):
            verdicts.append(Earlier(kind, _deciding(wish, stamps), holdings=held))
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
    doubted = [found for found in earlier if found.kind == "twin" and not is_replace]
    notes = {
        "adopted": "adopts the fleet {0.stamp.fleet} from {0.owner} as it is, and launches nothing",
        "unfinished": "takes over what an unfinished create of {0.stamp.fleet} left",
    }
    return Findings(
        tuple(refusal(wish, found) for found in earlier if found.is_refused and found not in doubted),
        tuple(
            f"Unless this is a `--replace`, `up` will stop here. {refusal(wish, found)}" for found in doubted
        ),
        tuple(notes[found.kind].format(found) for found in earlier if found.kind in notes),
    )


def refusal(wish: Wish[FleetSpec], earlier: Earlier) -> str:
    holder = f"the fleet {earlier.stamp.fleet} of {earlier.owner}"
    if not earlier.hosts:
        fact = f"The name is taken by {holder}, which has {len(earlier.holdings.alive)} machines."
        return f"{fact} {_remedy(wish, earlier)}"
    verb = "belongs" if len(earlier.hosts) == 1 else "belong"
    return (
        f"{some(host.label for host in earlier.hosts)} {verb} to {holder}. {_remedy(wish, earlier)} "
        "If that fleet is gone, `pulumi-fleet release HOST` frees a host."
    )


def _remedy(wish: Wish[FleetSpec], earlier: Earlier) -> str:
    stamp, owner, adopt = earlier.stamp, wish.owner, wish.spec.adopt
    is_guarded = _is_guarded(wish, stamp)
    by_owner = f'adopt="{stamp.owner}"' if "/" in stamp.owner else "adopt=True"
    if stamp.fleet == wish.name and isinstance(adopt, str) and not _is_owner(adopt, stamp):
        return f"`adopt` names {adopt}, which is not its owner. To take it over, set {by_owner}."
    if stamp.fleet == wish.name and adopt is True and is_guarded:
        return f"Its stack protects it, so adopt=True is not enough. To take it over, set {by_owner}."
    if stamp.fleet == wish.name and earlier.kind == "twin":
        return (
            "This stack's state does not have that fleet, so it may be a colleague's, from another state "
            "file. If it is yours, set adopt=True to take it over."
        )
    if stamp.owner_key == owner.key:
        return (
            "That is another fleet than this state has. It may be in a stack that had this name before, or "
            "in another backend."
        )
    if stamp.owner.startswith(owner_prefix(wish)):
        renaming = "If you renamed the resource, give the old name in the resource option `aliases`."
        moving = " To move a host between two fleets, remove it in one `up` and add it in the next."
        return renaming + moving if earlier.hosts else renaming
    setting = by_owner if is_guarded else "adopt=True"
    return f'To take that whole fleet over once it is finished, set name="{stamp.fleet}" and {setting}.'


def owner_prefix(wish: Wish[FleetSpec]) -> str:
    """How the owner of every fleet of this stack begins."""
    return wish.owner.label.removesuffix(wish.owner.resource)


def _kind(wish: Wish[FleetSpec], stamps: Sequence[Stamp], finished: bool) -> Kind:
    if finished and _may_adopt(wish, stamps):
        return "adopted"
    if any(stamp.owner_key != wish.owner.key for stamp in stamps):
        return "foreign"
    return "twin" if finished else "unfinished"


def _may_adopt(wish: Wish[FleetSpec], stamps: Sequence[Stamp]) -> bool:
    adopt, guarded = wish.spec.adopt, [stamp for stamp in stamps if _is_guarded(wish, stamp)]
    if any(stamp.fleet != wish.name for stamp in stamps):
        return False
    if isinstance(adopt, bool):
        return adopt and not guarded
    named = [stamp for stamp in stamps if _is_owner(adopt, stamp)]
    return bool(named) and all(stamp in named for stamp in guarded)


def _deciding(wish: Wish[FleetSpec], stamps: Sequence[Stamp]) -> Stamp:
    """After a change of owner or of protection that was cut short, a fleet's marks differ."""
    return max(stamps, key=lambda stamp: (stamp.owner_key != wish.owner.key, stamp.protected))


def _is_guarded(wish: Wish[FleetSpec], stamp: Stamp) -> bool:
    return stamp.protected and stamp.owner_key != wish.owner.key


def _is_owner(name: str, stamp: Stamp) -> bool:
    """`orphans` leaves out the organization of a backend that has none."""
    return stamp.owner.strip() in (name, f"organization/{name}")
