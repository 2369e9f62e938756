"""Gives each node that answers its files and its daemons, and waits until the controller has it."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each, rounds
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.wording import counted
from fleet_provider.schedulers.slurm.checks import judge_joining
from fleet_provider.schedulers.slurm.connection import SlurmConnection, is_out_of_use
from fleet_provider.schedulers.slurm.decisions import Cluster, with_hardware
from fleet_provider.schedulers.slurm.readiness import Look

# A slurmd that can reach its controller registers within seconds.
_SECONDS_TO_REGISTER = 60


def require_ready(cluster: Cluster, looks: Mapping[int, Look], joining: Collection[int]) -> Checks:
    named = {
        cluster.name_of(each): (each.num, looks[each.num]) for each in cluster.members if each.num in looks
    }
    new = {name: look for name, (num, look) in named.items() if num in joining}
    checks = Checks()
    judge_joining(new, {name: look for name, (_, look) in named.items() if name not in new}, checks)
    checks.require("Slurm cannot run on every node:")
    return checks


async def install(
    connection: SlurmConnection,
    cluster: Cluster,
    looks: Mapping[int, Look],
    joining: Collection[int],
    reporter: Reporter,
) -> tuple[Cluster, dict[int, FleetError]]:
    """Returns the cluster with the hardware of each node that has Slurm now, and the others' failures."""
    if joining:
        reporter.status(f"preparing Slurm on {counted(len(joining), 'node')}")
    installed, failures = await each(joining, lambda num: connection.hosts.install(connection.logins[num]))
    looks = {num: installed.get(num, look) for num, look in looks.items() if num not in failures}
    if (head := cluster.members[0].num) in failures:
        raise failures[head]
    # Only now are the versions certain.
    require_ready(cluster, looks, installed).flush(reporter)
    found = {num: look.hardware for num, look in looks.items()}
    unsure = [num for num, look in looks.items() if not look.sees_all_gpus]
    return replace(with_hardware(cluster, found, unsure), version=looks[head].version), failures


async def configure(
    connection: SlurmConnection, cluster: Cluster, nums: Collection[int], joining: Collection[int]
) -> dict[int, FleetError]:
    """Returns the workers' failures. The controller judges the files, so it goes first. New nodes go last."""
    config, head = cluster.config, cluster.members[0].num
    names = {member.num: cluster.name_of(member) for member in cluster.members}

    async def one(num: int) -> None:
        await connection.hosts.configure(connection.logins[num], config, names[num])

    await one(head)
    workers = [num for num in nums if num != head]
    _, failures = await each([num for num in workers if num not in joining], one)
    return failures | (await each([num for num in workers if num in joining], one))[1]


async def await_nodes(
    connection: SlurmConnection, cluster: Cluster, nums: Collection[int], reporter: Reporter
) -> dict[int, FleetError]:
    """Returns a failure for each node that the controller does not come to have."""
    head, waiting = (
        cluster.members[0],
        {cluster.name_of(each): each for each in cluster.members if each.num in nums},
    )
    async for _ in rounds(min(cluster.spec.timeout, _SECONDS_TO_REGISTER), first_pause=0.5):
        reporter.status(f"waiting for Slurm on {counted(len(waiting), 'node')}")
        states = await connection.hosts.states(connection.logins[head.num])
        joined = {name for name, state in states.items() if state.is_up or is_out_of_use(state)}
        if not (waiting := {name: member for name, member in waiting.items() if name not in joined}):
            break
    failures = {}
    for name, member in waiting.items():
        state = states.get(name)
        said = f"Slurm has {name} as {state.state} {state.reason}".strip() if state else f"Slurm lacks {name}"
        failures[member.num] = FleetError(
            f"{said}. Check that {member.ip} and the controller at {head.ip} can reach each other "
            "on every port."
        )
    return failures
