"""What each cloud node does when it is idle, and what stands in the way of that."""

from collections.abc import Iterator
from dataclasses import dataclass

from fleet_provider.model.capacity import Offer
from fleet_provider.model.cloud_errors import CloudError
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
    """One rule for a node, because on AWS a power-off either always stops it or always ends it."""
    stop = spec.autostop
    own = IdleRule(stop.idle, stop.wait_for, stop.down, stop.discard_local_ssd) if stop else None
    # A fleet of fixed size has no spare node, even where shrinking has left it a high number.
    is_spare = num >= spec.nodes.min and spec.nodes.max != spec.nodes.min
    if not is_spare or spec.idle_duration is None or spec.keeps_reserved_nodes:
        return own
    if own and (own.wait_for == "none" or own.seconds < spec.idle_duration):
        return own
    return IdleRule(spec.idle_duration, own.wait_for if own else "jobs_and_ssh", down=True)


def idle_notes(spec: CloudSpec) -> Iterator[str]:
    """Each rule that a node of the fleet can have, in words."""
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
    """What a comparison of fields misses: the same `idle_duration` holds only if the program gives it."""
    spare = new.nodes.min
    is_alike = (old.idle_duration, old.autostop, old.nodes) == (new.idle_duration, new.autostop, new.nodes)
    if is_alike and rule_for(old, spare) != rule_for(new, spare):
        if new.keeps_reserved_nodes:
            yield "idle nodes in the reservation no longer end themselves, as `idle_duration` is not set"
        else:
            yield "idle nodes in the reservation now end themselves, as `idle_duration` is set"


def idle_warnings(spec: CloudSpec, offer: Offer, *, has_local_ssd: bool) -> tuple[str, ...]:
    """Raises where a node could only stop itself by destroying what the user means to keep."""
    ends = {0, spec.nodes.target - 1} if spec.nodes.target else set()
    rules = [rule for num in sorted(ends) if (rule := rule_for(spec, num))]
    stop = next((rule for rule in rules if not rule.down), None)
    keeps_ssd = stop is not None and has_local_ssd and not stop.discard_local_ssd
    if offer.backend == "aws":
        warnings = _on_aws(spec, offer, stop is not None, keeps_ssd)
    else:
        warnings = _on_gcp(spec, offer, any(rule.down for rule in rules), keeps_ssd)
    if stop and offer.market == "reserved":
        warnings.append(
            "A node that stops itself gives up its place in the reservation, which is still billed."
        )
    return tuple(warnings)


def _on_aws(spec: CloudSpec, offer: Offer, stops: bool, keeps_ssd: bool) -> list[str]:
    if stops and offer.market == "spot":
        raise CloudError(
            "not-offered" if spec.spot_policy == "auto" else "request",
            "SpotCannotStop",
            "AWS ends a spot node that stops itself. Set `autostop.down`, or use on-demand nodes.",
        )
    lost = (
        f"`autostop` erases the local SSDs of {offer.machine.name}: AWS keeps only the boot disk through a "
        "stop. Set `autostop.discard_local_ssd` to accept that and end this warning."
    )
    return [lost] if keeps_ssd else []


def _on_gcp(spec: CloudSpec, offer: Offer, ends: bool, keeps_ssd: bool) -> list[str]:
    account = spec.gcp.service_account
    if keeps_ssd and not account:
        raise CloudError(
            "request",
            "CannotKeepLocalSsd",
            f"To keep its local SSDs, a {offer.machine.name} must stop itself through Google's API. Set "
            "`gcp.service_account` to one with compute.instances.stop, or set `autostop.discard_local_ssd`.",
        )
    warnings = []
    if keeps_ssd:
        warnings.append(
            f"`autostop` keeps the local SSDs, which Google bills for. {account} needs "
            "compute.instances.stop for that, and without it an idle node keeps running."
        )
    if ends:
        needs = f"{account} needs" if account else "it needs a `gcp.service_account` with"
        warnings.append(
            f"For an idle node to delete itself, {needs} compute.instances.delete. Without that it only "
            "stops, and its disk is still billed."
        )
    return warnings
