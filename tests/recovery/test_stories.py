"""Random stories of two stacks that each declare `train`: edits, faults, drift, work and destroys."""

import os
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from fleet_provider.errors import FleetError
from fleet_provider.model.identity import Owner
from fleet_sandbox import Sandbox
from tests.recovery.grounds import BACKENDS, HASTY, ground_of
from tests.recovery.interrupts import Blow, Step, strike
from tests.support.deployment import Deployment

IS_SOAK = os.environ.get("HYPOTHESIS_PROFILE") == "soak"
STORIES = int(os.environ.get("STORIES", 40 if IS_SOAK else 2))
SEED = int(os.environ.get("STORY_SEED", 1))

stacks = st.sampled_from(["dev", "dev", "prod"])
edits = st.fixed_dictionaries(
    {
        "size": st.sampled_from([2, 1]),
        "shift": st.integers(0, 1),
        "stage": st.sampled_from(["a", "b"]),
        "blocks": st.sampled_from([1, 1, "auto"]),
    }
)


@dataclass
class Side:
    fleet: Deployment
    name: str
    first_host: int
    fields: dict = field(default_factory=dict)
    has_drifted: bool = False
    """In a way that no refresh has seen yet."""
    has_strays: bool = False
    """A create was cut short, so the state does not know of all that exists."""
    busy: set = field(default_factory=set)


