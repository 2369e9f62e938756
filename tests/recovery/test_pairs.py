"""Pauses one writer before and after each call that changes something, and runs another to its end.

By default it tries a seeded sample, in which every writer is once the first and once the second.
`make soak` sets SWEEP=all, and SWEEP="aws grow, destroy: before RunInstances" picks points.
With SWEEP_LOG=FILE, it notes each point that passes, and skips those that are noted.

Pauses that are the same state are tried once: see `pauses_in`. Renewals of the lock that go by the clock are
not among the calls. At every pause, jobs start on all free nodes once the second writer has ended. Jobs that
start before it mostly make it refuse, so each pause gets those with one second writer in turn.
"""

import os
import random
import sys
import traceback
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from fleet_provider.errors import FleetError
from fleet_sandbox import Sandbox
from tests.recovery.pairs import WORLD, Point, Scene, Site
from tests.recovery.pausing import Computer, rare_collections
from tests.recovery.writers import WRITERS

SWEEP = os.environ.get("SWEEP")
CLOUDS = ("aws", "gcp")
# AWS goes on listing machines that have ended, which slows every call.
_POINTS_PER_SITE = 8


def pairs():
    if not SWEEP:
        seconds = random.Random(0).sample(WRITERS, len(WRITERS))
        return [(CLOUDS[at % 2], *pair) for at, pair in enumerate(zip(WRITERS, seconds, strict=True))]
    return [(cloud, first, second) for cloud in CLOUDS for first in WRITERS for second in WRITERS]


def chosen(pauses, title, second):
    points = [Point(pause) for pause in pauses]
    points += [Point(pause, early_jobs=True) for pause in pauses[WRITERS.index(second) :: len(WRITERS)]]
    if not SWEEP:
        points = [random.Random(title).choice([point for point in points if point.pause.action])]
    lines = {f"{title}: {point}\n": point for point in points}
    return {line: point for line, point in lines.items() if SWEEP in (None, "", "all") or SWEEP in line}


class Stage:
    """What one test process keeps from pair to pair."""

    def __init__(self):
        self.pauses = {}
        self._computer = Computer()

    def close(self):
        self._computer.close()

    @contextmanager
    def site(self, *pair):
        if self._computer.is_busy:
            self._computer.close()
            self._computer = Computer()
        with Sandbox(WORLD) as sandbox, pytest.MonkeyPatch.context() as monkeypatch:
            for name, value in sandbox.environment().items():
                monkeypatch.setenv(name, value)
            with closing(Site(sandbox, *pair, self._computer)) as site:
                yield site


@pytest.fixture(scope="module")
def stage():
    with closing(Stage()) as opened, rare_collections():
        yield opened


@pytest.mark.timeout(3600 if SWEEP else 300)
@pytest.mark.parametrize(("backend", "first", "second"), pairs())
def test_two_writers_end_no_job_and_leak_nothing(stage, tmp_path, backend, first, second):
    log, failed = Path(os.environ.get("SWEEP_LOG") or tmp_path / "passed"), []
    passed, title = log.read_text() if log.exists() else "", f"{backend} {first}, {second}"
    if f"{title}: all points\n" in passed:
        return
    with ExitStack() as stack:
        site = stack.enter_context(stage.site(backend, first, second))
        if (key := (backend, first, Scene.of(first, second))) not in stage.pauses:
            stage.pauses[key] = site.rehearse()
        points = chosen(stage.pauses[key], title, second)
        for at, line in enumerate([line for line in points if line not in passed], start=1):
            try:
                site.play(points[line])
            except (AssertionError, FleetError):
                print(f"FAILED {line}", end="")
                traceback.print_exc(limit=-1, file=sys.stdout)
                failed.append(line)
            else:
                note(log, line)
            if line in failed or at % _POINTS_PER_SITE == 0:
                stack.close()
                site = stack.enter_context(stage.site(backend, first, second))
    assert not failed
    if SWEEP == "all":
        note(log, f"{title}: all points\n")


def note(log, line):
    with log.open("a") as file:
        file.write(line)
