"""Freezes a writer at an exact call, and lets it go on later."""

import gc
import os
import signal
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tests.recovery.interrupts import CHILDREN

PATIENCE = 180


@dataclass(frozen=True)
class Pause:
    """At the call that follows `skip` others of its action. Without an action, after the writer's end."""

    moment: str = "after"
    action: str = ""
    skip: int = 0

    def __str__(self):
        return f"{self.moment} {self.action} #{self.skip}" if self.action else "after its end"


def pauses_in(calls):
    """Before and after each call that changes something.

    "After" is left out where the next thing that the writer does is another such call, or its end: it learns
    nothing in between and nothing changes, so the two pauses are one state. A poll of its own Compute Engine
    operation does not count, since in the sweep's world an operation is done before any later call acts.
    """
    calls = [call for call in calls if "Operations." not in call.action]
    pauses, actions = [], []
    for call, following in zip(calls, [*calls[1:], None], strict=False):
        if _changes(call):
            skip = actions.count(_action(call))
            actions.append(_action(call))
            pauses.append(Pause("before", _action(call), skip))
            # A program on a node announces itself before it acts, and says nothing afterwards.
            if following and not _changes(following) and call.service != "node":
                pauses.append(Pause("after", _action(call), skip))
    return [*pauses, Pause()]


def _changes(call):
    return call.mutating and not call.parameters.get("DryRun")


def _action(call):
    return "ssh" if call.service == "ssh" else call.action


@contextmanager
def paused(faults, pause, run, freeze):
    """Runs `run` up to the pause, and to its end after the block. Yields whether it got to the pause.

    The sandbox holds the call, and `freeze(True)` holds all else that the writer does.
    """
    matching, running, failures = [], set(), []
    changed, resumed, state = threading.Condition(), threading.Event(), set()

    def hold(call, moment):
        with changed:
            if _changes(call) and not state:
                running.add(id(call))
            if moment == "after":
                running.discard(id(call))
            if moment == "before" and _changes(call) and _action(call) == pause.action:
                matching.append(id(call))
            is_due = moment == pause.moment and not state and matching[pause.skip :][:1] == [id(call)]
            if is_due:
                freeze(True)
                running.discard(id(call))
                state.add("paused")
            changed.notify_all()
        if is_due:
            resumed.wait()

    def work():
        try:
            run()
        except BaseException as error:
            failures.append(error)
        with changed:
            state.add("ended")
            changed.notify_all()

    thread = threading.Thread(target=work, daemon=True)
    with faults.watch(hold):
        thread.start()
        try:
            with changed:
                # Its other calls that were on their way still act.
                assert changed.wait_for(lambda: state and not running, PATIENCE), "the first writer hangs"
            yield "paused" in state or not pause.action
        finally:
            freeze(False)
            resumed.set()
            thread.join(PATIENCE)
    assert not thread.is_alive(), "the first writer hangs after its pause"
    if failures:
        raise failures[0]


class Computer:
    """A process that runs one writer after another, which costs far less than a process for each."""

    def __init__(self):
        self._pipe, theirs = CHILDREN.Pipe()
        self._process = CHILDREN.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()
        self.is_busy = False

    def run(self, writer):
        self.is_busy = True
        self._pipe.send((dict(os.environ), writer))
        try:
            vars(writer).update(vars(self._pipe.recv()))
        except EOFError:
            self._process.join()
            raise AssertionError(f"the first writer's process ended with {self._process.exitcode}") from None
        self.is_busy = False

    def freeze(self, frozen):
        with suppress(ProcessLookupError):
            os.kill(self._process.pid, signal.SIGSTOP if frozen else signal.SIGCONT)

    def close(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()


@contextmanager
def rare_collections():
    """Otherwise a quarter of the time goes to the garbage collector's walks through the SDKs' models."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _serve(pipe):
    # The kernel hangs up on a stopped process when its group loses its parent, as under `&`.
    os.setsid()
    with suppress(EOFError), rare_collections():
        while True:
            environment, writer = pipe.recv()
            os.environ.clear()
            os.environ.update(environment)
            pipe.send(writer.run())
