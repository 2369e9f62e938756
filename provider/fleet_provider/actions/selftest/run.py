"""Runs a selftest's steps in order, and cleans up however they end."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from fleet_provider.actions.selftest import checks
from fleet_provider.actions.selftest.cleanup import Leftovers, clean_up, explained
from fleet_provider.actions.selftest.plan import SelftestPlan
from fleet_provider.actions.selftest.trial import Trial
from fleet_provider.lifecycle.reporter import Reporter

Kind = Literal["step", "check"]
Status = Literal["passed", "failed", "interrupted", "skipped"]
Work = Callable[[Trial], Coroutine[Any, Any, str]]


@dataclass(frozen=True)
class Result:
    """How one step or check ended. The field names are the keys of `--json`."""

    name: str
    kind: Kind
    """After a failed check the selftest goes on, and after a failed step it cleans up."""
    status: Status
    seconds: float = 0.0
    detail: str = ""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    results: tuple[Result, ...]
    leftovers: tuple[Leftovers, ...] = ()
    is_interrupted: bool = False

    @property
    def failed(self) -> tuple[str, ...]:
        return tuple(result.name for result in self.results if result.status == "failed")

    @property
    def has_passed(self) -> bool:
        return not (self.failed or self.leftovers or self.is_interrupted)


@dataclass(frozen=True)
class _Step:
    name: str
    kind: Kind
    work: Work


def _steps(trial: Trial) -> list[_Step]:
    role = trial.planned.role
    steps = [_Step("create", "step", Trial.create), _Step("host-keys", "check", checks.host_keys)]
    if role == "main":
        steps += [
            _Step("login", "step", Trial.log_in),
            _Step("job", "step", Trial.run_job),
            _Step("refresh", "step", Trial.refresh),
            _Step("grow", "step", Trial.grow),
            _Step("stop", "step", Trial.stop),
            _Step("start", "step", Trial.start),
            _Step("lock", "step", Trial.lock),
            _Step("lock-ids", "check", checks.lock_ids),
            _Step("list-lag", "check", checks.list_lag),
            _Step("placement-group", "check", checks.placement_group),
            _Step("shrink", "step", Trial.shrink),
        ]
        own = trial.cloud.assumptions()
        steps += [_Step(name, "check", partial(checks.of_adapter, own[name])) for name in own]
    elif role == "spot":
        steps.append(_Step("numbers", "check", checks.spot_numbers))
    else:
        steps += [_Step("id", "check", checks.reservation_id)] if role == "reservation" else []
        steps.append(_Step("job", "step", Trial.run_job))
    steps.append(_Step("destroy", "step", Trial.destroy))
    prefix = "" if role == "main" else f"{role}-"
    return [_Step(prefix + step.name, step.kind, step.work) for step in steps]


class _Relay:
    """Passes messages on, and keeps the warnings. A terminal that has gone must not stop a rollback."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.step = ""
        self.warnings: list[str] = []

    def status(self, text: str) -> None:
        with suppress(OSError):
            self._reporter.status(f"{self.step}: {text}")

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        with suppress(OSError):
            self._reporter.warn(text)


class Selftest:
    def __init__(self, plan: SelftestPlan, reporter: Reporter, on_result: Callable[[Result], None]) -> None:
        self._relay, self._on_result = _Relay(reporter), on_result
        self._trials = [Trial(planned, self._relay) for planned in plan.fleets]
        self._running: asyncio.Task[str] | None = None
        self._is_interrupted = False

    def interrupt(self) -> None:
        """Stops the present step. Only the first call does anything, so a rollback is never cut short."""
        if not self._is_interrupted and self._running:
            self._running.cancel()
        self._is_interrupted = True

    async def run(self) -> Outcome:
        results: list[Result] = []
        try:
            await self._run_steps(results)
        finally:
            self._relay.step = "cleaning up"
            found = [await clean_up(trial) for trial in reversed(self._trials) if trial.has_begun]
        return Outcome(tuple(results), tuple(filter(None, found)), self._is_interrupted)

    async def _run_steps(self, results: list[Result]) -> None:
        has_failed = False
        for trial in self._trials:
            for step in _steps(trial):
                if has_failed or self._is_interrupted:
                    results.append(Result(step.name, step.kind, "skipped"))
                    continue
                results.append(result := await self._attempt(step, trial))
                has_failed = result.status == "failed" and step.kind == "step"
                with suppress(OSError):
                    self._on_result(result)

    async def _attempt(self, step: _Step, trial: Trial) -> Result:
        relay, began = self._relay, time.monotonic()
        relay.step, relay.warnings = step.name, []
        relay.status("starting")
        status: Status
        self._running = task = asyncio.create_task(step.work(trial))
        await asyncio.wait([task])
        try:
            status, detail = "passed", task.result()
        except asyncio.CancelledError:
            status, detail = "interrupted", ""
        except checks.NotTried as reason:
            status, detail = "skipped", str(reason)
        except Exception as error:
            status, detail = "interrupted" if self._is_interrupted else "failed", explained(error)
        seconds = round(time.monotonic() - began, 1)
        return Result(step.name, step.kind, status, seconds, detail, tuple(relay.warnings))
