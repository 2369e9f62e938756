"""Jobs through a `Client`, on OpenSSH."""

import asyncio
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import FrozenInstanceError
from datetime import timedelta
from pathlib import Path

import pytest

from pulumi_fleet import Client, FleetError, NoRoom, NoSuchJob, NoSuchTarget, WaitTimeout
from tests.support.commands import share
from tests.support.job_fleets import leases
from tests.support.polling import eventually


def texts(lines):
    return [line.text for line in lines]


@contextmanager
def interrupted(once):
    """Sends Ctrl-C to this thread once the condition holds, and expects the block to raise it."""

    def interrupt():
        eventually(once)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(interrupt)
        yield


def test_a_job_from_its_start_to_its_results_inside_a_running_event_loop(client, lab, tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "job.sh").write_text(r'printf "$NODE_RANK %s\r\n\377 1\r2" "$1 $A"; echo ok > out' + "\n")

    async def cell():
        job = client.run(["sh", Path("job.sh"), "$(id)"], nodes=2, name="tune", workdir=work, env={"A": "b"})
        return job, list(job.logs(follow=True)), job.wait()

    job, lines, code = asyncio.run(cell())
    assert (code, job.status, job.nodes) == (0, "succeeded", ("lab-0", "lab-1"))
    assert texts(line for line in lines if line.node == "lab-1") == ["1 $(id) b", "\ufffd 1", "2"]
    assert repr(job) == f"<Job {job.id} tune on lab-0, lab-1: succeeded>"
    assert Path(job.folder, "out").read_text() == "ok\n"
    (listed,) = client.queue()
    assert listed == job.info() == client.job("tune").info() == job.cancel()
    assert (listed.user, listed.fleet, listed.gpus["lab-1"]) == ("dev1", "lab", (0, 1))
    assert sorted(texts(client.logs(listed))) == sorted(texts(lines))
    with pytest.raises(FrozenInstanceError):
        listed.status = "failed"
    assert [log.read_bytes()[:1] for log in client.download_logs("tune", tmp_path / "logs")] == [b"0", b"1"]
    assert sum(copied.files for copied in client.cp("lab-0:" + job.folder + "/out", tmp_path / "got")) == 1
    assert (tmp_path / "got").read_text() == "ok\n"
    with pytest.raises(FleetError, match="nothing-here"):
        client.cp("lab-0:nothing-here", tmp_path)
    old = {"older_than": timedelta(0), "named": True}
    with pytest.raises(FleetError, match="pass yes=True"):
        client.clean(**old)
    assert job.folder in [folder.path for folder in client.clean(**old, yes=True)]
    assert not Path(job.folder).exists()


def test_a_wait_that_is_cut_short_leaves_the_job_and_the_client_working(client):
    job = client.run("echo up; sleep 600", on="lab-1", gpu=1)
    assert next(job.logs(follow=True)).text == "up"
    with pytest.raises(WaitTimeout, match="goes on"):
        job.wait(timeout=0)
    eventually(lambda: not client._runner._calls)
    with interrupted(lambda: client._runner._calls):
        job.wait()
    assert (job.status, job.nodes) == ("running", ("lab-1",))
    assert [(count.model, count.total, count.free) for count in client.gpus(model="H100")] == [("H100", 4, 3)]
    with pytest.raises(NoRoom) as shortage:
        client.run("true", nodes=2)
    sent = pickle.loads(pickle.dumps(shortage.value))
    assert (list(sent.shortfalls), str(sent)) == (["lab"], str(shortage.value))
    with pytest.raises(NoSuchJob):
        client.cancel("nobody", job)
    assert (job.wait(), job.status) == (130, "cancelled")
    assert client.run("exit 7").wait() == 7


def test_ctrl_c_withdraws_a_job_that_is_half_started(client, lab, tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "file").touch()
    copying, may_go_on = tmp_path / "copying", tmp_path / "may-go-on"
    lab.hosts[1].put_tool("tar", f"touch {copying}; until [ -e {may_go_on} ]; do sleep 0.1; done")
    with interrupted(copying.exists):
        client.run("sleep 600", nodes=2, workdir=work)
    may_go_on.touch()
    assert leases(*(host.directory for host in lab.hosts)) == []
    assert client.queue(active=True) == []


def test_threads_share_one_client_and_never_a_gpu(client, tmp_path):
    def job(number):
        held = f"{tmp_path}/held-$MASTER_ADDR-$CUDA_VISIBLE_DEVICES"
        started = client.run(f"mkdir {held} && echo {number} && rmdir {held}", gpu=1, wait=True)
        return started.wait(), texts(started.logs())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(job, range(4))) == [(0, [str(number)]) for number in range(4)]


@pytest.mark.parametrize(
    ("call", "error", "problem"),
    [
        (lambda client: client.run([]), FleetError, "`command` is not valid"),
        (lambda client: client.exec("lab", "a\0"), FleetError, "NUL"),
        (lambda client: client.run(" "), FleetError, "The command is empty"),
        (lambda client: client.run("true", env={"A": ["hush"]}), FleetError, "`env` is not valid(?!.*hush)"),
        (lambda client: client.run("true", env={"NODE_RANK": "1"}), FleetError, "NODE_RANK"),
        (lambda client: client.run("true", nodes=0), FleetError, "from 1 up"),
        (lambda client: client.run("true", time="soon"), FleetError, "soon"),
        (lambda client: client.run("true", gpus=1), TypeError, "gpus"),
        (lambda client: client.logs("a", tail=-1), FleetError, "`tail` is not valid"),
        (lambda client: client.logs("a", follow=True), NoSuchJob, "'a'"),
        (lambda client: client.exec("lab", "true"), NoSuchTarget, "no fleet named lab"),
        (lambda client: client.gpus(model="H100:8"), FleetError, "name alone"),
        (lambda client: client.endpoints("lab", port=[70_000]), FleetError, "`port` is not valid.*65535"),
    ],
)
def test_a_wrong_argument_is_named(call, error, problem, tmp_path):
    with Client(from_file=share(tmp_path / "none.json")) as client, pytest.raises(error, match=problem):
        call(client)
