"""Reading what Slurm prints, and putting a demand in its terms. Real Slurm runs in tests/slurm."""

import asyncio
import json
import subprocess
import sys
from contextlib import AsyncExitStack
from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest

from fleet_provider.actions.job_finder import JobFinder
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.jobs.start import JobRequest
from fleet_provider.model.probe_result import SlurmNode
from fleet_provider.planning.jobs.job import Job, NoSuchJob, Rank, Submission
from fleet_provider.planning.jobs.queue_row import QueueRow
from fleet_provider.schedulers.ray.jobs import RayJobs
from fleet_provider.schedulers.slurm.job import Submitted, hosts_in, read_jobs, row_of, squeue_format
from fleet_provider.schedulers.slurm.job_host import Controller
from fleet_provider.schedulers.slurm.jobs import SlurmJobs
from fleet_provider.schedulers.slurm.placement import place
from tests.support.snapshots import IDLE, demand, fleet, probe

SEPARATOR = "|5eed|"
MEMBER = probe(slurm=SlurmNode("lab-0", "lab-0"))
LAB = fleet("lab", MEMBER, MEMBER, MEMBER, blocks=4)
OURS = Submitted("fffffffe", "dev1", "python train.py", 2, None, "lab-2", None, True)
AWKWARD = "a|b JobState=COMPLETED %j\n7|x| \r'\" ExitCode=0:0"


def live(**given):
    usual = {"ArrayJobID": 7, "JobID": 7, "ArrayTaskID": "N/A", "UserName": "ops", "State": "RUNNING"}
    usual |= {"exit_code": 0, "RestartCnt": 0, "SubmitTime": 100, "NumNodes": 1, "WorkDir": "/w"}
    names = (field.partition(":")[0] for field in squeue_format(SEPARATOR).split(","))
    return "".join(f"{(usual | given).get(name, '')}{SEPARATOR}" for name in names) + "\n"


def ended(state, *, number=7, name="x", nodes="lab-0", array="", code="0:0"):
    times = "StartTime=2026-01-01T02:00:00 EndTime=2026-01-01T02:00:09"
    return (
        f"JobId={number} UserId=ops(1000) GroupId=domain users(9) Name={name} JobState={state} "
        f"Partition=main TimeLimit=UNLIMITED {times} NodeList={nodes} NodeCnt=1 ProcCnt=1 "
        "WorkDir=/my work ReservationName= "
        f"Tres=cpu=1 Account= QOS= WcKey= Cluster=unknown SubmitTime=2026-01-01T02:00:00 "
        f"EligibleTime=unknown{array} DerivedExitCode=0:0 ExitCode={code} \n"
    )


def read(queue="", record="", submitted=""):
    return read_jobs(queue, SEPARATOR, record, "+0200", submitted)


def shown(*parts):
    return row_of(LAB.record, parts, "", "ops").as_json()


def test_a_name_may_hold_anything():
    first, second = read(live(Name=AWKWARD, Command=AWKWARD) + live(ArrayJobID=8, JobID=8))
    assert (first.name, first.command, first.state, second.id) == (AWKWARD, AWKWARD, "RUNNING", "8")
    (old,) = read(record=ended("FAILED", name=AWKWARD.replace("\n", " "), code="3:0"))
    assert (shown(old)["exit_code"], shown(old)["ended_at"]) == (3, "2026-01-01T00:00:09+00:00")
    assert old.outputs == ("/my work/slurm-7.out",)


def test_a_warning_before_the_jobs_hides_none():
    assert [job.id for job in read("squeue: error: a stray line\n" + live())] == ["7"]


@pytest.mark.parametrize(
    ("state", "code", "expected"),
    [
        ("FAILED", "768", ("failed", 3, False)),
        ("FAILED", "3:0", ("failed", 3, False)),
        ("FAILED", "0:9", ("failed", 137, False)),
        ("FAILED", "0", ("failed", 1, False)),
        ("TIMEOUT", "15", ("failed", 124, False)),
        ("NODE_FAIL", "0", ("failed", 1, True)),
        ("CANCELLED", "15", ("cancelled", 130, False)),
        ("COMPLETING", "0", ("running", None, False)),
        ("A_NEW_STATE", "0", ("running", None, False)),
    ],
)
def test_states(state, code, expected):
    job = shown(*read(live(State=state, exit_code=code, NodeList="lab-1")))
    assert (job["status"], job["exit_code"], job["lost"]) == expected


def test_a_restarted_job_is_as_squeue_has_it():
    tries = ended("NODE_FAIL", nodes="lab-[0-1]")
    (job,) = read(live(State="PENDING", Reason="BeginTime", RestartCnt=1), tries)
    assert [shown(job)[key] for key in ("status", "waiting_for", "restarts")] == ["starting", "BeginTime", 1]
    assert (job.nodes, job.earlier_nodes) == ((), ("lab-0", "lab-1"))
    assert read(record=ended("REQUEUED")) == []
    assert shown(*read(record=tries + ended("COMPLETED")))["restarts"] == 1


def test_our_record_gives_the_person_the_ranks_and_each_tasks_folder():
    record = f"7 {json.dumps(asdict(OURS))} /home/o ps/work\n8 {{broken\n9 []\n"
    (job,) = read(live(JobID=9, ArrayTaskID=3, NodeList="lab-[1-2]"), submitted=record)
    assert [shown(job)[key] for key in ("id", "user", "nodes", "folder")] == [
        *("7_3", "dev1", ["lab-2", "lab-1"], "/home/o ps/work/00000001-0")
    ]


