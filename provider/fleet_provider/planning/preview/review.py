"""Gathers the plans of one preview, and checks them against `--fail-on` and `--max-hourly-increase`."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from fleet_provider.model.wording import dollars, some
from fleet_provider.planning.preview.plan import Plan

Outcome = Literal["no-changes", "changes", "blocked", "error"]


@dataclass(frozen=True)
class ReviewedFleet:
    """The plan of a fleet or of a volume."""

    urn: str
    plan: Plan

    @property
    def is_volume(self) -> bool:
        return self.urn.split("::", 3)[2].endswith(":Volume")

    @property
    def resource(self) -> str:
        return self.urn.split("::", 3)[-1]


@dataclass(frozen=True)
class Review:
    stack: str | None = None
    entries: tuple[ReviewedFleet, ...] = ()
    other_changes: int = 0
    """The number of changes to resources that are neither fleets nor volumes."""
    warnings: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    """If there are errors, Pulumi stopped early and `entries` may be incomplete."""
    blocks: tuple[str, ...] = ()
    """The gates that failed."""

    @property
    def outcome(self) -> Outcome:
        if self.errors or any(entry.plan.problems for entry in self.entries):
            return "error"
        if self.blocks:
            return "blocked"
        return "changes" if self.entries or self.other_changes else "no-changes"

    @property
    def hourly_change(self) -> float | None:
        changes = [hourly_change(entry.plan) for entry in self.entries]
        return None if None in changes or self.errors else round(sum(change or 0.0 for change in changes), 6)


def hourly_change(plan: Plan) -> float | None:
    before, after = plan.cost_before, plan.cost_after
    if before.per_hour is not None and after.per_hour is not None:
        return round(after.per_hour - before.per_hour, 6)
    return 0.0 if _launches_nothing(plan) and not plan.lost and before == after else None


def failed_gates(review: Review, fail_on: Collection[str], most_increase: float | None) -> Iterator[str]:
    for action in sorted(set(fail_on)):
        if names := [entry.resource for entry in review.entries if entry.plan.action == action]:
            yield f"--fail-on {action}: this would {action} {some(names)}"
    if most_increase is None:
        return
    gate = f"--max-hourly-increase {most_increase:g}"
    bounds = {entry.urn: _increase_at_most(entry.plan) for entry in review.entries}
    if unknown := [entry.resource for entry in review.entries if bounds[entry.urn] is None]:
        yield f"{gate}: the cost of {some(unknown)} is unknown, so it may rise by any amount"
    elif (total := round(sum(bound or 0.0 for bound in bounds.values()), 6)) > most_increase:
        verb = "rises by" if total == review.hourly_change else "may rise by up to"
        yield f"{gate}: the cost {verb} {dollars(total)}/h"


def _increase_at_most(plan: Plan) -> float | None:
    """Returns the most that the hourly cost can rise, or None. An unknown price never counts as zero."""
    if (exact := hourly_change(plan)) is not None:
        return exact
    return 0.0 if _launches_nothing(plan) else plan.cost_after.per_hour


def _launches_nothing(plan: Plan) -> bool:
    return plan.action in ("update", "delete") and not plan.launches and not plan.may_resize
