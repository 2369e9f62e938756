"""The real `pulumi` command, killed and interrupted."""

import os
import signal
import threading
import time
from contextlib import contextmanager

from tests.recovery.grounds import HASTY, ground_of, launches
from tests.support.processes import kill_engine


@contextmanager
def held_at(stack, sandbox, is_due, *arguments):
    """Starts a command, and holds the reply to the first call that is due until the block ends."""
    reached, resume = threading.Event(), threading.Event()

    def hold(call, moment):
        if moment == "after" and is_due(call) and not reached.is_set():
            reached.set()
            resume.wait(200)

    with sandbox.faults.watch(hold):
        process = stack.start(*arguments, "--yes", "--skip-preview", start_new_session=True)
        try:
            while not reached.wait(0.2):
                assert process.poll() is None, process.communicate()[0]
            yield process
        finally:
            resume.set()


def test_after_kills_of_create_replace_and_destroy_the_next_up_gives_the_declared_fleet(stack, aws):
    sandbox = aws.sandbox
    fields = aws.fields("train", 1, timeouts=HASTY, login={"identity_file": str(sandbox.identity_file)})

    def kill_then_up(action, command):
        with held_at(stack, sandbox, lambda call: call.action == action, command) as process:
            # The provider is waiting for the reply that we hold back, so only this can end it.
            kill_engine(process, "pulumi.dynamic")
            stack.pulumi("cancel", "--yes")
        stack.up()
        saved = stack.fleets()["train"]
        listed = [(one["instance_id"], saved["id"]) for one in saved["outputs"]["instances"]]
        assert [(one.name, one.id) for one in aws.held("train")] == listed
        assert len(listed) == 1 and aws.runs(listed[0][0]) and aws.is_finished("train")

    stack.declare(train=fields)
    kill_then_up("RunInstances", "up")
    assert launches(sandbox) == 1, "the first machine could have been kept"
    stack.declare(train=fields | {"blocks": "auto"})
    kill_then_up("RunInstances", "up")
    kill_then_up("TerminateInstances", "destroy")
    stack.destroy()
    assert sandbox.leftovers() == []


def test_ctrl_c_lets_a_create_finish_and_the_drift_check_then_tells_work_from_damage(stack, sandbox):
    rack = ground_of("ssh", sandbox)
    stack.declare(train=rack.fields("train", 2))
    with held_at(stack, sandbox, lambda call: call.mutating, "up") as process:
        os.killpg(process.pid, signal.SIGINT)
        # Pulumi gives no sign of having seen it. A slow machine only makes this test weaker.
        time.sleep(1)
    output = process.communicate()[0]
    assert "cancel" in output, output
    assert {one.id for one in rack.held("train")} == {stack.fleets()["train"]["id"]}

    rack.guest("gpu1").start_gpu_process()
    stack.preview("--refresh", "--expect-no-changes")
    rack.guest("gpu2").lose_gpu()
    assert "7 of 8 GPUs" in stack.preview("--refresh", "--expect-no-changes", fails=True)
