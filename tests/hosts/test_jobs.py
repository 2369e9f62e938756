import io
import os
import random
import signal
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest

from fleet_provider.hosts.jobs import RankCommand
from fleet_provider.hosts.ssh.endpoint import HostError
from tests.support.host_jobs import drive, lease_request, submission
from tests.support.hosts import endpoint
from tests.support.polling import until
from tests.support.processes import command_of
from tests.support.sshd import processes_of

HARD_TO_END = """
    trap '' TERM
    setsid sh -c 'echo $$; exec sleep 100' &
    (setsid env -i /bin/sh -c 'echo $$; exec /bin/sleep 100' &)
    (env -i /bin/sh -c 'echo $$; exec /bin/sleep 100' 9<&- &)
    setsid env -i /bin/sh -c 'echo $$; exec /bin/sleep 100' 9<&- &
    echo $$; wait
"""


def is_running(pid):
    return bool(command_of(pid))


def supervisor_of(host):
    for pid in processes_of(host.directory):
        # The supervisor's short-lived children have its command line too.
        with suppress(ProcessLookupError):
            if "supervisor" in command_of(pid) and os.getsid(pid) == pid:
                return pid
    raise AssertionError("no supervisor is running")


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_job_outlives_its_connection_and_leaves_its_code_and_log(host, shell):
    host.put_tool("sh", f'exec /bin/{shell} "$@"')
    place = endpoint(host)
    script = r"until [ -e go ]; do sleep 0.05; done; printf 'a\n\377\000\nlast'; exit 7"
    job = drive(lambda jobs: jobs.launch(place, script))
    host.stop()
    host.start()

    async def work(jobs):
        assert [(lease.job, lease.user, lease.starting) for lease in await jobs.leases(place)] == [
            (job, "ada", False)
        ]
        (host.home / "go").touch()
        rank = await jobs.ended(place, job)
        assert (rank.phase, rank.exit_code, rank.login) == ("exited", 7, host.user)
        assert rank.started <= rank.ended
        assert await jobs.ranks(place) == ((rank,), ())
        assert await jobs.log(place, job) == b"a\n\xff\0\nlast"
        assert [await jobs.log(place, job, tail) for tail in (0, 1)] == [b"", b"last"]
        await jobs.vacated(place)

    drive(work)
    drive(lambda _: until(lambda: not processes_of(host.directory)))


def test_text_stays_text_and_secrets_stay_off_the_disk_and_command_lines(host):
    place, odd, job = endpoint(host), "$(touch x) `id` 'a' \"b\"\n\\c é", submission()
    script = 'printf "%s|" "$1" "$ODD" "$A$B$C" "$PWD"; echo; sleep 100'
    launch = RankCommand(
        ("sh", "-c", script, "sh", odd), dict.fromkeys("ABC", "1"), {"ODD": odd, "C": "3", "S": "hush"}
    )

    async def work(jobs):
        await jobs.hosts.write_env(place, {"B": "2", "C": "2"})
        await jobs.lease(place, job, lease_request())
        for _ in range(2):
            await jobs.start(place, job.id, launch)
        assert await jobs.printed(place, job.id, b"|\n") == f"{odd}|{odd}|123|{host.home}|\n".encode()

    drive(work)
    files = [path for path in host.directory.rglob("*") if path.is_file()]
    assert "hush" not in "".join(map(command_of, processes_of(host.directory)))
    assert [path for path in files if b"hush" in path.read_bytes()] == []


@pytest.mark.parametrize("supervised", [True, False])
def test_cancel_ends_the_whole_tree_and_no_other_job(host, supervised):
    place, halves = endpoint(host), {"candidates": (0, 1), "out_of": 2}

    async def work(jobs):
        job = await jobs.launch(place, HARD_TO_END, **halves)

        async def pids():
            return len(found := (await jobs.log(place, job)).split()) == 5 and list(map(int, found))

        tree = await until(pids)
        if not supervised:
            os.kill(supervisor_of(host), signal.SIGKILL)
        other = await jobs.launch(place, "sleep 100", **halves)
        assert len(await jobs.leases(place)) == 2
        assert (await jobs.stop(place, job, "cancelled")).phase == "cancelled"
        assert list(filter(is_running, tree)) == []
        assert [lease.job for lease in await jobs.leases(place)] == [other]

    drive(work)


def test_a_cancelled_job_gets_time_to_save_its_work(host):
    async def work(jobs):
        job = await jobs.launch(
            endpoint(host), "trap 'sleep 0.2; echo saved; exit' TERM; sleep 99 & echo up; wait"
        )
        await jobs.printed(endpoint(host), job, b"up")
        await jobs.stop(endpoint(host), job, "cancelled")
        assert await jobs.log(endpoint(host), job) == b"up\nsaved\n"

    drive(work)


