"""A team's cluster from `up` to `destroy`, through the real engine and commands. The tests run in order."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.hosts_apart.machines import FABRIC_NETWORK
from tests.support.polling import eventually

PROGRAM = """
from pulumi_fleet import SlurmCluster

fleet = Fleet(
    "lab", name="lab", placement="cluster", ssh_config={hosts!r}, users={users!r}, job_dir="/shared/jobs"
)
# By default a requeued job waits a minute, and then up to another for the scheduler's next round.
quick = ["AuthInfo=cred_expire=10", "SchedulerParameters=sched_interval=2"]
SlurmCluster("slurm", fleet=fleet, extra_conf=quick)
"""
LOCKED_ACCOUNTS = re.compile(
    r"etc/(passwd|group|g?shadow|sub[ug]id)-?|etc/pulumi-fleet(/users.*)?|var/log/(last|fail)log"
)
LOWEST_ID_OF_USERS = 2_000_000_000


class Person:
    """Has a key and the fleet's export, and neither the stack nor the key that deploys."""

    def __init__(self, lab, name):
        self.name, self.folder = name, lab.directory / name
        self.key, self.public_key = lab.new_key(name)
        self.folder.mkdir()

    def on(self, host, command):
        return host.run(command, self.name, self.key)

    def command(self, verb, *arguments):
        login = ["--from", "../fleets.json", "--user", self.name, "--identity-file", self.key]
        command = [Path(sys.executable).with_name("pulumi-fleet"), verb, *login, *arguments]
        command = ["env", "PULUMI_FLEET_SSH_CONFIG=/dev/null", *command]
        done = subprocess.run(command, cwd=self.folder, text=True, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


class Load:
    """Jobs that each hold a GPU until `go`."""

    def __init__(self, lab, name, group=1):
        self.folder, self.command = lab.shared / name, f"/shared/hold_gpu.sh /shared/{name} {group}"
        self.folder.mkdir()
        self.folder.chmod(0o777)
        for file in ("started", "finished"):
            (self.folder / file).touch()
            (self.folder / file).chmod(0o666)

    def sbatch(self, person, host, count):
        submit = f"sbatch --parsable --gres=gpu:1 --output=/shared/%j.out {self.command}"
        return person.on(host, " && ".join([submit] * count)).split()

    def started(self):
        """Each job's id, user, host and GPU."""
        return [line.split() for line in (self.folder / "started").read_text().splitlines()]

    def finished(self):
        return (self.folder / "finished").read_text().split()

    def await_starts(self, count):
        for step in range(1, count + 1):
            eventually(lambda step=step: len(self.started()) >= step)

    def go(self):
        (self.folder / "go").touch()


class Team:
    def __init__(self, lab, stack):
        self.lab, self.stack = lab, stack
        self.one, self.two, self.three = (lab.add(name, gpus=2) for name in ("one", "two", "three"))
        self.dev1, self.dev2 = Person(lab, "dev1"), Person(lab, "dev2")
        self.before = {host: contents(host) for host in lab.machines.values()}
        for file in ("slurm/hold_gpu.sh", "hosts_apart/all_reduce.py"):
            shutil.copy(Path(__file__).parents[1] / file, lab.shared)

    def declare(self, *hosts):
        users = {"dev1": [self.dev1.public_key], "dev2": {"keys": [self.dev2.public_key], "sudo": True}}
        ssh_config = {"hosts": [host.name for host in hosts], "network": FABRIC_NETWORK}
        self.stack.program(PROGRAM.format(hosts=ssh_config, users=users))

    def export(self):
        done = self.stack.command(
            "export", "--format", "json", "--output", self.lab.directory / "fleets.json"
        )
        assert done.returncode == 0, done.stderr

    def nodes(self):
        return dict(line.split() for line in self.dev1.on(self.one, "sinfo -hN -o '%N %T'").splitlines())

    def queue(self, options=""):
        return self.dev1.on(self.one, f"squeue -hr -o %T {options}").split()

    def await_success(self, load, count):
        """Each job started once, and Slurm saw it succeed."""
        load.await_starts(count)
        eventually(lambda: not self.queue())
        jobs = [job for job, *_ in load.started()]
        assert len(set(jobs)) == count and sorted(load.finished()) == sorted(jobs)
        assert set(self.queue("-t all")) == {"COMPLETED"}


def contents(host):
    """The host's processes, and its files but for the users' own. Of /usr and /etc, only what was changed."""
    found, below = {}, (Path("/"), Path(os.environ["SLURM_PACKAGES"]))
    for folder in ("etc", "usr", "var", "home", "root", "tmp", "opt", "srv", ".local"):
        for path in (host.root / folder).rglob("*"):
            name = path.relative_to(host.root)
            # An overlay copies a folder when something is written in it.
            is_copy = folder in ("etc", "usr") and any((layer / name).is_dir() for layer in below)
            if not is_copy and path.lstat().st_uid < LOWEST_ID_OF_USERS:
                found[str(name)] = (path.lstat().st_mode, path.is_file() and path.read_bytes())
    # The process that keeps a closing mark ends within a second of the mark.
    eventually(lambda: host.ssh("pgrep -f 'leases/[c]losing'").returncode == 1)
    passing = host.run("ps -eo comm=; find /run /dev/shm ! -path '/run/sudo*'").split()
    return found | dict.fromkeys(passing, "")


def changes(team, host):
    before, now = team.before[host], contents(host)
    changed = {name for name in before | now if before.get(name) != now.get(name)}
    return sorted(name for name in changed if not LOCKED_ACCOUNTS.fullmatch(name))


@pytest.fixture(scope="module")
def team(lab, stack):
    team = Team(lab, stack)
    team.declare(team.one, team.two)
    stack.preview()
    assert changes(team, team.one) == [] and not team.one.home("dev1").exists()
    stack.up()
    team.export()
    return team


@pytest.fixture(autouse=True)
def _ends_at_a_failure(request, team):
    """A step that fails leaves jobs behind, for which the next would wait."""
    failures = request.session.testsfailed
    if vars(team).setdefault("failures_at_start", failures) < failures:
        pytest.skip("An earlier step failed.")


def test_each_user_has_the_same_id_everywhere_and_plain_slurm_commands(team):
    assert team.nodes() == {"lab-0": "idle", "lab-1": "idle"}
    report = (
        "srun -N2 --gres=gpu:2 sh -c 'echo $(hostname) $(id -u) $CUDA_VISIBLE_DEVICES $NCCL_SOCKET_IFNAME'"
    )
    for person, host in ((team.dev1, team.one), (team.dev2, team.two)):
        uid = person.on(host, "id -u")
        seen = sorted(person.on(host, report).replace("=", "").splitlines())
        assert seen == [f"one {uid} 0,1 fabric0", f"two {uid} 0,1 fabric0"]
    assert team.dev1.on(team.two, "sudo -n id -u || echo refused") == "refused"
    assert team.dev2.on(team.two, "sudo -n id -u") == "0"
    team.stack.preview("--expect-no-changes")


def test_twenty_jobs_share_four_gpus_after_their_submitters_have_gone(team):
    load = Load(team.lab, "twenty", group=4)
    load.sbatch(team.dev1, team.two, 6)
    load.sbatch(team.dev2, team.one, 4)
    team.dev1.command("run", "--gpu", "1", "--detach", load.command)
    team.dev2.command("run", "--gpu", "1", "--detach", "--array", "1-9", load.command)
    load.await_starts(4)
    assert Counter(team.queue()) == {"RUNNING": 4, "PENDING": 16}
    listed = json.loads(team.dev1.command("queue", "--all-users", "--active", "--json"))["jobs"]
    # The array's nine waiting tasks are one row.
    assert Counter(job["status"] for job in listed) == {"running": 4, "starting": 8}
    for host in (team.one, team.two):
        eventually(lambda host=host: host.ssh("pgrep -f '^sshd: (dev|ops)'").returncode == 1)

    load.go()
    team.await_success(load, 20)
    started = load.started()
    assert Counter(user for _, user, *_ in started) == {"dev1": 7, "dev2": 13}
    for first in range(0, 20, 4):
        gpus = sorted(f"{host}:{gpu}" for *_, host, gpu in started[first : first + 4])
        assert gpus == ["one:0", "one:1", "two:0", "two:1"]


def test_torchrun_spans_two_nodes(team):
    log = team.dev1.command("run", "--nodes", "2", "--gpu", "1", "--", "torchrun", "/shared/all_reduce.py")
    assert {"[lab-0] sum 11 on one", "[lab-1] sum 11 on two"} <= set(log.splitlines())


def test_a_failed_job_is_requeued_and_finds_its_checkpoint(team):
    train = "if [ -e checkpoint ]; then echo resumed; else touch checkpoint; echo failing; exit 3; fi"
    log = team.dev2.command("run", "--gpu", "1", "--name", "fit", "--restarts", "1", train)
    assert re.fullmatch(r"failing\n.* exited with 3\. Restart 1 of 1 follows\.\nresumed\n", log), log
    (job,) = (job for job in json.loads(team.dev2.command("queue", "--json"))["jobs"] if job["name"] == "fit")
    assert (job["scheduler"], job["status"], job["restarts"]) == ("slurm", "succeeded", 1)


def test_a_host_joins_and_another_leaves_under_load_and_no_job_is_lost(team):
    load = Load(team.lab, "moving")
    load.sbatch(team.dev1, team.one, 10)
    load.await_starts(4)
    team.declare(team.one, team.two, team.three)
    team.stack.up()
    load.await_starts(6)
    assert [host for _, _, host, _ in load.started()[4:]] == ["three", "three"]

    team.declare(team.one, team.three)
    with team.stack.start("up", "--yes", "--skip-preview") as up:
        try:
            while up.poll() is None and team.nodes()["lab-1"] != "draining":
                time.sleep(0.5)
            assert Counter(team.queue()) == {"RUNNING": 6, "PENDING": 4}
        finally:
            load.go()
        said = up.communicate()[0]
    assert up.returncode == 0, said
    team.await_success(load, 10)
    assert "two" not in [host for _, _, host, _ in load.started()[6:]]
    eventually(lambda: team.nodes() == {"lab-0": "idle", "lab-2": "idle"})
    assert team.two.ssh("pgrep 'slurm|munged'").returncode == 1


def test_destroy_is_refused_while_a_job_only_waits_and_slurm_goes_on(team):
    load = Load(team.lab, "refused")
    job = team.dev1.on(team.three, f"sbatch --parsable --hold --gres=gpu:1 --output=/dev/null {load.command}")
    assert "PULUMI_FLEET_FORCE" in team.stack.destroy(fails=True)
    load.go()
    team.dev1.on(team.three, f"scontrol release {job}")
    load.sbatch(team.dev2, team.one, 1)
    team.await_success(load, 2)
    eventually(lambda: team.nodes() == {"lab-0": "idle", "lab-2": "idle"})


def test_destroy_leaves_only_what_was_there_and_the_users_files(team):
    team.dev1.on(team.one, "echo mine >notes")
    team.stack.destroy()
    assert team.stack.resources() == []
    for host in team.lab.machines.values():
        assert not (left := changes(team, host)), f"{host.name}: {left}"
        assert host.ssh("true", "dev1", team.dev1.key).returncode != 0
    assert (team.one.home("dev1") / "notes").read_text() == "mine\n"
