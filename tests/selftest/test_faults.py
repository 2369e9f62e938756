"""A fault or an interruption at each step: the selftest names the step, fails, and leaves nothing.

By default it tries a seeded sample. `make soak` sets SWEEP=all.
"""

import asyncio
import os
import random
import threading

import pytest

from fleet_provider.actions.selftest.cleanup import Leftovers, clean_up
from fleet_provider.actions.selftest.run import Outcome
from fleet_provider.actions.selftest.trial import Trial
from fleet_provider.cli.views.selftest import closing_lines, verdict
from fleet_provider.lifecycle.reporter import Silent
from tests.selftest.driver import LAUNCHES, planned, run
from tests.support.cloud_driver import new_driver
from tests.support.writers import ENDS

FIRST_CHANGE = ()
# The calls after which a step is furthest from both its start and its end. None if it changes nothing.
STEPS = {
    "create": LAUNCHES,
    "login": None,
    "job": FIRST_CHANGE,
    "refresh": None,
    "grow": LAUNCHES,
    "stop": ("StopInstances", "instances.stop"),
    "start": ("StartInstances", "instances.start"),
    "lock": FIRST_CHANGE,
    "lock-ids": FIRST_CHANGE,
    "list-lag": FIRST_CHANGE,
    "placement-group": FIRST_CHANGE,
    "shrink": ENDS,
    "machine-parts": None,
    "destroy": ENDS,
    **{f"{role}-create": LAUNCHES for role in ("reservation", "gpu", "spot")},
    **{f"{role}-job": FIRST_CHANGE for role in ("reservation", "gpu")},
    **{f"{role}-destroy": ENDS for role in ("reservation", "gpu", "spot")},
    "reservation-id": None,
    "spot-numbers": None,
}
BLOWS = [
    *((step, "denied" if middle is None else "denied-midway") for step, middle in STEPS.items()),
    *((step, "denied") for step in ("create", "destroy")),
    *((step, "interrupted") for step in STEPS if "-" not in step),
]
POINTS = [(backend, step, blow) for backend in ("aws", "gcp") for step, blow in BLOWS]
SAMPLE = POINTS if os.environ.get("SWEEP") == "all" else random.Random(0).sample(POINTS, 1)


def strike(sandbox, plan, step, blow):
    """Denies every call until the step has ended, or interrupts the run twice."""
    due, lock = [], threading.Lock()

    def deny():
        sandbox.faults.add(effect="deny")

    def at_start(name, interrupt):
        if name == step and blow == "denied":
            deny()
        elif name == step:
            due.append(deny if blow == "denied-midway" else lambda: (interrupt(), interrupt()))

    def watch(call, moment):
        middle = STEPS[step]
        is_middle = middle is None or (call.action in middle if middle else call.mutating)
        with lock:
            if due and is_middle and moment == ("after" if blow == "denied-midway" else "before"):
                due.pop()()

    with sandbox.faults.watch(watch):
        return run(plan, at_start, lambda _: sandbox.faults.clear())


@pytest.mark.parametrize(("backend", "step", "blow"), SAMPLE)
def test_it_names_the_step_fails_and_leaves_only_what_it_did_not_make(sandbox, tmp_path, backend, step, blow):
    new_driver(backend).run()
    neighbour = sorted(sandbox.leftovers())
    role = next((role for role in ("reservation", "gpu", "spot") if step.startswith(role)), "main")
    outcome = strike(sandbox, planned(tmp_path, backend, role), step, blow)
    result = next(result for result in outcome.results if result.status != "passed")
    assert (result.name, result.status) == (step, "interrupted" if blow == "interrupted" else "failed")
    assert not outcome.has_passed
    if blow != "interrupted":
        assert verdict(outcome) == f"The selftest failed at {step}."
    assert outcome.leftovers == ()
    assert sorted(sandbox.leftovers()) == neighbour


def test_a_cleanup_that_fails_never_says_that_nothing_is_left(sandbox, tmp_path):
    plan = planned(tmp_path, "aws", "gpu")
    trial = Trial(plan.fleets[0], Silent())
    asyncio.run(trial.create())
    (machine,) = sandbox.aws.instances()
    for denied, said in (("TerminateInstances", machine.id), ("Describe*", "Could not tell what is left")):
        sandbox.faults.add(effect="deny", action=denied)
        outcome = Outcome((), (asyncio.run(clean_up(trial)),))
        text = "\n".join(closing_lines(outcome, plan))
        assert said in text and "found nothing" not in text
        assert f"orphans --backend aws --delete {trial.desired.name}" in text
        assert verdict(outcome) == "The selftest failed at its cleanup."


def test_the_advice_on_leftovers_names_the_files_project_and_network(sandbox, tmp_path):
    network = "projects/team-b/global/networks/default"
    plan = planned(tmp_path, "gcp", "main", gcp={"project": "team-b", "network": network})
    (text,) = closing_lines(Outcome((), (Leftovers("selftest-1", None, ""),)), plan)
    assert "the GCP project team-b" in text and text.endswith(f"--gcp-network {network}")


def test_a_closed_terminal_and_a_bug_do_not_prevent_the_cleanup(sandbox, tmp_path):
    def at_end(result):
        raise BrokenPipeError if result.name == "spot-create" else ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(planned(tmp_path, "aws", "spot"), at_end=at_end)
    assert sandbox.leftovers() == []
