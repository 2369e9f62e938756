"""What a job inherits from its node, and how its end is told."""

import os
import shlex
import signal
import time

import pytest

from fleet_provider.hosts.job_runner import RankCommand
from fleet_provider.hosts.ledger_format import encode_details, encode_record, read_ranks
from fleet_provider.hosts.ssh.commands import run_command
from fleet_provider.lifecycle.jobs.start import argv_of
from fleet_provider.planning.jobs.job import UNKNOWN_RANK, Submission, assemble
from tests.support.host_jobs import drive, lease_request, submission
from tests.support.hosts import endpoint
from tests.support.polling import until
from tests.support.processes import command_of


def outcome(host, script, **fields):
    async def work(jobs):
        job = await jobs.launch(endpoint(host), script, **fields)
        return await jobs.ended(endpoint(host), job), (await jobs.log(endpoint(host), job)).decode()

    return drive(work)


@pytest.fixture
def system(tmp_path):
    (tmp_path / "system/proc").mkdir(parents=True)
    return tmp_path / "system"


@pytest.fixture
def host_of_system(rack, system):
    return rack.add("a", rc=f"export PULUMI_FLEET_SYSROOT={shlex.quote(str(system))}")


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_daemon_that_sheds_its_session_environment_and_files_ends_with_the_job(host, shell):
    host.put_tool("sh", f'exec /bin/{shell} "$@"')
    daemon = "(setsid env -i /bin/sh -c 'echo $$ >pid; exec /bin/sleep 100' 9<&- &)"
    outcome(host, f"{daemon}; until [ -s pid ]; do sleep 0.05; done")
    assert not command_of(int((host.home / "pid").read_text()))


def test_a_visit_ends_with_the_job_but_not_the_session_of_another_that_it_ran_in(host):
    """Some SSH servers run every command that has no terminal in the server's own session."""
    notes = host.home / "visit"

    async def work(jobs):
        place = endpoint(host)
        job = await jobs.launch(place, "sleep 100")
        visit = await jobs.entrance(place, job, argv_of(["echo $$ $TMUX_TMPDIR >visit; exec sleep 100"]))
        (host.home / "server").write_text(f"echo $$ >leader; ({visit}) & exec sleep 100")
        await run_command(jobs.connections, place, "setsid sh server >log 2>&1 &", lambda *_: None, None)
        await until(lambda: notes.exists() and notes.read_text())
        await jobs.stop(place, job, "cancelled")
        await jobs.vacated(place)
        return job

    job = drive(work)
    visitor, sockets = notes.read_text().split()
    assert (command_of(int(visitor)), sockets.endswith(f"/jobs/{job}")) == ("", True)
    assert command_of(int((host.home / "leader").read_text()))


@pytest.mark.parametrize("name", ["INT", "QUIT", "SEGV", "KILL"])
def test_a_signal_reaches_the_job_and_is_named(host, name):
    rank, log = outcome(host, f"kill -s {name} $$; echo ignored")
    assert (rank.ending, log) == (f"exited with {128 + signal.Signals[f'SIG{name}']} (SIG{name})", "")


def test_a_kill_for_memory_is_told_from_another(host_of_system, system):
    (system / "proc/vmstat").write_text("oom_kill 3\n")
    assert outcome(host_of_system, "kill -9 $$")[0].cause is None
    rank, _ = outcome(host_of_system, "echo oom_kill 4 >$PULUMI_FLEET_SYSROOT/proc/vmstat; kill -9 $$")
    assert (rank.exit_code, rank.cause) == (137, "memory")


def test_a_job_may_open_as_many_files_as_the_hard_limit_allows(rack):
    _, log = outcome(rack.add("a", rc="ulimit -Sn 256"), "ulimit -Sn; ulimit -Hn")
    soft, hard = log.split()
    assert soft == hard != "256"


def test_the_shell_is_found_whatever_the_path_and_values_are_as_typed(host):
    place, job = endpoint(host), submission()
    env = {"PATH": "/opt/bin:$PATH", "CACHE": "~/cache", "mode": "a", "job_folder": "b"}

    async def work(jobs):
        await jobs.lease(place, job, lease_request())
        await jobs.start(
            place, job.id, RankCommand(argv_of(['echo "$PATH $CACHE $mode$job_folder"']), {}, env)
        )
        await jobs.ended(place, job.id)
        return await jobs.log(place, job.id)

    assert drive(work) == b"/opt/bin:$PATH ~/cache ab\n"


