"""Remembers what the engine's earlier calls said about each resource of one kind.

The engine spreads one change over several calls, and tells each of them only a part. The memory lasts for
one `pulumi` command.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from fleet_provider.engine.log import Log
from fleet_provider.engine.request import ResourceInputs, urn_of
from fleet_provider.engine.saved import CODECS, State
from fleet_provider.engine.stack_state import StackState
from fleet_provider.model.identity import Owner

Desired = TypeVar("Desired")


@dataclass
class Declared(Generic[State, Desired]):
    """A resource that the program declares, from its first check on."""

    request: ResourceInputs
    preview: bool | None
    """None until the engine says."""
    desired: Desired | None = None
    """None while unknown inputs hide it."""
    saved: State | None = None
    """What the state holds for this resource, once a call has shown it."""
    replace_planned: Mapping[str, Any] | None = None
    """The fields for which a replace of `saved` was planned."""
    is_created: bool = False

    @property
    def has_replace_plan(self) -> bool:
        """Whether these inputs have a replace plan. A replace drops `ignore_changes`, so they can differ."""
        return self.replace_planned == self.request.fields


@dataclass
class Memory(Generic[State, Desired]):
    token: str
    open_log: Callable[[str], Log]
    """Takes a URN."""
    stack_state: StackState | None
    declared: dict[str, Declared[State, Desired]] = field(default_factory=dict)
    """By URN. A diff for a URN that is not here comes from a refresh, or from the replace of a dependency."""
    _logs: dict[str, Log] = field(default_factory=dict)

    def note_check(self, request: ResourceInputs, preview: bool | None) -> Declared[State, Desired]:
        declared = self.declared.setdefault(request.urn, Declared(request, preview))
        declared.request, declared.preview, declared.desired = request, preview, None
        return declared

    def checked(self) -> list[Declared[State, Desired]]:
        """Returns a copy, because the dynamic provider's other threads may add to them."""
        return list(self.declared.values())

    def by_owner(self, owner: Owner) -> Declared[State, Desired] | None:
        return next((declared for declared in self.checked() if declared.request.owner == owner), None)

    async def find_saved(self, declared: Declared[State, Desired]) -> State | None:
        """Returns `saved`. It comes from the stack's state if no diff showed it, as under `up --replace`."""
        state = self.stack_state
        if state and not declared.saved and (text := await state.record(declared.request)):
            declared.saved = CODECS[self.token].load({"record": text})
        return declared.saved

    async def is_retained(self, request: ResourceInputs) -> bool:
        """Returns `retain_on_delete` from the state, as the engine does, or else from the program."""
        saved = await self.stack_state.is_retained(request) if self.stack_state else None
        return request.says_retain if saved is None else saved

    def log(self, urn: str) -> Log:
        if urn not in self._logs:
            self._logs[urn] = self.open_log(urn)
        return self._logs[urn]

    def log_of(self, owner: Owner) -> Log:
        return self.log(urn_of(owner, self.token))
