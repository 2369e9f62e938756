"""Fails, and separately kills, each operation before and after each step that changes something.

Signs of life are not among the steps: their number depends on the clock, and each lies between two that are.
"""

import random
from dataclasses import dataclass

import pytest

from fleet_provider.errors import FleetError
from tests.recovery.grounds import BACKENDS, HASTY, ground_of
from tests.recovery.interrupts import Blow, steps_in, strike
from tests.recovery.sweeping import SWEEP, asked_for, sweep
from tests.support.deployment import Deployment

HOWS = ("kill", "fail")
OPERATIONS = ("create", "update", "replace", "delete", "shrink", "adopt")


@dataclass
class Story:
    before: dict | None
    after: dict
    command: str = "up"
    loses_state: bool = False


def story_of(ground, operation):
    shared = {"updates": "extended", "placement": "cluster", "env": {"STAGE": "old"}}
    changed, rich = {"env": {"STAGE": "new"}}, {}
    if ground.backend != "ssh":
        own_key = {"login": {"identity_file": str(ground.sandbox.identity_file)}}
        changed |= {"tags": {"team": "ml"}, "ports": [8888]}
        # On AWS, machines with several cards need addresses of their own.
        rich = own_key | {"instance_types": [ground.big_type], "setup": 'touch "$HOME/set-up"'}

    def fleet(size, **more):
        return ground.fields("train", size, **shared | more)

    is_ssh = ground.backend == "ssh"
    return {
        "create": Story(None, fleet(2, **rich)),
        "update": Story(fleet(2 if is_ssh else 1), fleet(2, first=2, **changed)),
        "replace": Story(fleet(1), fleet(1, blocks="auto", updates="strict")),
        "delete": Story(fleet(2, **rich), fleet(2, **rich), command="destroy"),
        "shrink": Story(fleet(2, **rich), fleet(1, **rich)),
        "adopt": Story(fleet(2, **rich), fleet(2, adopt=True, **rich), loses_state=True),
    }[operation]


def play(ground, story, blow):
    """Returns the steps that the operation took."""
    sandbox, fleet = ground.sandbox, Deployment()
    if story.before:
        fleet.up(**story.before)
    if story.loses_state:
        fleet.outputs = None
    elders, start = ground.held("train"), len(sandbox.faults.calls)
    arguments = story.after if story.command == "up" else {}
    if blow:
        assert strike(sandbox, blow, fleet, story.command, arguments), "it did not get to that step"
    else:
        getattr(fleet, story.command)(**arguments)
    steps = steps_in(sandbox.faults.calls[start:])
    if blow:
        if blow.how == "fail" and not story.before and not fleet.outputs:
            assert not ground.held("train"), "the create did not roll back"
        recover(ground, story, fleet, blow, elders)
    fleet.destroy()
    return steps


def recover(ground, story, fleet, blow, elders):
    fields, found = story.after | {"timeouts": HASTY}, ground.held("train")
    try:
        fleet.up(**fields)
    except FleetError as error:
        # The one exception: the create had finished, and Pulumi had not saved it.
        if not (blow.how == "kill" and ground.is_finished("train") and "adopt=True" in str(error)):
            raise
        assert ground.held("train") == found
        fields |= {"adopt": True}
        fleet.up(**fields)
        if ground.backend != "ssh" and "login" not in fields:
            # The generated key died with the run.
            assert (
                "cannot log in" in str(fleet.log) and len(ground.held("train")) == len(fleet.instances) == 1
            )
            fleet.up(**fields, force_destroy=True)
            return
    ground.assert_is(fleet, fields)
    assert fleet.preview(**fields) == "none"
    now = {(one.name, one.birth) for one in ground.held("train")}
    if not story.before:
        assert now >= {(one.name, one.birth) for one in found}, "it could have kept those nodes"
    elif story.loses_state or ("tags" in fields):
        assert now >= {(one.name, one.birth) for one in elders}, "a node that was to stay is gone"


class Site:
    """A sandbox in which another stack has a fleet."""

    def __init__(self, sandbox, backend, operation):
        self.ground, self.neighbour = ground_of(backend, sandbox), Deployment(stack="prod")
        self.neighbour.up(**self.ground.fields("neighbour", 1, first=4, env={"STAGE": "prod"}))
        self._story, self._at_first = story_of(self.ground, operation), self._state()

    def play(self, blow):
        steps = play(self.ground, self._story, blow)
        assert self._state() == self._at_first
        return steps

    def _state(self):
        return self.ground.snapshot("neighbour"), self.ground.sandbox.leftovers()


def chosen(steps, backend, operation):
    blows = [Blow(how, moment, step) for step in steps for how in HOWS for moment in ("before", "after")]
    if SWEEP:
        return asked_for(blows)
    how = HOWS[(BACKENDS.index(backend) + OPERATIONS.index(operation)) % 3 == 2]
    return [random.Random(backend + operation).choice([blow for blow in blows if blow.how == how])]


@pytest.mark.timeout(3600 if SWEEP else 300)
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_next_up_ends_with_exactly_the_declared_fleet(start_sandbox, backend, operation):
    site = sweep(
        f"{backend} {operation}",
        lambda: Site(start_sandbox(), backend, operation),
        lambda steps: chosen(steps, backend, operation),
    )
    site.neighbour.destroy()
    assert site.ground.sandbox.leftovers() == []
