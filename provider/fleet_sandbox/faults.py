"""Injected failures and the call log, shared by the clouds and the simulated hosts."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Effect = Literal[
    "error",
    "error-after",
    "lose-reply",
    "delay",
    "throttle",
    "deny",
    "no-capacity",
    "no-quota",
    "lag",
    "page",
    "kill-pending",
]
Moment = Literal["before", "after"]

# A fault is not used up by a call on which its effect could not show.
_SSH_EFFECTS = ("error", "error-after", "lose-reply", "delay", "deny")
_READING_EFFECTS = ("lag", "page")
_MUTATING_EFFECTS = ("no-capacity", "no-quota", "kill-pending")


class DropConnection(Exception):
    """Raised by a service to close the connection without a reply."""


@dataclass(frozen=True)
class Call:
    service: str
    action: str
    mutating: bool
    region: str | None = None
    zone: str | None = None
    host: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)


Watcher = Callable[[Call, Moment], None]


class Fault(BaseModel):
    """Which calls go wrong, and how. `action`, `region`, `zone` and `host` are globs."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    service: Literal["aws", "gcp", "ssh", "*"] = "*"
    action: str = "*"
    mutating: bool | None = None
    effect: Effect = "error"
    code: str | None = None
    message: str | None = None
    seconds: float = Field(default=0, ge=0, allow_inf_nan=False)
    skip: int = Field(default=0, ge=0)
    times: int | None = Field(default=None, ge=1)
    region: str | None = None
    zone: str | None = None
    host: str | None = None

    @model_validator(mode="after")
    def _can_take_effect(self) -> Self:
        if self.service == "ssh" and self.effect not in _SSH_EFFECTS:
            raise ValueError(f"{self.effect} does not apply to ssh; use one of {', '.join(_SSH_EFFECTS)}")
        if self.effect == "delay" and not self.seconds:
            raise ValueError("a delay needs `seconds`")
        return self

    def matches(self, call: Call) -> bool:
        places = ((self.region, call.region), (self.zone, call.zone), (self.host, call.host))
        return (
            self.service in ("*", call.service)
            and fnmatchcase(call.action, self.action)
            and self.mutating in (None, call.mutating)
            and self.effect not in (_READING_EFFECTS if call.mutating else _MUTATING_EFFECTS)
            and (call.service != "ssh" or self.effect in _SSH_EFFECTS)
            and all(glob is None or (at is not None and fnmatchcase(at, glob)) for glob, at in places)
        )


@dataclass
class _Armed:
    fault: Fault
    skipped: int = 0
    fired: int = 0


class Faults:
    """The armed faults and the log of calls. Safe to use from any thread."""

    def __init__(self, faults: Iterable[Fault] = ()) -> None:
        self._lock = threading.Lock()
        self._armed = [_Armed(fault) for fault in faults]
        self._calls: list[Call] = []
        self._watchers: list[Watcher] = []
        self._serving = threading.local()
        self._closed = threading.Event()

    def add(self, fault: Fault | None = None, /, **fields: Any) -> Fault:
        """Arm a fault, given as a value or by its fields."""
        fault = Fault.model_validate({**(fault.model_dump() if fault else {}), **fields})
        with self._lock:
            self._armed.append(_Armed(fault))
        return fault

    def clear(self) -> None:
        """Disarm every fault. The call log stays."""
        with self._lock:
            self._armed.clear()

    def close(self) -> None:
        """Drop the calls that are waiting out a delay, as their threads would keep the process alive."""
        self._closed.set()

    @property
    def armed(self) -> list[Fault]:
        """The faults that can still fire."""
        with self._lock:
            return [armed.fault for armed in self._armed if armed.fired != armed.fault.times]

    @property
    def calls(self) -> list[Call]:
        with self._lock:
            return list(self._calls)

    @contextmanager
    def watch(self, watcher: Watcher) -> Iterator[None]:
        """Inside this block, `watcher` runs before each call acts, and after it but before its reply."""
        with self._lock:
            self._watchers.append(watcher)
        try:
            yield
        finally:
            with self._lock:
                self._watchers.remove(watcher)

    def on_call(self, call: Call) -> Fault | None:
        """Log a call, sleep through its delays, and return the fault that the service must apply.

        Call it once for each request, before acting, and with no lock held.
        """
        with self._lock:
            self._calls.append(call)
            seconds, fault = self._draw(call)
        self._serving.call = call
        self.notify(call, "before")
        if seconds and self._closed.wait(min(seconds, threading.TIMEOUT_MAX)):
            raise DropConnection
        return fault

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Wraps a service's handling of one request, so that watchers hear of its end."""
        self._serving.call = None
        try:
            yield
        finally:
            if self._serving.call is not None:
                self.notify(self._serving.call, "after")

    def notify(self, call: Call, moment: Moment) -> None:
        with self._lock:
            watchers = list(self._watchers)
        for watcher in watchers:
            watcher(call, moment)

    def _draw(self, call: Call) -> tuple[float, Fault | None]:
        """Delays add up; of the other faults, the first that is due fires."""
        seconds, chosen = 0.0, None
        for armed in self._armed:
            fault = armed.fault
            if armed.fired == fault.times or not fault.matches(call):
                continue
            if armed.skipped < fault.skip:
                armed.skipped += 1
            elif fault.effect == "delay":
                armed.fired += 1
                seconds += fault.seconds
            elif chosen is None:
                armed.fired += 1
                chosen = fault
        return seconds, chosen
