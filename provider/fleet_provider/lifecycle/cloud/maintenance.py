"""Asks the clouds which of a fleet's machines have maintenance coming."""

from collections.abc import Mapping

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.read import open_tracker
from fleet_provider.lifecycle.concurrency import each, in_thread
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.signals import Unread
from fleet_provider.spec import Backend, CloudSpec


async def scheduled_maintenance(record: FleetRecord[CloudSpec]) -> dict[int, str | Unread]:
    """Returns the cloud's notice for each running node, by number. It is "" if the cloud has none."""
    running = {node.num: node.instance_id or "" for node in record.nodes if node.is_running}
    if not running:
        return {}
    try:
        tracker = await open_tracker(record, record.desired, patient=False)
    except FleetError as error:
        return dict.fromkeys(running, Unread(str(error)))
    machines = {num: tracker.machines[name] for num, name in running.items() if name in tracker.machines}

    async def ask(backend: Backend) -> Mapping[str, str]:
        own = [machine for machine in machines.values() if machine.backend == backend]
        return await in_thread(tracker.clouds[backend].maintenance, own)

    notices, failures = await each({machine.backend for machine in machines.values()}, ask)
    found: dict[int, str | Unread] = dict.fromkeys(running, Unread("the cloud does not list it at present"))
    for num, machine in machines.items():
        failure = failures.get(machine.backend)
        found[num] = Unread(str(failure)) if failure else notices[machine.backend].get(machine.id, "")
    return found