def test_arrays():
    (waiting,) = read(live(ArrayTaskID="1,4-10:3%2", State="PENDING"))
    assert [task for task in range(12) if waiting.has_task(task)] == [1, 4, 7, 10]
    task = ended("FAILED", number=8, array=" ArrayJobId=7 ArrayTaskId=0", code="2:0")
    assert [job.id for job in read(record=task + ended("CANCELLED", nodes="(null)"))] == ["7_0", "7_[rest]"]
    (job,) = read(live(JobID=9, ArrayTaskID=3, Name="n", STDOUT="%x-%A-%3a.%%", STDERR="/e/%j"))
    assert job.outputs == ("/w/n-7-003.%", "/e/9")


def test_host_lists():
    assert hosts_in("a-1-[8-10,12],b[01-02],c") == ("a-1-8", "a-1-9", "a-1-10", "a-1-12", "b01", "b02", "c")


@pytest.mark.parametrize(
    ("asked", "options"),
    [
        (demand(2), "--exclusive --gres=gpu:8"),
        (demand(1, "H100:3"), "--gres=gpu:h100:3"),
        (demand(1, "H100"), "--gres=gpu:h100:2"),
        (demand(1, "0"), ""),
        (
            replace(demand(2, 1), on=(frozenset({2}), frozenset({0}))),
            "--gres=gpu:1 --nodelist=lab-2,lab-0 --exclude=lab-1",
        ),
    ],
)
def test_a_demand_in_the_terms_of_sbatch(asked, options):
    assert " ".join(place(LAB, asked).options[2:]) == options


def test_a_job_waits_for_a_node_that_is_down_but_not_for_one_that_will_never_do():
    assert len(place(fleet("lab", MEMBER, None), demand(2)).nodes) == 2
    assert "1 not in Slurm" in place(fleet("lab", MEMBER, IDLE), demand(2))
    assert "3 without such GPUs" in place(LAB, demand(1, "H100:9"))
    assert "placement: cluster" in place(fleet("lab", MEMBER, MEMBER, placement="any"), demand(2))


@pytest.mark.parametrize("fields", [{"array": "1-"}, {"array": "1 --uid=0"}, {"array": ""}, {"restarts": -1}])
def test_bad_options_are_refused(fields):
    with pytest.raises(FleetError, match=f"--{next(iter(fields))} takes"):
        JobRequest(demand(), ("true",), "dev1", **fields)


class Launcher:
    """Has one running job of dev1's, with no name."""

    unseen = {}  # noqa: RUF012

    def __init__(self, job_id):
        job = Submission(job_id, "dev1", "sleep", 1, 100)
        self.row = QueueRow.of(LAB.record, Job(job, (Rank(job, 0, "ops", "running"),)))

    async def find(self, word, only_names=False):
        return self if self.row.job.submission.id.startswith(word) and not only_names else None


class Listed(Controller):
    login = "ops"

    def __init__(self, jobs, silence):
        super().__init__(SimpleNamespace(record=LAB.record), "lab-0", "")
        self._jobs, self._silence = jobs, silence

    async def jobs(self, number=None):
        return [job for job in self._jobs if number in (None, job.number)], self._silence


def finder(launched, jobs=(), silence=""):
    class Slurm(SlurmJobs):
        async def controller(self, fleet):
            return Listed(jobs, silence)

    slurm = Slurm([(LAB.record, "lab-0")], "dev1", AsyncExitStack(), names_fleets=False)
    return JobFinder(Launcher(launched), slurm, RayJobs([]))


def id_of(finding):
    return asyncio.run(finding).row.job.submission.id


def test_a_number_never_means_the_start_of_a_launchers_id_even_if_slurm_is_silent():
    silent = finder("12345678", silence="It is down.")
    assert id_of(silent.find("12345678")) == id_of(replace(silent, slurm=None).find("12")) == "12345678"
    for word in ("12", "12_3", "lab/12"):
        with pytest.raises(NoSuchJob, match="Slurm on lab: It is down"):
            id_of(silent.find(word))


@pytest.mark.parametrize(("word", "meant"), [("007a", "7"), ("007", "007a1234"), ("007a1", "007a1234")])
def test_a_name_in_slurm_comes_before_the_start_of_an_id(word, meant):
    assert id_of(finder("007a1234", read(live(Name="007a"))).find(word)) == meant


def test_a_name_of_several_running_jobs_means_none_of_them():
    jobs = read(live(Name="tune") + live(Name="tune", ArrayJobID=8, JobID=8))
    with pytest.raises(FleetError, match="Give one of: 7, 8"):
        id_of(finder("007a1234", jobs).find("tune"))


def test_cancel_does_not_guess_at_a_name_while_slurm_is_silent():
    silent = finder("a1b2c3d4", read(record=ended("COMPLETED", name="tune")), "It is down.")
    assert [id_of(silent.find(word)) for word in ("tune", "a1")] == ["7", "a1b2c3d4"]
    assert [id_of(silent.find_surely(word)) for word in ("lab/7", "a1b2c3d4")] == ["7", "a1b2c3d4"]
    for word in ("tune", "a1"):
        with pytest.raises(FleetError, match=f"may have a job named {word}"):
            id_of(silent.find_surely(word))


def test_slurms_jobs_are_not_loaded_with_the_commands():
    code = "import sys, fleet_provider.cli.commands.run; print(*sys.modules)"
    assert "schedulers.slurm.job" not in subprocess.check_output([sys.executable, "-c", code], text=True)
