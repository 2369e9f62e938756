"""What each cloud node does when it is idle, and what stands in the way of that."""

from dataclasses import dataclass

from fleet_provider.planning.capacity import Offer
from fleet_provider.planning.refusals import CloudError
from fleet_provider.spec import CloudSpec
from fleet_provider.spec.autostop import WaitFor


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
    if not is_spare or spec.idle_duration is None:
        return own
    if own and (own.wait_for == "none" or own.seconds < spec.idle_duration):
        return own
    return IdleRule(spec.idle_duration, own.wait_for if own else "jobs_and_ssh", down=True)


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