@pytest.mark.parametrize("ending, code", [("exit 0", 0), ("kill 0", 143), ("exec no-such-program", 127)])
def test_what_a_command_leaves_running_ends_with_it(host, ending, code):
    async def work(jobs):
        job = await jobs.launch(endpoint(host), f"setsid sleep 100 & echo $!; {ending}")
        assert (await jobs.ended(endpoint(host), job)).exit_code == code
        assert not is_running(int((await jobs.log(endpoint(host), job)).split()[0]))

    drive(work)


def test_no_shell_of_a_cancelled_job_reports_the_end_of_its_child(host):
    (host.home / "nest").write_text('if [ "$1" = 60 ]; then echo deep; sleep 100; fi; sh nest $(($1 + 1)); :')

    async def work(jobs):
        place = endpoint(host)
        job = await jobs.launch(place, "sh nest 0")
        await jobs.printed(place, job, b"deep")
        await jobs.stop(place, job, "cancelled")
        await jobs.ended(place, job)
        return await jobs.log(place, job)

    assert drive(work) == b"deep\n"


def test_a_long_log_comes_in_pieces(host):
    content = random.Random(1).randbytes(700_000)
    (host.home / "big").write_bytes(content)

    async def work(jobs):
        job = await jobs.launch(endpoint(host), "cat big")
        await jobs.ended(endpoint(host), job)
        first = await jobs.read_log(endpoint(host), job, 0)
        second = await jobs.read_log(endpoint(host), job, first.end)
        assert (first.is_full, second.is_full, first.data + second.data == content) == (True, False, True)

    drive(work)


def test_a_workdir_arrives_whole_and_goes_only_if_the_job_never_starts(host, tmp_path):
    place, content, archive = endpoint(host), random.Random(1).randbytes(5_000_000), tmp_path / "a.tgz"
    with tarfile.open(archive, "w:gz", compresslevel=0) as tar:
        entry = tarfile.TarInfo("a b/data")
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))
    ran, withdrawn = submission(), submission()

    async def work(jobs):
        await jobs.lease(place, withdrawn, lease_request())
        with pytest.raises(HostError, match="cannot unpack"):
            await jobs.copy_workdir(place, withdrawn.id, Path(__file__))
        assert await jobs.stop(place, withdrawn.id, "cancelled") is None
        await jobs.lease(place, ran, lease_request())
        await jobs.copy_workdir(place, ran.id, archive)
        await jobs.start(place, ran.id, RankCommand(("mv", "a b/data", "result"), {}, {}, in_folder=True))
        await jobs.ended(place, ran.id)

    drive(work)
    (kept,) = (host.home / "pulumi-fleet-work").iterdir()
    assert (kept / "result").read_bytes() == content


async def start_ranks(jobs, places, scripts):
    job, port, problems = submission(len(places)), None, []
    for rank, place in enumerate(places):
        grant = await jobs.lease(place, job, lease_request(rank=rank, port=port))
        port = grant.port
        problems.append(grant.unlinked)
    for place, script in zip(places, scripts, strict=True):
        await jobs.start(place, job.id, RankCommand(("sh", "-c", script), {}, {}))
    return job.id, problems


@pytest.mark.parametrize(
    "event, phases",
    [
        ("rank 0 fails", ["exited", "stopped", "stopped"]),
        ("rank 2 fails after rank 0 has finished", ["exited", "stopped", "exited"]),
        ("node 2 reboots", ["stopped", "stopped", "lost"]),
        ("all succeed", ["exited"] * 3),
    ],
)
def test_ranks_stop_each_other_with_nobody_connected(rack, event, phases):
    hosts = [rack.add(name) for name in "abc"]
    places = list(map(endpoint, hosts))
    for host in hosts:
        host.put_tool("python3", f'exec {sys.executable} -S "$@"')
    script = "until [ -s code ]; do sleep 0.05; done; exit $(cat code)"
    job, problems = drive(lambda jobs: start_ranks(jobs, places, [script] * 3))
    assert problems == [""] * 3
    exits = {
        "rank 0 fails": {0: 3},
        "rank 2 fails after rank 0 has finished": {0: 0, 2: 3},
        "all succeed": {1: 0, 0: 0, 2: 0},
    }

    async def work(jobs):
        for rank, code in exits.get(event, {}).items():
            (hosts[rank].home / "code").write_text(str(code))
            assert (await jobs.ended(places[rank], job)).exit_code == code
        assert [(await jobs.ended(place, job)).phase for place in places] == phases
        await until(lambda: not any(processes_of(host.directory) for host in hosts))

    if event == "node 2 reboots":
        hosts[2].reboot()
    drive(work)


def test_ranks_without_python_run_all_the_same_and_say_what_is_missing(rack):
    places = [endpoint(rack.add(name)) for name in "ab"]

    async def work(jobs):
        job, problems = await start_ranks(jobs, places, ["true"] * 2)
        assert problems == ["it has no working python3"] * 2
        assert [(await jobs.ended(place, job)).exit_code for place in places] == [0, 0]

    drive(work)
