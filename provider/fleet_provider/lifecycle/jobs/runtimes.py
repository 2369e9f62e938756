"""Asks nodes whether the login can run a container there."""

from collections.abc import Collection

from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.jobs.connection import open_connection
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import Spec


async def without_runtime(
    record: FleetRecord[Spec], nums: Collection[int], image: str
) -> dict[tuple[str, int], str]:
    """Returns those of the nodes that cannot run the image, as `Demand.unable` has them."""
    names = {node.num: record.name_of(node) for node in record.nodes if node.num in nums}
    async with open_connection(record) as connection:
        jobs, logins = connection.jobs, connection.logins
        asked = [num for num, name in names.items() if name in logins]
        problems, _ = await each(asked, lambda num: jobs.runtime_problem(logins[names[num]], image))
    return {
        (record.id, num): f"without a container runtime that this login can use ({problem})"
        for num, problem in problems.items()
        if problem
    }
