"""Words the plans of a volume."""

from fleet_provider.model.volume_record import VolumeRecord
from fleet_provider.model.volumes import Disk, DiskRequest
from fleet_provider.planning.preview.hourly_cost import HOURS_PER_MONTH, Cost
from fleet_provider.planning.preview.plan import Action, Plan
from fleet_provider.planning.volumes.changes import size_text

UNKNOWN_INPUTS = "some inputs are not known yet, so `up` makes the checks"


def monthly(price: float | None) -> Cost:
    return Cost(None if price is None else round(price / HOURS_PER_MONTH, 8))


def described(volume: Disk | DiskRequest | VolumeRecord) -> str:
    return f"{size_text(volume.size_gb)} of {volume.type} in {volume.zone}"


def of_unknown(name: str, action: Action) -> Plan:
    return Plan(name, action, cost_after=Cost(None), may_resize=True, notes=(UNKNOWN_INPUTS,))


def of_update(record: VolumeRecord, reasons: tuple[str, ...], *, resizes: bool) -> Plan:
    """Returns the plan as far as the state tells it. The price after a resize is unknown."""
    before = monthly(record.price_per_month)
    after = Cost(None) if resizes else before
    return Plan(record.name, "update", reasons, cost_before=before, cost_after=after, may_resize=resizes)


def of_delete(record: VolumeRecord, *, is_retained: bool) -> Plan:
    what, cost = f"{record.id}, {described(record)}", monthly(record.price_per_month)
    if is_retained or not record.is_ours:
        cause = "`retain_on_delete` keeps it" if is_retained else "it is not this resource's own"
        reason = f"it leaves the state and stays in the cloud, as {cause}: {what}"
        return Plan(record.name, "delete", (reason,), cost_before=cost, cost_after=cost)
    reasons = (f"the program no longer declares {what}",)
    if record.spec.final_snapshot:
        note = "its data is kept in a final snapshot, which is billed until you delete it"
        return Plan(record.name, "delete", reasons, cost_before=cost, notes=(note,))
    warning = "Its data is lost, as `final_snapshot` is false."
    return Plan(record.name, "delete", reasons, cost_before=cost, warnings=(warning,))
