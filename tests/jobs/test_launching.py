import asyncio
import itertools
import threading
from dataclasses import replace

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.jobs.queue import collect_jobs
from fleet_provider.lifecycle.observe import look_at_all
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.planning.jobs.selection import NoRoom, choose
from tests.support.deployment import Transcript
from tests.support.host_jobs import until
from tests.support.job_fleets import PATIENT, cancelled, cluster, deployed, launched, launching, leases
from tests.support.snapshots import demand

UNTIL_TOLD = "until [ -e done ]; do sleep 0.1; done"


def race(record, *desired_fleets):
    """The jobs that started. The other launchers must have been told that there is no room."""

    async def main():
        script = "echo $CUDA_VISIBLE_DEVICES >gpus-$PULUMI_FLEET_JOB; sleep 100"
        return await asyncio.gather(
            *(launching(record, script, *desired) for desired in desired_fleets), return_exceptions=True
        )

    outcomes = asyncio.run(main())
    assert [
        outcome for outcome in outcomes if isinstance(outcome, Exception) and not isinstance(outcome, NoRoom)
    ] == []
    return [outcome.job for outcome in outcomes if not isinstance(outcome, NoRoom)]


def statuses(record):
    return [found.job.status for found in asyncio.run(collect_jobs([record], Silent())).jobs]


def test_of_two_launchers_after_the_only_two_nodes_exactly_one_wins(rack):
    hosts = [rack.add(name) for name in "ab"]
    record = deployed(**cluster(rack, *hosts)).record
    (job,) = race(record, (2,), (2,))
    assert leases(*(host.directory for host in hosts)) == [job.submission.id] * 2
    assert statuses(record) == ["running"]


def test_twenty_launchers_never_share_a_gpu_or_leave_a_lease_behind(rack):
    hosts = [rack.add(name, gpus=4) for name in "ab"]
    record = deployed(**cluster(rack, *hosts, blocks="auto")).record
    jobs = race(record, *[(2, "1"), (1, "2"), (1, "1"), (2, "2")] * 5)
    held = [job.submission.id for job in jobs for _ in job.ranks]
    assert leases(*(host.directory for host in hosts)) == sorted(held)

    def gpus():
        lines = [(host.name, file.read_text()) for host in hosts for file in host.home.glob("gpus-*")]
        told = [(name, line) for name, line in lines if line.endswith("\n")]
        return len(told) == len(held) and [(name, int(n)) for name, line in told for n in line.split(",")]

    taken = asyncio.run(until(gpus))
    assert len(set(taken)) == len(taken) >= 6


def test_a_launch_that_fails_on_one_node_starts_nothing_and_keeps_nothing(rack):
    hosts = [rack.add(name) for name in "ab"]
    record = deployed(**cluster(rack, *hosts)).record
    hosts[1].remove_tool("mkfifo")
    with pytest.raises(FleetError, match="need the program mkfifo"):
        launched(record, "touch ran", 2)
    assert (leases(hosts[0].directory), statuses(record), list(hosts[0].home.glob("ran"))) == ([], [], [])


def test_a_waiting_launcher_starts_when_there_is_room_and_a_job_blocks_destroy(rack):
    host, log = rack.add("a"), Transcript()
    fleet = deployed(**cluster(rack, host))
    first = launched(fleet.record, UNTIL_TOLD).job.submission.id
    with pytest.raises(FleetError, match=f"job {first} of ada"):
        fleet.destroy()
    refusal = Transcript()
    with pytest.raises(NoRoom):
        launched(fleet.record, "true", 2, wait=True, log=refusal)
    assert refusal.infos == ["Not waiting: no fleet could hold this job, even with all its nodes free."]

    async def main():
        waiting = asyncio.create_task(launching(fleet.record, "true", wait=True, log=log))
        await until(lambda: log.infos)
        assert not waiting.done()
        (host.home / "done").touch()
        await waiting
        await until(lambda: not leases(host.directory))

    asyncio.run(main())
    assert statuses(fleet.record) == ["succeeded"] * 2
    fleet.destroy()
    assert list(host.directory.iterdir()) == []


def test_ranks_that_cannot_tell_each_other_are_stopped_by_the_next_queue(rack):
    hosts = [rack.add(name) for name in "ab"]
    record = deployed(**cluster(rack, *hosts)).record
    assert "python3" in launched(record, '[ "$NODE_RANK" = 0 ] && sleep 100', 2).unlinked
    asyncio.run(until(lambda: not leases(hosts[1].directory)))
    assert leases(hosts[0].directory)
    assert (statuses(record), leases(hosts[0].directory)) == (["failed"], [])


def test_cancel_does_what_it_can_and_names_the_node_that_it_cannot_reach(rack):
    hosts = [rack.add(name) for name in "ab"]
    record = deployed(**cluster(rack, *hosts, name="lab")).record
    job = launched(record, "sleep 100", 2).job.submission.id
    hosts[1].stop()
    with pytest.raises(FleetError, match=r"may still run on these nodes:\n  - lab-1"):
        cancelled(record, job)
    assert leases(hosts[0].directory) == []


def test_a_host_with_another_key_is_not_free(rack):
    host = rack.add("a")
    record = deployed(**cluster(rack, host)).record
    host.change_host_key()
    with pytest.raises(NoRoom, match="1 unreachable"):
        launched(record, "true")


def test_a_cloud_fleet_grows_by_what_suits_the_job_and_destroy_finds_it(sandbox):
    fields = {
        "backends": ["aws"],
        "regions": ["us-east-1"],
        "resources": {"gpu": "1.."},
        "setup": "touch made",
    }
    fleet, log = deployed(nodes="0..1", **fields, **PATIENT), Transcript()
    with pytest.raises(FleetError, match=r"has the job's GPUs\. Rejected: \d+ "):
        launched(fleet.record, "true", gpu="H100:64")
    started = launched(fleet.record, "test -e made", gpu="H100", log=log)
    (node,) = started.record.nodes
    assert (node.gpu_name, fleet.record.nodes) == ("H100", ())
    assert log.infos == [f"Launching 1 more node in {fleet.record.name}."]

    async def has_succeeded():
        return [found.job.status for found in (await collect_jobs([fleet.record], Silent())).jobs] == [
            "succeeded"
        ]

    asyncio.run(until(has_succeeded))
    (seen,) = asyncio.run(look_at_all([fleet.record], Silent()))
    assert choose([seen], demand()).free_nodes
    # A machine with no marks, as version 0.1 launched it, is asked whether its `setup` has run.
    unmarked = replace(seen, record=replace(seen.record, nodes=(replace(node, launch="", prepared=False),)))
    assert choose([unmarked], demand()).free_nodes
    with pytest.raises(NoRoom, match="not set up yet"):
        choose([replace(unmarked, probes={0: replace(seen.probes[0], is_set_up=False)})], demand())
    fleet.destroy()
    assert sandbox.leftovers() == []


def test_launchers_that_grow_a_fleet_at_once_leave_it_within_its_maximum(sandbox):
    fleet = deployed(nodes="0..1", backends=["aws"], regions=["us-east-1"], **PATIENT)
    both = threading.Barrier(2)

    arrived = itertools.count()

    def meet_at_the_lock(call, moment):
        if (call.action, moment) == ("CreateSecurityGroup", "before") and next(arrived) < 2:
            both.wait(60)

    with sandbox.faults.watch(meet_at_the_lock):
        assert len(race(fleet.record, (), ())) == 1
    (seen,) = asyncio.run(look_at_all([fleet.record], Silent()))
    assert [node.status for node in seen.record.present] == ["busy"]
