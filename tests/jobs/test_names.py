"""Named jobs, silent hosts and old folders, on OpenSSH."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack, closing

import pytest

from fleet_provider.actions.jobs import cancel_jobs, list_jobs
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.kept_connections import KEPT, KeptConnections
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.planning.jobs.job import NoSuchJob
from fleet_provider.planning.jobs.selection import NoRoom
from tests.support.commands import json_of
from tests.support.job_fleets import cluster, deployed
from tests.support.polling import until
from tests.support.researcher import Researcher

COUNT = "echo x >>count; echo $NODE_RANK $(wc -l <count)"


def researcher(rack, *hosts, **fields):
    return Researcher(rack.directory, deployed(**cluster(rack, *hosts, name="lab", **fields)))


def test_a_rerun_finds_its_folders_waits_for_them_and_never_runs_twice(rack):
    dev = researcher(rack, *(rack.add(name, gpus=2) for name in "abc"))
    assert dev.run(COUNT, name="tune", on=("lab:2", "lab-1")) == {"lab-2": "0 1\n", "lab-1": "1 1\n"}
    assert dev.run(COUNT, 2, name="tune") == {"lab-2": "0 2\n", "lab-1": "1 2\n"}
    assert [text for text in dev.log.warnings if "tune" in text] == []
    theirs = dev.start("sleep 100", name="tune", user="dev2", on=("lab:2",)).submission.id
    assert dev.logs("tune") == {"lab-2": "0 2\n", "lab-1": "1 2\n"}
    with pytest.raises(NoRoom, match=r"lab-2 \(busy\)"):
        dev.start("true", name="tune")

    async def wait_for_it():
        waiting = asyncio.create_task(dev.running("sleep 100", name="tune", wait=True))
        await until(lambda: dev.log.infos)
        await cancel_jobs(dev.source, [theirs], Silent(), all_users=True)
        return (await waiting).job

    job = asyncio.run(wait_for_it())
    listed = dev.find("tune").as_json()
    assert (listed["id"], listed["name"], listed["gpus"]) == (job.submission.id, "tune", {"lab-2": [0, 1]})
    assert listed["folder"] == str(next(rack.hosts["c"].home.rglob("count")).parent)
    with pytest.raises(FleetError, match=f"tune \\({job.submission.id}\\) is still running"):
        dev.start("true", name="tune", on=("lab:0",))
    other = dev.start("sleep 100").submission.id
    done, failures = dev.cancel("tune", "nothing", other, job.submission.id)
    assert [(one.row.job.status, one.was_active) for one in done] == [("cancelled", True)] * 2
    assert {word: type(error) for word, error in failures.items()} == {"nothing": NoSuchJob}


def test_with_a_shared_job_dir_any_node_will_do_and_has_the_log_of_one_that_is_down(rack, tmp_path):
    hosts = [rack.add(name) for name in "abc"]
    dev = researcher(rack, *hosts, job_dir=str(tmp_path / "jobs"))
    dev.run(COUNT, name="tune")
    hosts[0].stop()
    assert dev.logs("tune") == {"lab-0": "0 1\n"}
    assert dev.run(COUNT, name="tune") == {"lab-1": "0 2\n"}


def test_the_commands_save_each_ranks_log_and_cancel_several_jobs(rack, tmp_path):
    dev = researcher(rack, rack.add("a"), rack.add("b"))
    dev.run("printf 'rank %s' $NODE_RANK", 2, name="pair")
    files = json_of("logs", "pair", "--download", tmp_path / "logs", "--from", dev.export)["files"]
    assert [(tmp_path / file).read_text() for file in files] == ["rank 0", "rank 1"]
    job = dev.start("sleep 100").submission.id
    told = json_of("cancel", job, "pair", "nothing", "--from", dev.export, code=1)
    assert [one["status"] for one in told["jobs"]] == ["cancelled", "succeeded"]
    assert list(told["errors"]) == ["nothing"]


def test_a_silent_host_is_passed_over_and_a_slow_one_is_not(rack):
    slow, _, silent = (
        rack.add("a", rc="[ ! -e ~/slow ] || { rm ~/slow; sleep 1; }"),
        rack.add("b"),
        rack.add("c"),
    )
    # Were the silent host awaited, the test would outlast its time limit.
    dev = researcher(rack, slow, rack.hosts["b"], silent, timeouts={"connect": 3000, "probe": 3000})
    (slow.home / "slow").touch()
    silent.send_signal(signal.SIGSTOP)
    assert [rank.node for rank in dev.start("sleep 100").ranks] == ["lab-0"]
    assert dev.log.warnings == [f"Did not wait for 127.0.0.1:{silent.port}, where no answer came."]
    assert [rank.node for rank in dev.start("sleep 100", name="tune").ranks] == ["lab-1"]
    assert (dev.find("tune").job.status, dev.log.warnings) == ("running", [])

    async def with_no_room_elsewhere():
        running = asyncio.create_task(dev.running("true"))
        await until(lambda: len(dev.log.statuses) > 0)
        silent.send_signal(signal.SIGCONT)
        return (await running).job

    assert [rank.node for rank in asyncio.run(with_no_room_elsewhere()).ranks] == ["lab-2"]


@pytest.mark.parametrize("hang", ["in its login", "in its shell", "on a kept connection"])
def test_a_host_that_hangs_after_its_greeting_is_passed_over_too(rack, hang):
    bad, good = rack.add("a", rc="[ ! -e ~/hang ] || sleep 100"), rack.add("b")
    dev = researcher(rack, bad, good, timeouts={"connect": 3000, "probe": 20})

    async def start():
        async with AsyncExitStack() as stack:
            if hang == "in its shell":
                (bad.home / "hang").touch()
            elif hang == "in its login":
                bad.stop()
                server = await asyncio.start_server(greet, bad.hostname, bad.port)
                stack.callback(server.close)
            else:
                KEPT.set(kept := KeptConnections())
                stack.push_async_callback(kept.close)
                await list_jobs(dev.source, None, Silent(), all_users=False, active=False)
                bad.send_signal(signal.SIGSTOP)
            return (await dev.running("true")).job

    async def greet(reader, writer):
        writer.write(b"SSH-2.0-OpenSSH_9.2\r\n")
        with closing(writer):
            await reader.read()

    assert [rank.node for rank in asyncio.run(start()).ranks] == ["lab-1"]
    assert dev.log.warnings == [f"Did not wait for 127.0.0.1:{bad.port}, where no answer came."]


def test_clean_asks_first_and_spares_what_is_new_named_running_or_anothers(rack):
    host = rack.add("a", gpus=4)
    dev = researcher(rack, host, blocks=4)
    keep = 'touch "$PULUMI_FLEET_JOB_DIR/result"'

    def finished(**fields):
        return dev.ended(dev.start(keep, gpu="1", **fields).submission.id).job.ranks[0].folder

    old, named, theirs = finished(), finished(name="tune"), finished(user="dev2")
    running = dev.start("sleep 100", gpu="1", name="busy").ranks[0].folder
    assert dev.clean(named=True, all_users=True).folders == ()
    with pytest.raises(FleetError, match="Nothing was changed"):
        dev.clean(lambda question: old not in question, older_than="0s")
    assert [one.path for one in dev.clean(older_than="0s", dry_run=True).folders] == [old]
    folders = [old, named, theirs, running]
    for gone, options in enumerate([{}, {"named": True}, {"named": True, "all_users": True}]):
        assert list(map(os.path.exists, folders)) == [False] * gone + [True] * (4 - gone)
        assert [one.path for one in dev.clean(older_than="0s", **options).folders] == [folders[gone]]
    assert list(map(os.path.exists, folders)) == [False, False, False, True]
