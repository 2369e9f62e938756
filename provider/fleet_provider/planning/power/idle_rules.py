"""Decides when each cloud node stops or ends itself for being idle."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fleet_provider.model.capacity import Offer
from fleet_provider.spec import CloudSpec
from fleet_provider.spec.autostop import WaitFor
from fleet_provider.spec.scalars import duration_text


@dataclass(frozen=True)
class IdleRule:
    seconds: float
    wait_for: WaitFor
    down: bool
    discard_local_ssd: bool = False


def rule_for(spec: CloudSpec, num: int) -> IdleRule | None:
    """Returns the node's idle rule, from `autostop` or `idle_duration`, or None if it has none.

    A node has only one, because on AWS a power-off either always stops it or always ends it.
    """
    stop = spec.autostop
    own = IdleRule(stop.idle, stop.wait_for, stop.down, stop.discard_local_ssd) if stop else None
    # A fleet of fixed size has no spare node, even where shrinking has left it a high number.
    is_spare = num >= spec.nodes.min and spec.nodes.max != spec.nodes.min
    if not is_spare or spec.idle_duration is None or spec.keeps_reserved_nodes:
        return own
    if own and (own.wait_for == "none" or own.seconds < spec.idle_duration):
        return own
    return IdleRule(spec.idle_duration, own.wait_for if own else "jobs_and_ssh", down=True)


def backstop(spec: CloudSpec) -> IdleRule | None:
    """Returns a rule that keeps an `autostop` time limit even if the launch is killed, or else None.

    It allows for the launch too, so it never acts before the node's own rule, which takes its place.
    """
    stop, launch = spec.autostop, spec.timeouts.ready + spec.timeouts.setup
    if not stop or stop.wait_for != "none" or stop.idle <= launch or spec.retry:
        return None
    return IdleRule(stop.idle + launch, "none", stop.down, stop.discard_local_ssd)


def idle_notes(spec: CloudSpec) -> Iterator[str]:
    """Describes each rule that a node of the fleet can have."""
    least = spec.nodes.min
    lower, upper = rule_for(spec, 0), rule_for(spec, least)
    if lower == upper:
        groups = {"each node": lower}
    else:
        groups = {f"each node below number {least}": lower, f"each node from number {least} up": upper}
    for nodes, rule in groups.items():
        if rule:
            act = "ends itself, with its disk," if rule.down else "stops itself"
            when = "after its start" if rule.wait_for == "none" else "after its last work"
            stop = spec.autostop
            is_autostop = stop and (stop.idle, stop.down) == (rule.seconds, rule.down)
            field = "autostop" if is_autostop else "idle_duration"
            yield f"{nodes} {act} {duration_text(rule.seconds)} {when} (`{field}`)"


def idle_changes(old: CloudSpec, new: CloudSpec) -> Iterator[str]:
    """Yields the change that a comparison of fields misses.

    In a reservation, `idle_duration` applies only if the program sets it, even to the default value.
    """
    spare = new.nodes.min
    is_alike = (old.idle_duration, old.autostop, old.nodes) == (new.idle_duration, new.autostop, new.nodes)
    if is_alike and rule_for(old, spare) != rule_for(new, spare):
        if new.keeps_reserved_nodes:
            yield "idle nodes in the reservation no longer end themselves, as `idle_duration` is not set"
        else:
            yield "idle nodes in the reservation now end themselves, as `idle_duration` is set"


@dataclass(frozen=True)
class IdleNeeds:
    """What the idle rules of a launch ask of the cloud."""

    stops: bool
    ends: bool
    keeps_ssd: bool
    """Whether a node that stops itself has local SSDs that the user has not agreed to lose."""


def idle_warnings(
    spec: CloudSpec,
    offer: Offer,
    check: Callable[[CloudSpec, Offer, IdleNeeds], list[str]],
    *,
    has_local_ssd: bool,
) -> tuple[str, ...]:
    """Returns the warnings about a launch's idle rules. The adapter's `check` adds its own, or raises."""
    first_and_last = {0, spec.nodes.target - 1} if spec.nodes.target else set()
    rules = [rule for num in sorted(first_and_last) if (rule := rule_for(spec, num))]
    stop = next((rule for rule in rules if not rule.down), None)
    keeps_ssd = stop is not None and has_local_ssd and not stop.discard_local_ssd
    warnings = check(spec, offer, IdleNeeds(stop is not None, any(rule.down for rule in rules), keeps_ssd))
    if stop and offer.market == "reserved":
        warnings.append(
            "A node that stops itself gives up its place in the reservation, which is still billed."
        )
    return tuple(warnings)