def test_the_node_ends_a_job_at_its_time_limit_with_nobody_connected(host):
    job = drive(lambda jobs: jobs.launch(endpoint(host), "sleep 100", time_limit=1))
    host.stop()
    drive(lambda _: until(lambda: not list(host.directory.glob("shared/leases/*"))))
    host.start()
    rank = drive(lambda jobs: jobs.ended(endpoint(host), job))
    assert (rank.exit_code, rank.cause) == (124, "time_limit")


def test_a_job_whose_terminal_never_comes_or_goes_silent_frees_its_node(host):
    async def work(jobs):
        place, job = endpoint(host), submission()
        await jobs.lease(place, job, lease_request(tty=True))
        await jobs.start(place, job.id, RankCommand((), {}, {}))
        (events,) = host.directory.glob("user-*/jobs/*/events")
        events.write_text("tick\n" * 3 + "renew\n" + "tick\n" * 3)
        assert len(await jobs.leases(place)) == 1
        events.write_text("tick\n" * 2)
        rank = await jobs.ended(place, job.id)
        await jobs.vacated(place)
        return rank.phase, rank.cause

    assert drive(work) == ("cancelled", "hangup")


def test_a_job_lost_to_a_reboot_has_the_cause_and_the_times(host_of_system, system):
    host, place = host_of_system, endpoint(host_of_system)
    job = drive(lambda jobs: jobs.launch(place, "sleep 100"))
    host.reboot()
    os.utime(host.directory / "shared/jobs" / job, (1_800_000_000, 1_800_000_000))
    (system / "proc/stat").write_text("btime 1700000000\n")
    assert drive(lambda jobs: jobs.ended(place, job)).ending == "died with no exit code"
    (system / "proc/stat").write_text("btime 1800000120\n")
    rank = drive(lambda jobs: jobs.ended(place, job))
    assert (rank.phase, rank.ended, rank.ending) == (
        "lost",
        1_800_000_000,
        "rebooted at 2027-01-15 08:02 UTC",
    )


@pytest.mark.parametrize("damage", [lambda path: path.write_text(""), lambda path: path.unlink()])
def test_a_job_without_its_record_is_listed_and_can_be_cancelled(host, damage):
    async def work(jobs):
        place = endpoint(host)
        job = await jobs.launch(place, "echo $$; exec sleep 100")
        pid = int(await jobs.printed(place, job, b"\n"))
        damage(host.directory / "shared/jobs" / job)
        (rank,), unreadable = await jobs.ranks(place)
        assert (rank.submission.id, rank.submission.user, rank.login) == (job, "ada", host.user)
        assert (rank.rank, rank.is_alive, unreadable) == (UNKNOWN_RANK, True, ())
        assert len(assemble([rank, *assemble([rank])[0].ranks])[0].ranks) == 1
        assert await jobs.stop(place, job, "cancelled") is None
        assert (command_of(pid), await jobs.leases(place), await jobs.ranks(place)) == ("", (), ((), ()))

    drive(work)


@pytest.mark.parametrize("text", ["ended alive {", '"', "\U0001f600"])
def test_the_longest_record_fits_the_line_that_older_releases_read_and_has_none_of_their_words(text):
    job = Submission("0" * 8, "u" * 99, text * 9_000, 2_000, int(time.time()), "n" * 63)
    folder = "/" + text * (300 // len(text.encode()) // 2)
    events = f"started 1800000000 {encode_details(folder, range(8), 'H100')}"
    line = f"{job.id} {events};ended 1800000000 exited 124 time_limit {encode_record(job, 1_999, 'l' * 32)}"
    assert len(line.encode()) <= 3_000
    assert not any(word in events for word in ("ended", "alive", "{"))
    (rank,), _ = read_ranks({"job": [line]})
    assert (rank.folder, rank.gpus, rank.submission.name) == (folder, tuple(range(8)), job.name)
