"""Adds the effects of policy to a diff and to a plan."""

from collections.abc import Iterator

from fleet_provider.errors import FleetError
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.limits import Limits
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted, some
from fleet_provider.planning.policy.functions import as_declared
from fleet_provider.planning.redaction import hidden
from fleet_provider.spec import Change, Comparison, Spec, compare


def with_policy(comparison: Comparison, saved: DesiredFleet[Spec], desired: DesiredFleet[Spec]) -> Comparison:
    """Adds a change of limits to the comparison. Raises if an installed function would force a replace."""
    if comparison.action == "replace":
        _require_program_asks(comparison, saved, desired)
    elif saved.config.limits != desired.config.limits:
        # The state must get the new limits, as a heal or a job that grows the fleet reads them there.
        change = Change("", "", "update", "the limits of policy changed; no node is touched for that", False)
        return Comparison("update", (*comparison.reasons, change.reason), (*comparison.changes, change))
    return comparison


def policy_lines(desired: DesiredFleet[Spec], kept: FleetRecord[Spec] | None) -> Iterator[str]:
    """Yields a plan's lines about policy. For an update of `kept`, it yields only what is new."""
    saved = kept.desired if kept else None
    told = [(edit.by, edit.changes) for edit in saved.policy_edits] if saved else []
    for edit in desired.policy_edits:
        if (edit.by, edit.changes) not in told:
            yield f"{edit.by} changes {some(edit.changes)}"
    tags = saved.added_tags if saved else {}
    if added := [f"{name}={value}" for name, value in desired.added_tags.items() if tags.get(name) != value]:
        yield f"adds the tags {some(added)}"
    if dropped := [name for name in tags if name not in desired.added_tags]:
        yield f"no longer adds the tags {some(dropped)}"
    limits = desired.config.limits
    if limits != (saved.config.limits if saved else Limits()):
        yield f"launches are bound to {limits}"
    for node in kept.present if kept else ():
        if kept and node.offer and (fault := limits.fault(node.offer)):
            yield f"nodes that exist stay, although {kept.name_of(node)} is {fault}"
            break


def _require_program_asks(
    comparison: Comparison, saved: DesiredFleet[Spec], desired: DesiredFleet[Spec]
) -> None:
    outside = dict.fromkeys(
        edit.by for edit in (*saved.policy_edits, *desired.policy_edits) if not edit.in_program
    )
    if not outside or compare(saved.spec, desired.spec).action != "replace":
        return
    if compare(as_declared(saved), as_declared(desired)).action != "replace":
        reasons = tuple(change.reason for change in comparison.changes if change.action == "replace")
        raise FleetError(
            bulleted(
                f"The installed policy function {some(outside)} gives another result than at the last "
                f"`up`, and that would replace {saved.name}:",
                hidden(reasons, (*saved.secrets, *desired.secrets)),
                "Only the program may ask for a replace. Install the same policy package everywhere, write "
                "the value in the program, or run `pulumi up --replace URN`.",
            )
        )
