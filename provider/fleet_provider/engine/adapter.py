"""Pulumi's six calls in terms of the lifecycle, for any way of being a provider.

The engine spreads one change over several calls and tells each only a part, so this remembers, for the
length of one `pulumi` command, what the earlier ones knew.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Protocol

from fleet_provider.engine import plan_wire
from fleet_provider.engine.policy import Policy
from fleet_provider.engine.request import Request, urn_of
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.pending import Pending
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.stack_plans import StackPlans
from fleet_provider.planning import outline
from fleet_provider.planning.changes import carry_over, changes
from fleet_provider.planning.drift import drift
from fleet_provider.planning.hiding import hidden
from fleet_provider.planning.plan import Plan
from fleet_provider.planning.plan_text import plan_lines, unchecked_lines
from fleet_provider.planning.policy_changes import policy_lines, with_policy
from fleet_provider.planning.record import Record
from fleet_provider.planning.wish import Wish, wants_cloud
from fleet_provider.planning.wording import bulleted
from fleet_provider.spec import Change, CloudSpec, Comparison, Spec

_NO_CHANGE = Comparison("none", (), ())
_DRIFT = "the fleet has drifted"
_DRIFTED = Comparison("update", (_DRIFT,), (Change("", "", "update", _DRIFT, False),))


class Log(Reporter, Protocol):
    def info(self, text: str) -> None: ...


@dataclass
class Adapter:
    open_log: Callable[[str], Log]
    """Takes a URN."""
    resource_type: str
    _previewing: dict[str, bool | None] = field(default_factory=dict)
    """By URN, for each resource that has been checked. None until the engine says."""
    _held: dict[str, tuple[Request, Plan]] = field(default_factory=dict)
    _successors: dict[str, Wish[Spec]] = field(default_factory=dict)
    """What the program says now, by owner's key, and for a replace by the old fleet's id too."""
    _replaced: dict[str, Record[Spec]] = field(default_factory=dict)
    """By the new owner's key."""
    _drifted: set[str] = field(default_factory=set)
    _stack: StackPlans = field(default_factory=StackPlans)
    _logs: dict[str, Log] = field(default_factory=dict)

    async def check(self, request: Request, *, has_state: bool, preview: bool | None) -> None:
        """Raises SpecError or FleetError. Only a create is planned here: the rest need the old outputs.

        Where `preview` is None, the plan waits for `disclose`.
        """
        is_second = request.urn in self._previewing
        self._previewing[request.urn] = True if preview is None and plan_wire.is_asked_for() else preview
        if not request.is_known:
            request.validate()
            policy = self._policy.check_known(request)
            if not (has_state or is_second):
                self._present(
                    request, replace(outline.of_unknown_create(request.name, request.fields), policy=policy)
                )
            return
        wish = self._successors[request.owner.key] = self._policy.governed(request)
        if not (has_state or is_second):
            from fleet_provider.lifecycle import fleet

            self._present(
                request,
                replace(await fleet.plan_create(wish, self._stack), policy=tuple(policy_lines(wish, None))),
            )

    async def diff(self, record: Record[Spec], request: Request) -> Comparison:
        if request.urn not in self._previewing:
            # A refresh, or a resource upstream that is being replaced. Its new values may well be the same,
            # and answering "replace" would delete the fleet before anyone knows.
            is_drift = request.is_known and record.id in self._drifted
            return _DRIFTED if is_drift else _NO_CHANGE
        if not request.is_known:
            comparison = outline.compare_unknown(record, request.fields)
            if comparison.action != "none":
                plan = outline.of_unknown_change(record, request.fields, comparison)
                self._present(request, replace(plan, policy=self._policy.check_known(request)), record)
            return comparison
        wish = carry_over(record, self._successors[request.owner.key])
        attempts = Pending.of(record).attempts()
        deleted = attempts is not None and attempts.deleted
        comparison = changes(
            record, wish, datetime.now(UTC), interrupted=attempts is not None, deleted=deleted
        )
        comparison = with_policy(comparison, record.wish, wish)
        if comparison.action == "none" and record.id in self._drifted:
            # `--expect-no-changes` does not count what a refresh found, so a drift check needs this.
            self._present(request, outline.of_keeping(record, _DRIFTED.reasons), record)
            return _DRIFTED
        if comparison.action != "none":
            self._present(request, await self._plan_change(record, wish, comparison), record)
        if comparison.action == "replace":
            self._successors[record.id] = wish
            self._replaced[wish.owner.key] = record
        return comparison

    def disclose(self, urn: str, *, preview: bool) -> None:
        """For a caller that learns only after check and diff whether this is a preview."""
        if held := self._held.pop(urn, None):
            self._previewing[urn] = preview
            self._present(*held)

    def wish(self, request: Request, record: Record[Spec] | None = None) -> Wish[Spec]:
        """Under policy, and with what carries over from `record`, or else from the fleet that it replaces."""
        wish, record = self._policy.governed(request), record or self._replaced.get(request.owner.key)
        return carry_over(record, wish) if record else wish

    def successor(self, record: Record[Spec]) -> Wish[Spec] | None:
        """What the program says now of this fleet, if it has been checked in this process."""
        return self._successors.get(record.id) or self._successors.get(record.wish.owner.key)

    async def create(self, request: Request) -> Record[Spec]:
        from fleet_provider.lifecycle import fleet

        former = self._replaced.get(request.owner.key)
        return await fleet.create(self.wish(request), self.log(request.urn), former)

    async def read(self, record: Record[Spec]) -> Record[Spec] | None:
        from fleet_provider.lifecycle import fleet

        log = self._log_of(record)
        after = await fleet.read(record, log)
        if after is None:
            log.warn(f"Nothing of {record.wish.name} is left, so it leaves the state.")
        elif found := list(drift(record, after)):
            self._drifted.add(record.id)
            log.warn(hidden(bulleted("Drift:", found, most=20), record.wish.secrets))
        return after

    async def update(self, record: Record[Spec], request: Request) -> Record[Spec]:
        from fleet_provider.lifecycle import fleet

        return await fleet.update(record, self.wish(request, record), self.log(request.urn))

    async def delete(self, record: Record[Spec]) -> None:
        from fleet_provider.lifecycle import fleet

        successor = self.successor(record)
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

    @cached_property
    def _policy(self) -> Policy:
        """Read only for what the program declares, so that no policy can block a refresh or a destroy."""
        return Policy.find()

    async def _plan_change(self, record: Record[Spec], wish: Wish[Spec], comparison: Comparison) -> Plan:
        from fleet_provider.lifecycle import fleet

        kept, old = record if comparison.action == "update" else None, record.wish.spec
        if kept and wants_cloud(wish) and isinstance(old, CloudSpec):
            self._policy.check_growth(record, old, wish)
        plan = await fleet.plan_change(record, wish, comparison, self._stack)
        return replace(plan, policy=tuple(policy_lines(wish, kept)))

    def _present(self, request: Request, plan: Plan, record: Record[Spec] | None = None) -> None:
        """`up` previews first, so its own run of the checks shows only what is wrong."""
        plan = hidden(plan, (*request.secrets, *(record.wish.secrets if record else ())))
        log, preview = self.log(request.urn), self._previewing[request.urn]
        wish = self._successors.get(request.owner.key)
        if preview is False or (wish is not None and wish.spec.preflight == "strict"):
            plan = replace(plan, problems=plan.problems + plan.unchecked, unchecked=())
        if preview is None and not plan.problems:
            self._held[request.urn] = (request, plan)
        elif preview and plan_wire.is_asked_for():
            log.info(plan_wire.encode(plan))
        else:
            if preview is not False:
                log.info("\n".join(plan_lines(plan)))
            for warning in plan.warnings:
                log.warn(warning)
            if plan.unchecked:
                log.warn(bulleted("Not checked, so `up` may fail:", unchecked_lines(plan), most=10))
        if plan.problems:
            raise FleetError(bulleted(f"Cannot {plan.action} {plan.fleet}:", plan.problems))
