"""Pulumi's six calls in terms of the lifecycle, for any way of being a provider.

The engine spreads one change over several calls and tells each only a part, so this remembers, for the
length of one `pulumi` command, what the earlier ones knew.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

from fleet_provider.engine.request import Request, urn_of
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.pending import Pending
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning import outline
from fleet_provider.planning.changes import carry_over, changes, changes_with_unknowns
from fleet_provider.planning.drift import drift
from fleet_provider.planning.plan import Plan
from fleet_provider.planning.plan_text import plan_lines
from fleet_provider.planning.record import Record
from fleet_provider.planning.wish import Wish
from fleet_provider.planning.wording import bulleted
from fleet_provider.spec import Change, Comparison, Spec

_NO_CHANGE = Comparison("none", (), ())


class Log(Reporter, Protocol):
    def info(self, text: str) -> None: ...


@dataclass
class Adapter:
    open_log: Callable[[str], Log]
    """Takes a URN."""
    resource_type: str
    _previewing: dict[str, bool] = field(default_factory=dict)
    """By URN, for each resource that has been checked."""
    _successors: dict[str, Wish[Spec]] = field(default_factory=dict)
    """What the program says now, by owner's key, and for a replace by the old fleet's id too."""
    _replaced: dict[str, Record[Spec]] = field(default_factory=dict)
    """By the new owner's key."""
    _drifted: set[str] = field(default_factory=set)
    _logs: dict[str, Log] = field(default_factory=dict)

    async def check(self, request: Request, *, has_state: bool, preview: bool) -> None:
        """Raises SpecError or FleetError. Only a create is planned here: the rest need the old outputs."""
        is_second = request.urn in self._previewing
        self._previewing[request.urn] = preview
        wish = None
        if request.is_known:
            wish = self._successors[request.owner.key] = self._wish(request)
        else:
            request.validate()
        if has_state or is_second:
            return
        if wish:
            from fleet_provider.lifecycle import fleet

            self._present(request, await fleet.plan_create(wish))
        else:
            self._present(request, outline.of_unknowns(request.owner.resource, request.fields, None, None))

    async def diff(self, record: Record[Spec], request: Request) -> Comparison:
        if request.urn not in self._previewing:
            # A refresh, or a resource upstream that is being replaced. Its new values may well be the same,
            # and answering "replace" would delete the fleet before anyone knows.
            is_drift = request.is_known and record.id in self._drifted
            return _updating("the fleet has drifted") if is_drift else _NO_CHANGE
        if not request.is_known:
            comparison = changes_with_unknowns(record, dict(request.fields))
            if comparison.action != "none":
                self._present(request, outline.of_unknowns("", request.fields, record, comparison))
            return comparison
        wish = carry_over(record, self._successors[request.owner.key])
        attempts = Pending.of(record).attempts()
        deleted = attempts is not None and attempts.deleted
        comparison = changes(
            record, wish, datetime.now(UTC), interrupted=attempts is not None, deleted=deleted
        )
        if comparison.action == "none" and record.id in self._drifted:
            # `--expect-no-changes` does not count what a refresh found, so a drift check needs this.
            return _updating("the fleet has drifted")
        if comparison.action != "none":
            from fleet_provider.lifecycle import fleet

            self._present(request, await fleet.plan_change(record, wish, comparison))
        if comparison.action == "replace":
            self._successors[record.id] = wish
            self._replaced[wish.owner.key] = record
        return comparison

    async def create(self, request: Request) -> Record[Spec]:
        from fleet_provider.lifecycle import fleet

        wish, former = self._wish(request), self._replaced.get(request.owner.key)
        return await fleet.create(carry_over(former, wish) if former else wish, self.log(request.urn), former)

    async def read(self, record: Record[Spec]) -> Record[Spec] | None:
        from fleet_provider.lifecycle import fleet

        log = self._log_of(record)
        after = await fleet.read(record, log)
        if after is None:
            log.warn(f"Nothing of {record.wish.name} is left, so it leaves the state.")
        elif found := list(drift(record, after)):
            self._drifted.add(record.id)
            log.warn(bulleted("Drift:", found, most=20))
        return after

    async def update(self, record: Record[Spec], request: Request) -> Record[Spec]:
        from fleet_provider.lifecycle import fleet

        return await fleet.update(record, carry_over(record, self._wish(request)), self.log(request.urn))

    async def delete(self, record: Record[Spec]) -> None:
        from fleet_provider.lifecycle import fleet

        successor = self._successors.get(record.id) or self._successors.get(record.wish.owner.key)
        await fleet.delete(record, self._log_of(record), successor)
        if successor:
            # `up --replace` calls no diff.
            self._replaced[successor.owner.key] = record

    def log(self, urn: str) -> Log:
        if urn not in self._logs:
            self._logs[urn] = self.open_log(urn)
        return self._logs[urn]

    def _log_of(self, record: Record[Spec]) -> Log:
        return self.log(urn_of(record.wish.owner, self.resource_type))

    def _wish(self, request: Request) -> Wish[Spec]:
        return request.wish()

    def _present(self, request: Request, plan: Plan) -> None:
        """`up` previews first, so its own run of the checks shows only what is wrong."""
        log, preview = self.log(request.urn), self._previewing[request.urn]
        if preview:
            log.info("\n".join(plan_lines(plan)))
        for warning in plan.warnings:
            log.warn(warning)
        wish = self._successors.get(request.owner.key)
        must_know = not preview or (wish is not None and wish.spec.preflight == "strict")
        if plan.problems or (plan.unchecked and must_know):
            raise FleetError(bulleted(f"Cannot {plan.action} {plan.fleet}:", plan.problems + plan.unchecked))
        if plan.unchecked:
            log.warn(bulleted("Not checked, so `up` may fail:", plan.unchecked, most=10))


def _updating(reason: str) -> Comparison:
    return Comparison("update", (reason,), (Change("", "", "update", reason, False),))
