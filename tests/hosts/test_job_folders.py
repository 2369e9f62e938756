"""The folders of jobs, in a login's home and in a `job_dir` that nodes share."""

import asyncio
import io
import os
import shlex
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from fleet_provider.hosts.job_runner import RankCommand
from fleet_provider.hosts.ledger_format import encode_details
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.planning.jobs.folders import folder_of_person, kept_log_of
from tests.support.host_jobs import drive, lease_request, submission
from tests.support.hosts import endpoint
from tests.support.polling import until


def archive_of(path, mtime=0, **files):
    with tarfile.open(path, "w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(text), mtime
            tar.addfile(entry, io.BytesIO(text.encode()))
    return path


async def start(jobs, hosts, script, name=None, user="dev1", archive=None, **fields):
    job, places = replace(submission(len(hosts), user), name=name), list(map(endpoint, hosts))
    for rank, place in enumerate(places):
        grant = await jobs.lease(place, job, lease_request(rank=rank, needs_folder=True, **fields))
    if archive:
        await asyncio.gather(*(jobs.copy_workdir(place, job.id, archive) for place in places))
    for place in places:
        command = RankCommand(("sh", "-c", script), {}, {}, in_folder=True)
        await jobs.start(place, job.id, command, encode_details(grant.folder, (), ""))
    return job.id, Path(grant.folder)


async def run(jobs, host, script, **options):
    job, _ = await start(jobs, [host], script, **options)
    await jobs.vacated(endpoint(host))
    return (await jobs.log(endpoint(host), job)).decode()


def test_a_named_job_finds_its_checkpoint_under_new_code_and_another_person_does_not(host, tmp_path):
    place, script = endpoint(host), "cat code; echo step >>checkpoint; wc -l <checkpoint"

    async def work(jobs):
        old, new = archive_of(tmp_path / "old", code="old "), archive_of(tmp_path / "new", code="new ")
        assert await run(jobs, host, script, name="tune", archive=old) == "old 1\n"
        withdrawn = replace(submission(user="dev1"), name="tune")
        await jobs.lease(place, withdrawn, lease_request())
        await jobs.stop(place, withdrawn.id, "stopped")
        assert await run(jobs, host, script, name="tune", archive=new) == "new 2\n"
        assert await run(jobs, host, script, name="tune", archive=new, user="../dev1") == "new 1\n"
        (folder,) = await jobs.folders(place, None, "dev1", "tune")
        assert (folder.name, folder.rank, folder.in_use) == ("tune", 0, False)
        assert folder.job in {rank.submission.id for rank in (await jobs.ranks(place))[0]}
        assert await jobs.folders(place, None, "dev1", "other") == ()

    drive(work)


def test_a_rerun_keeps_newer_files_that_the_node_wrote_and_replaces_those_that_were_sent(host, tmp_path):
    place = endpoint(host)

    async def rerun(jobs, mtime, **files):
        job = replace(submission(user="dev1"), name="tune")
        folder = Path((await jobs.lease(place, job, lease_request())).folder)
        kept = await jobs.copy_workdir(place, job.id, archive_of(tmp_path / "archive", mtime, **files))
        await jobs.stop(place, job.id, "stopped")
        await jobs.vacated(place)
        return folder, sorted(kept), {name: (folder / name).read_text() for name in files}

    async def work(jobs):
        folder, *_ = await rerun(jobs, 2_000, **{"code": "new", "a b/weights": "untrained"})
        os.utime(folder.parent / ".tune@sent", (3_000, 3_000))
        for name in ("a b/weights", "*"):
            (folder / name).write_text("trained")
        await rerun(jobs, 2_000, code="new", **{"a b/weights": "untrained"})
        older = {"code": "old", "a b/weights": "untrained", "*": "fetched"}
        for _ in range(2):
            _, kept, files = await rerun(jobs, 1_000, **older)
            assert (kept, list(files.values())) == (["*", "a b/weights"], ["old", "trained", "trained"])
        assert (await rerun(jobs, 4_000_000_000, **older))[1:] == ([], older)
        return folder

    assert drive(work).stat().st_mode & 0o777 == 0o700


def test_no_two_people_share_a_folder():
    people = ["a", "A b", "a/b", "a%2Fb", ".", "..", "%2E", "", "%", "é"]
    folders = set(map(folder_of_person, people))
    assert len(folders) == len(people)
    assert not any("/" in folder or folder.startswith(".") for folder in folders)


def test_a_node_runs_a_name_once_at_a_time(host):
    async def work(jobs):
        halves = {"candidates": (0, 1), "out_of": 2}
        job, _ = await start(jobs, [host], "sleep 100", name="tune", **halves)
        second = replace(submission(user="dev1"), name="tune")
        refusal = await jobs.lease(endpoint(host), second, lease_request(**halves))
        assert refusal.reason == f"job {job} has the same name"

    drive(work)


def test_a_plain_job_leaves_no_empty_folder_and_runs_even_if_it_can_have_none(host):
    async def work(jobs):
        for _ in range(2):
            job = await jobs.launch(endpoint(host), "pwd")
            await jobs.vacated(endpoint(host))
            assert await jobs.log(endpoint(host), job) == f"{host.home}\n".encode()
            assert not (host.home / "pulumi-fleet-work").is_dir()
            (host.home / "pulumi-fleet-work").touch()
        with pytest.raises(HostError, match="cannot make the job's folder"):
            await run(jobs, host, "true", name="tune")

    drive(work)


def test_ranks_share_a_folder_in_job_dir_which_gets_one_copy_and_keeps_their_logs(rack, tmp_path):
    hosts, job_dir = [rack.add(name) for name in "ab"], str(tmp_path / "a share/jobs")
    for host in hosts:
        host.put_tool("tar", f'echo >>{shlex.quote(str(tmp_path))}/unpacked; exec /bin/tar "$@"')

    async def work(jobs):
        archive = archive_of(tmp_path / "archive", code="x" * 70_000)
        job, folder = await start(jobs, hosts, "cat code; echo end", archive=archive, job_dir=job_dir)
        ranks = [await jobs.ended(endpoint(host), job) for host in hosts]
        await asyncio.gather(*(jobs.vacated(endpoint(host)) for host in hosts))
        assert folder == Path(job_dir, "dev1", job)
        assert (
            await jobs.read_file(endpoint(hosts[0]), kept_log_of(ranks[1]), 0)
        ).data == b"x" * 70_000 + b"end\n"
        assert list(folder.parent.iterdir()) == [folder]
        kept = sorted(file.name.removeprefix(job) for file in folder.glob("*logs/*"))
        assert kept == ["-0.end", "-0.log", "-1.end", "-1.log"]

    drive(work)
    assert (tmp_path / "unpacked").read_text() == "\n"


def test_a_folder_is_removed_only_when_no_node_uses_it(rack, tmp_path):
    busy, other, job_dir = rack.add("a"), rack.add("b"), str(tmp_path / "jobs")

    async def work(jobs):
        _, path = await start(jobs, [busy], "touch data; sleep 100", name="tune", job_dir=job_dir)
        await until(lambda: (path / "data").exists() and (path / "pulumi-fleet-logs").exists())
        for place in map(endpoint, (busy, other)):
            (folder,) = await jobs.folders(place, job_dir, "dev1")
            assert (folder.in_use, await jobs.remove_folder(place, folder)) == (True, False)
        busy.reboot()
        assert not (await jobs.folders(endpoint(busy), job_dir, "dev1"))[0].in_use
        # The other node can tell only by the age of the sign.
        os.utime(next(path.parent.glob(".tune@live-*")), (0, 0))
        assert await jobs.remove_folder(endpoint(other), folder)
        assert list(path.parent.iterdir()) == []

    drive(work)


def test_a_persons_other_data_in_job_dir_is_not_taken_for_a_jobs_folder(host, tmp_path):
    job_dir = str(tmp_path / "scratch")
    for name in ("datasets", "20240101"):
        Path(job_dir, "dev1", name).mkdir(parents=True)

    async def work(jobs):
        await run(jobs, host, "true", name="tune", job_dir=job_dir)
        return await jobs.folders(endpoint(host), job_dir, "dev1")

    assert [folder.name for folder in drive(work)] == ["tune"]


def test_a_rank_that_never_starts_leaves_what_another_wrote_in_their_folder(rack, tmp_path):
    places, job = [endpoint(rack.add(name)) for name in "ab"], submission(2)

    async def work(jobs):
        for rank, place in enumerate(places):
            request = lease_request(rank=rank, needs_folder=True, job_dir=str(tmp_path / "jobs"))
            grant = await jobs.lease(place, job, request)
        await jobs.start(places[0], job.id, RankCommand(("touch", "result"), {}, {}, in_folder=True))
        await jobs.vacated(places[0])
        await jobs.stop(places[1], job.id, "stopped")
        await jobs.vacated(places[1])
        return Path(grant.folder)

    assert (drive(work) / "result").exists()


@pytest.mark.parametrize("told_by", ["the fleet", "fstab"])
def test_no_job_starts_beneath_a_missing_mount(rack, tmp_path, told_by):
    system = tmp_path / "system"
    for folder in ("etc", "proc/self", "a share"):
        (system / folder).mkdir(parents=True)
    host = rack.add("a", rc=f"export PULUMI_FLEET_SYSROOT={shlex.quote(str(system))}")
    fields = {"job_dir": "/a share/jobs", "mounts": ("/a", "/a share") if told_by == "the fleet" else ()}
    if told_by == "fstab":
        (system / "etc/fstab").write_text("/dev/sda / ext4\nfiles:/x /a\\040share nfs\n")
    (system / "proc/self/mountinfo").write_text("1 0 8:0 / / rw\n")

    async def work(jobs):
        with pytest.raises(HostError, match="/a share is not mounted"):
            await run(jobs, host, "pwd", **fields)
        assert list((system / "a share").iterdir()) == []
        (system / "proc/self/mountinfo").write_text(f"2 1 0:9 / {system}/a\\040share rw\n")
        assert await run(jobs, host, "pwd", name="n", **fields) == f"{system}/a share/jobs/dev1/n\n"

    drive(work)
