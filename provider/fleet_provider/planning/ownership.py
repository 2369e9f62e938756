"""Decides what to do about hosts and machines that an earlier create has claimed or tagged."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Claim, Ownership, Progress
from fleet_provider.model.resources import CloudResources
from fleet_provider.model.wording import some
from fleet_provider.spec import FleetSpec, SshHost

_CLOCK_SKEW = 15 * 60

STILL_RUNNING = (
    "Another run is creating {fleet} right now, from this stack or a copy of it. "
    "Wait for it to end, or stop it, then run this again."
)

STALE = (
    "The nodes show that a different spec was applied from another copy of this stack's state. "
    "Run `pulumi refresh` to see the fleet as it is; the next `up` then applies this program over it."
)

Kind = Literal[
    "leftover",  # Its fleet is gone, so we may take it at once.
    "unfinished",  # We may take it once its run has shown no sign of life.
    "adopted",
    "twin",  # It is finished and has our owner. It may be a colleague's, from another state file.
    "foreign",
]


@dataclass(frozen=True)
class EarlierCreate:
    """What one earlier create holds."""

    kind: Kind
    ownership: Ownership
    hosts: tuple[SshHost, ...] = ()
    resources: CloudResources = field(default_factory=CloudResources)

    @property
    def is_refused(self) -> bool:
        return self.kind in ("twin", "foreign")

    @property
    def owner(self) -> str:
        return self.ownership.owner or "another stack"


def judge_claims(
    desired: DesiredFleet[FleetSpec], claims: Mapping[SshHost, Claim], gone: Collection[str]
) -> tuple[EarlierCreate, ...]:
    """Groups the claims by the create that made them, and decides what each create is to us.

    `gone` has the ids of the fleets that are known to be deleted, or that this one replaces. Nothing on a
    host shows that: another stack may have our owner's name, and a fleet lives on when some of its hosts are
    free.
    """
    by_create: dict[str, dict[SshHost, Claim]] = defaultdict(dict)
    for host, claim in claims.items():
        by_create[claim.ownership.id][host] = claim
    verdicts = []
    for create_id, held in by_create.items():
        ownerships = [claim.ownership for claim in held.values()]
        finished = all(claim.progress.finished for claim in held.values())
        kind = "leftover" if create_id in gone else _kind(desired, ownerships, finished)
        verdicts.append(EarlierCreate(kind, _deciding(desired, ownerships), hosts=tuple(held)))
    return tuple(verdicts)


def judge_additions(
    desired: DesiredFleet[FleetSpec], claims: Mapping[SshHost, Claim], gone: Collection[str]
) -> tuple[EarlierCreate, ...]:
    """Judges the claims on hosts that an update adds. An update adopts nothing, so a twin is foreign too."""
    return tuple(
        earlier if earlier.kind in ("leftover", "unfinished") else replace(earlier, kind="foreign")
        for earlier in judge_claims(desired, claims, gone)
    )


def judge_resources(
    desired: DesiredFleet[FleetSpec], seen: CloudResources, former: str | None
) -> tuple[EarlierCreate, ...]:
    """Groups cloud resources by fleet name, and decides what each group is to us.

    Ids would not do, as an interrupted adoption leaves one fleet under two of them.
    """
    unlocked = replace(
        seen,
        support_resources=tuple(
            support_resource for support_resource in seen.support_resources if support_resource.kind != "lock"
        ),
    )
    ids: dict[str, list[str]] = defaultdict(list)
    for ownership in unlocked.ownerships:
        ids[ownership.fleet].append(ownership.id)
    verdicts = []
    for name, own_ids in ids.items():
        held = unlocked.of(*own_ids)
        # A create makes its anchor first. Machines without one count as finished, so we never end them
        # unasked.
        finished = any(anchor.progress and anchor.progress.finished for anchor in held.anchors) or (
            bool(held.alive) and not held.anchors
        )
        # Only a finished fleet's anchors are sure to say who owns it.
        ownerships = [anchor.ownership for anchor in held.anchors if finished] or held.ownerships
        kind = "leftover" if own_ids == [former] else _kind(desired, ownerships, finished)
        # A finished fleet of another name is not in our way. Pulumi may have retained the former one.
        if name == desired.name or (kind in ("leftover", "unfinished") and not finished):
            verdicts.append(EarlierCreate(kind, _deciding(desired, ownerships), resources=held))
    return tuple(verdicts)


def silence_needed(signs: Iterable[Progress], now: float, spec: FleetSpec) -> float:
    """Returns how long to watch an unfinished create for a heartbeat.

    Its clock may differ from ours, so we skip the wait only if its last heartbeat is very old.
    """
    limit = spec.timeouts.takeover
    return limit if any(now - sign.beat < limit + _CLOCK_SKEW for sign in signs) else 0.0


@dataclass(frozen=True)
class Findings:
    problems: tuple[str, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


def judge_in_preview(
    desired: DesiredFleet[FleetSpec], earlier: Sequence[EarlierCreate], *, is_replace: bool
) -> Findings:
    """Returns what a preview says about earlier creates.

    `up --replace` looks like a first create, so a twin is only a warning there. The create itself refuses it.
    """
    doubted = [found for found in earlier if found.kind == "twin" and not is_replace]
    notes = {
        "adopted": "adopts the fleet {0.ownership.fleet} from {0.owner} as it is, and launches nothing",
        "unfinished": "takes over what an unfinished create of {0.ownership.fleet} left",
    }
    return Findings(
        tuple(refusal(desired, found) for found in earlier if found.is_refused and found not in doubted),
        tuple(
            f"Unless this is a `--replace`, `up` will stop here. {refusal(desired, found)}"
            for found in doubted
        ),
        tuple(notes[found.kind].format(found) for found in earlier if found.kind in notes),
    )


def refusal(desired: DesiredFleet[FleetSpec], earlier: EarlierCreate) -> str:
    holder = f"the fleet {earlier.ownership.fleet} of {earlier.owner}"
    if not earlier.hosts:
        fact = f"The name is taken by {holder}, which has {len(earlier.resources.alive)} machines."
        return f"{fact} {_remedy(desired, earlier)}"
    verb = "belongs" if len(earlier.hosts) == 1 else "belong"
    return (
        f"{some(host.label for host in earlier.hosts)} {verb} to {holder}. {_remedy(desired, earlier)} "
        "If that fleet is gone, `pulumi-fleet release HOST` frees a host."
    )


def _remedy(desired: DesiredFleet[FleetSpec], earlier: EarlierCreate) -> str:
    ownership, owner, adopt = earlier.ownership, desired.owner, desired.spec.adopt
    is_guarded = _is_guarded(desired, ownership)
    by_owner = f'adopt="{ownership.owner}"' if "/" in ownership.owner else "adopt=True"
    if ownership.fleet == desired.name and isinstance(adopt, str) and not _is_owner(adopt, ownership):
        return f"`adopt` names {adopt}, which is not its owner. To take it over, set {by_owner}."
    if ownership.fleet == desired.name and adopt is True and is_guarded:
        return f"Its stack protects it, so adopt=True is not enough. To take it over, set {by_owner}."
    if ownership.fleet == desired.name and earlier.kind == "twin":
        return (
            "This stack's state does not have that fleet, so it may be a colleague's, from another state "
            "file. If it is yours, set adopt=True to take it over."
        )
    if ownership.owner_key == owner.key:
        return (
            "That is not the fleet in this state. It may be in a stack that had this name before, or in "
            "another backend."
        )
    if ownership.owner.startswith(owner_prefix(desired)):
        renaming = "If you renamed the resource, give the old name in the resource option `aliases`."
        moving = " To move a host between two fleets, remove it in one `up` and add it in the next."
        return renaming + moving if earlier.hosts else renaming
    setting = by_owner if is_guarded else "adopt=True"
    return f'To take that whole fleet over once it is finished, set name="{ownership.fleet}" and {setting}.'


def owner_prefix(desired: DesiredFleet[FleetSpec]) -> str:
    """Returns the prefix that the owner labels of all fleets in this stack share."""
    return desired.owner.label.removesuffix(desired.owner.resource)


def _kind(desired: DesiredFleet[FleetSpec], ownerships: Sequence[Ownership], finished: bool) -> Kind:
    if finished and _may_adopt(desired, ownerships):
        return "adopted"
    if any(ownership.owner_key != desired.owner.key for ownership in ownerships):
        return "foreign"
    return "twin" if finished else "unfinished"


def _may_adopt(desired: DesiredFleet[FleetSpec], ownerships: Sequence[Ownership]) -> bool:
    adopt, guarded = (
        desired.spec.adopt,
        [ownership for ownership in ownerships if _is_guarded(desired, ownership)],
    )
    if any(ownership.fleet != desired.name for ownership in ownerships):
        return False
    if isinstance(adopt, bool):
        return adopt and not guarded
    named = [ownership for ownership in ownerships if _is_owner(adopt, ownership)]
    return bool(named) and all(ownership in named for ownership in guarded)


def _deciding(desired: DesiredFleet[FleetSpec], ownerships: Sequence[Ownership]) -> Ownership:
    """Picks the ownership that restricts us most. They differ after an interrupted change to it."""
    return max(
        ownerships, key=lambda ownership: (ownership.owner_key != desired.owner.key, ownership.protected)
    )


def _is_guarded(desired: DesiredFleet[FleetSpec], ownership: Ownership) -> bool:
    return ownership.protected and ownership.owner_key != desired.owner.key


def _is_owner(name: str, ownership: Ownership) -> bool:
    """Accepts a name without the organization too, as `orphans` prints it for a backend that has none."""
    return ownership.owner.strip() in (name, f"organization/{name}")
