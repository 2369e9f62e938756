"""Pulumi's six calls in terms of the lifecycle, for any way of being a provider.

The engine spreads one change over several calls and tells each only a part, so this remembers, for the
length of one `pulumi` command, what the earlier ones knew.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, Protocol

from fleet_provider.engine import plan_wire
from fleet_provider.engine.policy import Policy
from fleet_provider.engine.request import ResourceInputs, urn_of
from fleet_provider.engine.stack_state import StackState
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.stack_plans import StackPlans
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.lifecycle.store.record_codec import load_record
from fleet_provider.model.desired import DesiredFleet, wants_cloud
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted
from fleet_provider.planning import retention
from fleet_provider.planning.changes import carry_over, changes
from fleet_provider.planning.drift import drift
from fleet_provider.planning.policy.diff import policy_lines, with_policy
from fleet_provider.planning.preview import offline
from fleet_provider.planning.preview.plan import Plan
from fleet_provider.planning.preview.text import plan_lines, unchecked_lines
from fleet_provider.planning.redaction import hidden
from fleet_provider.spec import Change, CloudSpec, Comparison, Spec

_NO_CHANGE = Comparison("none", (), ())
_DRIFT = "the fleet has drifted"
_MOVED = "the fleet moves from the plugin to the dynamic resource"
_FORCED = "Pulumi replaces it, for `--replace`, a resource option, or a resource that it depends on"
_IGNORED = "`ignore_changes` does not hold in a replace, so the new fleet gets the program's values"


class Log(Reporter, Protocol):
    def info(self, text: str) -> None: ...


@dataclass
class _Declared:
    """A fleet of the program, from its first check on."""

    request: ResourceInputs
    preview: bool | None
    """None until the engine says."""
    desired: DesiredFleet[Spec] | None = None
    """None while an input is unknown."""
    record: FleetRecord[Spec] | None = None
    """Its fleet in the state, once a call has shown which that is."""
    replace_planned: Mapping[str, Any] | None = None
    """The fields for which a replace of `record` was planned."""
    held: Plan | None = None
    """Waits for `disclose`."""
    is_created: bool = False

    def is_to_replace(self, record: FleetRecord[Spec]) -> bool:
        """False where the resource has another fleet by now, and `record` is only left to delete."""
        return not self.is_created and (self.record is None or self.record.id == record.id)


@dataclass
class Adapter:
    open_log: Callable[[str], Log]
    """Takes a URN."""
    resource_type: str
    snapshot: StackState | None = None
    _declared: dict[str, _Declared] = field(default_factory=dict)
    """By URN."""
    _deleted: set[str] = field(default_factory=set)
    _drifted: set[str] = field(default_factory=set)
    _stack: StackPlans = field(default_factory=StackPlans)
    _logs: dict[str, Log] = field(default_factory=dict)

    async def check(self, request: ResourceInputs, *, has_state: bool, preview: bool | None) -> None:
        """Raises SpecError or FleetError. A check without state comes before every create and replace.

        Where `preview` is None, the plan waits for `disclose`.
        """
        is_second = request.urn in self._declared
        declared = self._declared.setdefault(request.urn, _Declared(request, preview))
        declared.request, declared.desired = request, None
        declared.preview = True if preview is None and plan_wire.is_asked_for() else preview
        if request.is_known:
            declared.desired = self._desired(request, declared.record, provisional=has_state)
        else:
            request.validate()
            self._policy.check_known(request)
        # A replace drops `ignore_changes`, so its second check may bring other inputs than its diff saw.
        if has_state or declared.replace_planned == request.fields:
            return
        if not (is_second and await self._find_record(declared)):
            plan = await self._plan_create(declared)
            # What stands in the way may be the fleet that `--replace` replaces, under a former owner's name.
            if not ((plan.problems or request.says_retain) and await self._find_record(declared)):
                self._present(declared, plan)
                return
        assert declared.record
        await self._present_replace(declared, declared.record)

    async def diff(
        self, record: FleetRecord[Spec], request: ResourceInputs, *, moved: bool = False
    ) -> Comparison:
        """`moved` says that another provider saved the outputs, and that ours must take their place."""
        is_drift = request.is_known and record.id in self._drifted
        if (declared := self._declared.get(request.urn)) is None:
            # A refresh, or a resource upstream that is being replaced. Its new values may well be the same,
            # and answering "replace" would delete the fleet before anyone knows.
            return _because("update", _DRIFT) if is_drift else _NO_CHANGE
        declared.record = record
        if request.is_known:
            desired = declared.desired = self._desired(request, record)
            attempts, deleted = Pending.of(record).attempts(), self._is_deleted(record)
            comparison = changes(
                record, desired, datetime.now(UTC), interrupted=attempts is not None, deleted=deleted
            )
            comparison = with_policy(comparison, record.desired, desired)
            if comparison.action == "replace":
                self._policy.check_replace(request, record.desired, desired)
        else:
            comparison = offline.compare_unknown(record, request.fields)
        if comparison.action == "replace":
            await self._present_replace(declared, record, comparison)
        elif comparison.action == "update":
            self._present(declared, await self._plan_change(declared, record, comparison))
        elif is_drift or moved:
            # `--expect-no-changes` does not count what a refresh found, so a drift check needs this.
            comparison = _because("update", _DRIFT if is_drift else _MOVED)
            self._present(declared, offline.of_keeping(record, comparison.reasons))
        return comparison

    def disclose(self, urn: str, *, preview: bool) -> None:
        """For a caller that learns only after check and diff whether this is a preview."""
        if declared := self._declared.get(urn):
            held, declared.held, declared.preview = declared.held, None, preview
            if held:
                self._present(declared, held)

    def desired(self, request: ResourceInputs, record: FleetRecord[Spec] | None = None) -> DesiredFleet[Spec]:
        """Under policy, and with what carries over from `record`, or else from the fleet that it replaces."""
        declared = self._declared.get(request.urn)
        return self._desired(request, record or (declared.record if declared else None))

    def successor(self, record: FleetRecord[Spec]) -> DesiredFleet[Spec] | None:
        """What the program says now of this fleet, if it has been checked in this process."""
        declared = self._declared_for(record)
        return declared.desired if declared else None

    async def is_retained(self, request: ResourceInputs) -> bool:
        """The engine goes by the option in the state. Where that cannot be read, the program's is a guess."""
        saved = await self.snapshot.is_retained(request) if self.snapshot else None
        return request.says_retain if saved is None else saved

    async def create(self, request: ResourceInputs) -> FleetRecord[Spec]:
        from fleet_provider.lifecycle import fleet

        declared = self._declared.setdefault(request.urn, _Declared(request, False))
        declared.is_created, old = True, declared.record
        # The create ends all that is left of its `former`, and the engine skips the delete for some options.
        former = old if old and self._is_deleted(old) else None
        return await fleet.create(self.desired(request), self.log(request.urn), former)

    async def read(self, record: FleetRecord[Spec]) -> FleetRecord[Spec] | None:
        from fleet_provider.lifecycle import fleet

        log = self._log_of(record)
        after = await fleet.read(record, log)
        if after is None:
            log.warn(f"Nothing of {record.name} is left, so it leaves the state.")
        elif found := list(drift(record, after)):
            self._drifted.add(record.id)
            log.warn(hidden(bulleted("Drift:", found, most=20), record.desired.secrets))
        return after

    async def update(self, record: FleetRecord[Spec], request: ResourceInputs) -> FleetRecord[Spec]:
        from fleet_provider.lifecycle import fleet

        return await fleet.update(record, self.desired(request, record), self.log(request.urn))

    async def delete(self, record: FleetRecord[Spec], urn: str | None = None) -> None:
        """By whatever calls the engine came to a replace, it is planned before anything is deleted."""
        from fleet_provider.lifecycle import fleet

        declared = self._declared_for(record, urn or await self._urn_in_state(record))
        log = self._log_of(record)
        if declared and declared.is_to_replace(record):
            log = self.log(declared.request.urn)
            self.disclose(declared.request.urn, preview=False)
            if declared.replace_planned != declared.request.fields:
                await self._present_replace(declared, record, is_deleting=True)
        await fleet.delete(record, log, declared.desired if declared else None)
        self._deleted.add(record.id)

    def log(self, urn: str) -> Log:
        if urn not in self._logs:
            self._logs[urn] = self.open_log(urn)
        return self._logs[urn]

    def _log_of(self, record: FleetRecord[Spec]) -> Log:
        return self.log(urn_of(record.desired.owner, self.resource_type))

    @cached_property
    def _policy(self) -> Policy:
        """Read only for what the program declares, so that no policy can block a refresh or a destroy."""
        return Policy.find()

    def _desired(
        self, request: ResourceInputs, record: FleetRecord[Spec] | None, *, provisional: bool = False
    ) -> DesiredFleet[Spec]:
        desired = self._policy.governed(request, record.desired if record else None, provisional=provisional)
        return carry_over(record, desired) if record else desired

    def _is_deleted(self, record: FleetRecord[Spec]) -> bool:
        attempts = Pending.of(record).attempts()
        return record.id in self._deleted or (attempts is not None and attempts.deleted)

    def _declared_for(self, record: FleetRecord[Spec], urn: str | None = None) -> _Declared | None:
        """The saved owner comes last, as it is out of date after a rename."""
        checked = list(self._declared.values())
        found = [declared for declared in checked if declared.record and declared.record.id == record.id]
        found += [declared for declared in checked if declared.request.urn == urn]
        found += [declared for declared in checked if declared.request.owner == record.desired.owner]
        return next(iter(found), None)

    async def _urn_in_state(self, record: FleetRecord[Spec]) -> str | None:
        """A dynamic provider's delete is not told it, and `up --replace` calls no diff that would tell."""
        checked = list(self._declared.values())
        if self.snapshot is None or any(other.record and other.record.id == record.id for other in checked):
            return None
        for declared in checked:
            is_waiting = not (declared.record or declared.is_created)
            if is_waiting and await self.snapshot.resource_id(declared.request) == record.id:
                return declared.request.urn
        return None

    async def _find_record(self, declared: _Declared) -> bool:
        if self.snapshot and not declared.record and (text := await self.snapshot.record(declared.request)):
            declared.record = load_record(text)
        return declared.record is not None

    async def _plan_create(self, declared: _Declared) -> Plan:
        request, desired = declared.request, declared.desired
        if desired is None:
            plan = offline.of_unknown_create(request.name, request.fields)
            return replace(plan, policy=self._policy.check_known(request))
        from fleet_provider.lifecycle import fleet

        return replace(
            await fleet.plan_create(desired, self._stack), policy=tuple(policy_lines(desired, None))
        )

    async def _plan_change(
        self, declared: _Declared, record: FleetRecord[Spec], comparison: Comparison
    ) -> Plan:
        request, desired = declared.request, declared.desired
        if desired is None:
            plan = offline.of_unknown_change(record, request.fields, comparison)
            return replace(plan, policy=self._policy.check_known(request))
        from fleet_provider.lifecycle import fleet

        kept, old = record if comparison.action == "update" else None, record.spec
        if kept and wants_cloud(desired) and isinstance(old, CloudSpec):
            self._policy.check_growth(record, old, desired)
        plan = await fleet.plan_change(record, desired, comparison, self._stack)
        return replace(plan, policy=tuple(policy_lines(desired, kept)))

    async def _present_replace(
        self,
        declared: _Declared,
        record: FleetRecord[Spec],
        comparison: Comparison | None = None,
        *,
        is_deleting: bool = False,
    ) -> None:
        """Without a comparison, the replace is the engine's own decision."""
        request, declared.record = declared.request, record
        if comparison is None:
            comparison = _because("replace", _IGNORED if declared.replace_planned else _FORCED)
            declared.desired = self._desired(request, record) if request.is_known else None
        if is_deleting or self._is_deleted(record) or not await self.is_retained(request):
            plan = await self._plan_change(declared, record, comparison)
        elif declared.desired and (problems := tuple(retention.conflicts(record, declared.desired))):
            plan = Plan(declared.desired.name, "replace", comparison.reasons, problems=problems)
        else:
            plan = retention.beside_retained(await self._plan_create(declared), record, comparison.reasons)
        self._present(declared, plan)
        declared.replace_planned = request.fields

    def _present(self, declared: _Declared, plan: Plan) -> None:
        """`up` previews first, so its own run of the checks shows only what is wrong."""
        request, record, desired, preview = (
            declared.request,
            declared.record,
            declared.desired,
            declared.preview,
        )
        plan = hidden(plan, (*request.secrets, *(record.desired.secrets if record else ())))
        log = self.log(request.urn)
        if preview is False or (desired is not None and desired.spec.preflight == "strict"):
            plan = replace(plan, problems=plan.problems + plan.unchecked, unchecked=())
        if preview is None and not plan.problems:
            declared.held = plan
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


def _because(action: Literal["update", "replace"], reason: str) -> Comparison:
    return Comparison(action, (reason,), (Change("", "", action, reason, False),))
