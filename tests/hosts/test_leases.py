import asyncio
import os
import subprocess

import pytest

from fleet_provider.hosts.jobs import Grant, RankCommand, Refusal
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.model.probe_result import Cordon, Lease
from fleet_provider.planning.nodes.in_use import node_use
from tests.support.host_jobs import drive, lease_request, submission
from tests.support.hosts import claim, endpoint, files
from tests.support.polling import until

CLAIM = claim(1)


def test_racers_never_share_a_block_or_a_port(host):
    asked = lease_request(count=2, candidates=(0, 1, 2, 4, 5, 6, 7), out_of=8)

    async def work(jobs):
        return await asyncio.gather(*(jobs.lease(endpoint(host), submission(), asked) for _ in range(10)))

    grants = [answer for answer in drive(work) if isinstance(answer, Grant)]
    assert sorted(grant.blocks for grant in grants) == [(0, 1), (2, 4), (5, 6)]
    assert len({grant.port for grant in grants}) == 3


def test_asking_twice_gives_the_same_lease(host):
    job, asked = submission(), lease_request(candidates=(0, 1), out_of=2)

    async def work(jobs):
        assert await jobs.lease(endpoint(host), job, asked) == await jobs.lease(endpoint(host), job, asked)
        assert await jobs.leases(endpoint(host)) == (Lease(job.id, (0,), 2, "ada", starting=True),)

    drive(work)


def test_a_lease_that_is_not_renewed_lapses(host):
    place, job = endpoint(host), submission()

    async def work(jobs):
        await jobs.lease(place, job, lease_request())
        await jobs.renew(place, job.id)
        assert (await jobs.ended(place, job.id)).phase == "abandoned"
        await jobs.vacated(place)
        with pytest.raises(HostError, match="lapsed"):
            await jobs.start(place, job.id, RankCommand(("true",), {}, {}))

    drive(work, patience=1)


def test_a_reboot_frees_the_lease_and_shows_the_job_lost(host):
    place = endpoint(host)
    job = drive(lambda jobs: jobs.launch(place, "sleep 100"))
    host.reboot()

    async def work(jobs):
        assert (await jobs.ended(place, job)).phase == "lost"
        assert await jobs.leases(place) == ()
        successor = await jobs.launch(place, "sleep 100")
        assert [path.name for path in host.directory.glob("shared/leases/*")] == [successor]

    drive(work)


@pytest.mark.parametrize("text", [None, "2 newer format", "1 4 ,3, 2000 split otherwise"])
def test_any_locked_folder_holds_the_whole_node(host, text):
    folder = host.directory / "shared/leases/ray"
    folder.mkdir(parents=True)
    if text:
        (folder / "lease").write_text(f"{text}\n")

    async def work(jobs):
        await until(lambda: holder.stdout.readline())
        probe = await jobs.hosts.look(endpoint(host))
        assert node_use("a", probe, ends_machine=False).work[0].startswith("job ray")
        asked = lease_request(candidates=(0, 1), out_of=2)
        assert await jobs.lease(endpoint(host), submission(), asked) == Refusal("job ray has it")

    command = ["flock", folder, "sh", "-c", "echo locked; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        drive(work)


def test_a_cordon_or_another_fleets_claim_refuses_a_lease(host):
    place, cordon = endpoint(host), Cordon("ada", 'fan "3" $(is) loud')

    async def work(jobs):
        await jobs.hosts.take(place, CLAIM)
        assert (
            "claimed"
            in (await jobs.lease(place, submission(), lease_request(claim_id=claim(2).ownership.id))).reason
        )
        assert (await jobs.hosts.set_cordon(place, cordon)).cordon == cordon
        assert await jobs.lease(place, submission(), lease_request()) == Refusal("it is cordoned")
        assert (await jobs.hosts.set_cordon(place, None)).cordon is None
        await jobs.launch(place, "true", claim_id=CLAIM.ownership.id)

    drive(work)


def test_a_release_removes_job_files_and_the_cordon_but_leaves_a_live_job_in_sight(host):
    place = endpoint(host)

    async def work(jobs):
        await jobs.hosts.take(place, CLAIM)
        await jobs.hosts.settle(place, CLAIM, {"A": "b"})
        await jobs.ended(place, await jobs.launch(place, "true"))
        await jobs.vacated(place)
        alive = await jobs.launch(place, "sleep 100")
        await jobs.hosts.set_cordon(place, Cordon())
        assert not await jobs.hosts.release(place, claim(2).ownership.id, uncordon=True)
        assert (await jobs.hosts.look(place)).cordon
        assert await jobs.hosts.release(place, CLAIM.ownership.id, uncordon=True)
        assert (await jobs.hosts.take(place, claim(2))).cordon is None
        assert [rank.submission.id for rank in (await jobs.ranks(place))[0]] == [alive]
        await jobs.stop(place, alive, "cancelled")
        assert await jobs.hosts.release(place, claim(2).ownership.id)

    drive(work)
    assert files(host.directory) == {}


def test_a_job_that_outlives_its_fleet_clears_up_after_itself(host):
    async def work(jobs):
        await jobs.hosts.take(endpoint(host), CLAIM)
        await jobs.launch(endpoint(host), "until [ -e done ]; do sleep 0.05; done")
        await jobs.hosts.release(endpoint(host), CLAIM.ownership.id)
        (host.home / "done").touch()
        await until(lambda: not any(host.directory.iterdir()))

    drive(work)


def test_damaged_and_planted_files_are_reported_and_never_followed(host, tmp_path):
    shared, outside = host.directory / "shared", tmp_path / "outside"
    for folder in (shared / "jobs", shared / "leases", outside):
        folder.mkdir(parents=True)
    (outside / "precious").write_text("{}\n")
    for name in ("cordon", "leases/link", "jobs/0000aaaa"):
        (shared / name).symlink_to(outside)
    (shared / "jobs/0000bbbb").write_text('{"format":2,"rank":0,"size":1,"submitted":1}\n')
    (shared / "jobs/0000cccc").write_bytes(b"\xff\x1b[2J\n")
    before, place = files(outside), endpoint(host)

    async def work(jobs):
        assert await jobs.ranks(place) == ((), ("0000bbbb", "0000cccc"))
        assert (await jobs.hosts.look(place)).cordon == Cordon()
        await jobs.hosts.set_cordon(place, Cordon("ada"))
        await jobs.hosts.set_cordon(place, None)
        await jobs.launch(place, "true")
        await jobs.hosts.release(place, CLAIM.ownership.id)

    drive(work)
    assert files(outside) == before


def test_only_the_newest_records_are_kept(host):
    (host.directory / "shared/jobs").mkdir(parents=True)
    for number in range(203):
        (old := host.directory / f"shared/jobs/{number:08x}").touch()
        os.utime(old, (number, number))
    job = drive(lambda jobs: jobs.launch(endpoint(host), "true"))
    names = [path.name for path in host.directory.glob("shared/jobs/*")]
    assert (len(names), job in names) == (200, True)


def test_a_host_without_flock_is_told_so(host):
    host.remove_tool("flock")
    with pytest.raises(HostError, match="need the program flock"):
        drive(lambda jobs: jobs.launch(endpoint(host), "true"))