class TwoStacks(RuleBasedStateMachine):
    def __init__(self, backend, monkeypatch):
        super().__init__()
        self.sandbox = Sandbox({"rack": {"hosts": [f"gpu{num}" for num in range(1, 7)]}}).__enter__()
        for name, value in self.sandbox.environment().items():
            monkeypatch.setenv(name, value)
        self.ground = ground_of(backend, self.sandbox)
        self.sides = {
            stack: Side(
                Deployment(stack=stack),
                Owner("organization", "tests", stack, "train").default_fleet_name(),
                first,
            )
            for stack, first in (("dev", 1), ("prod", 4))
        }

    @initialize(dev=edits, prod=edits, is_alone=st.booleans(), is_idle=st.booleans())
    def begin(self, dev, prod, is_alone, is_idle):
        """The first story takes the simplest values, and must still have a neighbour and work to spare."""
        self.up("dev", dev)
        (self.edit if is_alone else self.up)("prod", prod)
        if not is_idle:
            self.work("dev", 1)

    @rule(stack=stacks, edit=edits)
    def edit(self, stack, edit):
        side = self.sides[stack]
        more = {"env": {"STAGE": edit["stage"]}, "blocks": edit["blocks"], "timeouts": HASTY}
        if self.ground.backend != "ssh":
            more["login"] = {"identity_file": str(self.sandbox.identity_file)}
        first = side.first_host + edit["shift"]
        # So a change to "auto" replaces the fleet, and a change back is made in place.
        updates = "strict" if edit["blocks"] == "auto" else "extended"
        side.fields = self.ground.fields(None, edit["size"], first, updates=updates, **more)

    @rule(stack=stacks, edit=st.none() | edits)
    def up(self, stack, edit):
        side = self.sides[stack]
        if edit:
            self.edit(stack, edit)
        with self._sparing(side), self._unless_busy(side):
            if side.has_drifted:
                self.refresh(stack, lags=False)
            side.fleet.up(**side.fields)
            self.ground.assert_is(side.fleet, side.fields | {"name": side.name}, busy=True)
            side.has_strays = False

    @rule(
        stack=stacks,
        edit=edits,
        command=st.sampled_from(["up", "up", "destroy"]),
        how=st.sampled_from(["kill", "fail"]),
        moment=st.sampled_from(["after", "before"]),
        skip=st.sampled_from([1, 0, 2, 3, 4, 5]),
    )
    def fault(self, stack, edit, command, how, moment, skip):
        side, blow = self.sides[stack], Blow(how, moment, Step(self.ground.backend, skip))
        self.edit(stack, edit)
        with self._sparing(side):
            strike(self.sandbox, blow, side.fleet, command, side.fields if command == "up" else {})
            side.has_strays |= command == "up"
            saved = side.fleet.outputs and side.fleet.record.id
            ids = {one.id for one in self.ground.held(side.name)}
            if ids and saved not in ids and self.ground.is_finished(side.name):
                assert how == "kill", "only a kill may leave a finished fleet that the state lacks"
                side.fleet.up(**side.fields, adopt=True)

    @rule(stack=stacks, which=st.integers(0, 1))
    def drift(self, stack, which):
        side = self.sides[stack]
        if idle := [one for one in self._saved(side) if one not in side.busy]:
            self.ground.lose(idle[which % len(idle)].name)
            side.has_drifted = True

    @rule(stack=stacks, which=st.integers(0, 1))
    def work(self, stack, which):
        """Starts some, or ends all of it."""
        side = self.sides[stack]
        if side.busy:
            self._end_work(side)
        elif held := self._saved(side):
            side.busy.add(node := held[which % len(held)])
            self.ground.guest(node.name).start_container("trainer", {"pulumi-fleet": side.name})

    @rule(stack=stacks, lags=st.booleans())
    def refresh(self, stack, lags):
        side = self.sides[stack]
        if not side.fleet.outputs:
            return
        alive = {one.name for one in self._saved(side)}
        if lags:
            self.ground.hide_once()
        with self._sparing(side):
            side.fleet.refresh()
        self.sandbox.faults.clear()
        listed = side.fleet.instances if side.fleet.outputs else []
        present = {self.ground.name_of(one) for one in listed if one["status"] != "missing"}
        assert present >= alive, "a node that exists left the state"
        side.has_drifted &= lags

    @rule(stack=stacks)
    def destroy(self, stack):
        side = self.sides[stack]
        if not side.fleet.outputs:
            return
        own = side.fleet.record.id
        with self._sparing(side), self._unless_busy(side):
            side.fleet.destroy()
            left = self.ground.held(side.name)
            assert not [one for one in left if one.id == own or not side.has_strays], "destroy left a node"

    def teardown(self):
        try:
            for stack, side in self.sides.items():
                if side.busy:
                    self.destroy(stack)
                self._end_work(side)
                if side.has_strays:
                    self.up(stack, None)
                self.destroy(stack)
            assert self.sandbox.leftovers() == []
        finally:
            self.sandbox.__exit__()

    def _saved(self, side):
        """The nodes that the state lists, and that run."""
        listed = {self.ground.name_of(one) for one in side.fleet.instances} if side.fleet.outputs else set()
        held = [one for one in self.ground.held(side.name) if one.name in listed]
        return [one for one in held if one.id == side.fleet.record.id and self.ground.runs(one.name)]

    def _end_work(self, side):
        while side.busy:
            with suppress(StopIteration, ValueError):
                self.ground.guest(side.busy.pop().name).end_container("trainer")

    @contextmanager
    def _sparing(self, side):
        other = next(one for one in self.sides.values() if one is not side)
        before = self.ground.snapshot(other.name)
        try:
            yield
        finally:
            assert self.ground.snapshot(other.name) == before, "another stack's fleet changed"
            assert side.busy <= set(self._saved(side)), "a node that was in use is gone"

    @contextmanager
    def _unless_busy(self, side):
        try:
            yield
        except FleetError as error:
            if not (side.busy and "container trainer" in str(error)):
                raise


@pytest.mark.timeout(7200 if IS_SOAK else 300)
@pytest.mark.parametrize("backend", BACKENDS)
def test_no_story_leaks_a_machine_or_loses_work(backend, monkeypatch):
    # Shrinking would replay whole sandboxes hundreds of times.
    limits = settings(max_examples=STORIES, stateful_step_count=14 if IS_SOAK else 6, phases=[Phase.generate])
    machine = seed(SEED + BACKENDS.index(backend))(lambda: TwoStacks(backend, monkeypatch))
    run_state_machine_as_test(machine, settings=limits)
