"""Several people on one fleet, in this process."""

import asyncio
import copy
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from fleet_provider.lifecycle.cloud.power.control import PowerControl
from tests.support.deployment import Transcript

LAUNCHES = ("RunInstances", "instances.bulkInsert")
ENDS = ("TerminateInstances", "instances.delete")


def copy_of(fleet):
    """Another copy of the state."""
    return copy.deepcopy(fleet)


def power(record, command, num=None, log=None, **options):
    """`reboot` and `remove` take one node, and the others a list."""

    async def main():
        power = await PowerControl.open(record, log or Transcript())
        nodes = power.choose(num)
        chosen = nodes[0] if command.__name__ in ("reboot", "remove") else nodes
        return await command(power, chosen, **options)

    return asyncio.run(main())


@contextmanager
def meanwhile(sandbox, is_due, work, moment="before", until=None):
    """Holds the first call that is due while `work` runs, or only until `until` returns.

    `is_due` is a function of the call, or the names of actions. The block gets the future of the work.
    """
    outcome, first = Future(), threading.Lock()

    def run():
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    def watch(call, at):
        matches = is_due(call) if callable(is_due) else call.action in is_due
        if at == moment and matches and first.acquire(blocking=False):
            running = pool.submit(run)
            (until or running.result)()

    with ThreadPoolExecutor(1) as pool, sandbox.faults.watch(watch):
        yield outcome
    assert outcome.done(), "no call was due"
