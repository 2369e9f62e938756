"""Runs a selftest in this process, and lets a test act at the start and the end of each step."""

import asyncio
import json
from dataclasses import replace

from fleet_provider.actions.selftest.plan import plan_selftest
from fleet_provider.actions.selftest.run import Selftest
from fleet_provider.actions.selftest.settings import Settings
from fleet_provider.actions.selftest.trial import Trial
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.model.desired import StackConfig

RESERVATIONS = {"aws": "cr-0123456789abcdef0", "gcp": "h100-plain"}
TIMEOUTS = {"takeover": 2, "connect": 30, "probe": 60, "ready": 600, "delete": 120, "settle": 0.3}
LAUNCHES = ("RunInstances", "instances.bulkInsert")


def fleet_file(folder, **fields):
    path = folder / "fleet.yml"
    path.write_text(json.dumps({"timeouts": TIMEOUTS, **fields}))
    return path


def planned(folder, backend, *roles, **fields):
    reservation = RESERVATIONS[backend] if "reservation" in roles else None
    settings = Settings.of(backend, fleet_file(folder, **fields), reservation=reservation)
    return asyncio.run(plan_selftest(replace(settings, roles=roles), StackConfig(), Silent()))


def created(folder, backend, role):
    trial = Trial(planned(folder, backend, role).fleets[0], Silent())
    asyncio.run(trial.create())
    return trial


def run(plan, at_start=lambda name, interrupt: None, at_end=lambda result: None):
    """`at_start` gets each step's name, and a function that interrupts the run from any thread."""

    async def main():
        loop = asyncio.get_running_loop()

        class Steps(Silent):
            def status(self, text):
                name, _, doing = text.partition(": ")
                if doing == "starting":
                    at_start(name, lambda: loop.call_soon_threadsafe(test.interrupt))

        test = Selftest(plan, Steps(), at_end)
        return await test.run()

    return asyncio.run(main())


def changes(sandbox):
    return [call.action for call in sandbox.faults.calls if call.mutating]
