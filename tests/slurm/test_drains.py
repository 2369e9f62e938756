"""No operation of a fleet loses a job of real Slurm. The tests share one cluster."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from fleet_provider.engine.saved import outputs_of
from fleet_provider.errors import FleetError
from fleet_provider.hosts.operations import Hosts
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint
from tests.hosts_apart.machines import FABRIC_NETWORK
from tests.operating.helpers import invoke
from tests.slurm.servers import ADMIN, PLAIN
from tests.support.commands import share
from tests.support.deployment import Deployment
from tests.support.polling import eventually
from tests.support.slurm_nodes import BareCluster

DRAIN = "/etc/pulumi-fleet/slurm/drain"


class Cluster:
    def __init__(self, lab):
        self.lab, self.fleet, self.slurm = lab, Deployment("lab"), BareCluster()
        self.hosts = [lab.add(name, gpus=2) for name in ("one", "two", "three")]
        self.head = self.hosts[0]
        self.fleet.up(**self.fields(0, 1, 2))
        for num, host in enumerate(self.hosts):
            self.slurm.install(f"lab-{num}", self.login(num), host.internal_ip)
        self.slurm.configure(extra=("HealthCheckInterval=10", "SchedulerParameters=batch_sched_delay=0"))
        eventually(lambda: set(self.slurm.states().values()) == {"idle"})
        self.file = share(lab.directory / "lab.json", self.fleet)

    def fields(self, *nums, drain=600):
        hosts = {"hosts": [self.hosts[num].name for num in nums], "network": FABRIC_NETWORK}
        timeouts = {"drain": drain, "probe": 30}
        return {"name": "lab", "placement": "cluster", "ssh_config": hosts, "timeouts": timeouts}

    def login(self, num, user=ADMIN):
        return Endpoint(self.hosts[num].name, user=user, identity_file=str(self.lab.identity_file))

    def call(self, method, num, *arguments, user=ADMIN):
        async def main():
            async with Connections(30, {}) as connections:
                return await getattr(Hosts(connections, 30), method)(self.login(num, user), *arguments)

        return asyncio.run(main())

    def command(self, *words, code=0):
        return invoke(*words, "--from", self.file, code=code)

    def reason(self, num):
        return self.head.run(f"sinfo -h -n lab-{num} -o %E")

    def checked(self, num):
        """Runs the health check, rather than wait for Slurm to, and returns the reason."""
        return self.hosts[num].run(f"{DRAIN} && sinfo -h -n lab-{num} -o %E")

    def on_all(self, command):
        with ThreadPoolExecutor() as pool:
            return [done.returncode for done in pool.map(lambda host: host.ssh(command), self.hosts)]

    def submit(self, options, script="sleep 600"):
        return self.head.run(f"sbatch --parsable -o /dev/null {options} --wrap '{script}'", PLAIN)

    def start(self, options, script="sleep 600"):
        job = self.submit(options, script)
        eventually(lambda: self.head.run(f"squeue -h -j {job} -o %T") == "RUNNING")
        return job

    def empty(self):
        self.head.run(f"scancel -u {PLAIN}")
        eventually(lambda: not self.head.run("squeue -h"))


@pytest.fixture(scope="module")
def made(lab):
    return Cluster(lab)


@pytest.fixture
def cluster(made):
    yield made
    made.empty()


def test_jobs_show_with_their_gpus_and_keep_the_fleet_and_its_controller(cluster):
    job = cluster.start("-w lab-1 --gres=gpu:1")
    named = cluster.submit("-H -w lab-[0,2] -N2")
    cluster.hosts[1].run("sed -i '1i export SQUEUE_USERS=root' .bashrc", ADMIN)
    shown = cluster.command("status", "--json").json["fleets"][0]
    assert [node["status"] for node in shown["instances"]] == ["idle", "busy", "idle"]
    assert shown["instances"][1]["reason"] == f"Slurm job {job} of {PLAIN}"
    assert cluster.command("gpus", "--json").json["free"] == 5
    assert "2 of 3 free" in cluster.command("select", "--nodes", 3, "--gpu", "L4:2", code=1).stderr
    with pytest.raises(FleetError, match="one: Slurm's controller, with 2 jobs running or waiting"):
        cluster.fleet.destroy()
    with pytest.raises(FleetError, match=f"three: Slurm job {named} of {PLAIN} waits for it"):
        cluster.fleet.preview(**cluster.fields(0, 1))
    cluster.empty()
    with pytest.raises(FleetError, match="lab-0 runs Slurm's controller, and so is the last node to go"):
        cluster.fleet.preview(**cluster.fields(1, 2))


def test_a_closed_node_starts_no_job_and_a_closed_controller_takes_none_until_the_mark_goes(cluster):
    assert cluster.call("close", 1, "a1", None).slurm.state == "idle+drain"
    job = cluster.submit("-w lab-1", "true")
    cluster.start("-w lab-2")
    assert cluster.head.run(f"squeue -h -j {job} -o %T") == "PENDING"
    cluster.call("close", 0, "a1", None)
    assert "partition not available" in cluster.head.ssh("sbatch --wrap true", PLAIN).stderr
    # As when the command that closed them has died: one mark grows old, and the other lapses.
    mark = "/var/tmp/pulumi-fleet-shared/leases/closing-a1"
    cluster.hosts[1].run(f"rmdir {mark}")
    cluster.head.run(f"touch -d '2 minutes ago' {mark}")
    assert "about to be stopped" in cluster.checked(0)
    cluster.submit("-H")
    cluster.call("close", 0, "a2", None)
    assert "partition not available" in cluster.head.ssh("sbatch --wrap true", PLAIN).stderr
    cluster.call("reopen", 0, "a*")
    cluster.submit("-H")
    eventually(lambda: cluster.head.run(f"squeue -h -t all -j {job} -o %T") == "COMPLETED")
    assert "sudo" in cluster.call("close", 1, "a2", None, user=PLAIN).slurm.untold
    cluster.call("reopen", 1, "a2")


def test_a_cordon_and_a_fault_drain_with_their_reason_and_an_administrators_drain_stays(cluster):
    cluster.command("cordon", "lab:1", "--reason", 'bad "fan" $(reboot)')
    assert cluster.reason(1).endswith(": bad 'fan' $(reboot)")
    cluster.hosts[1].devices.add_health_fault("ecc-errors")
    cluster.fleet.refresh()
    cluster.command("uncordon", "lab:1")
    assert cluster.reason(1) == f"pulumi-fleet: {cluster.fleet.instances[1]['reason']}"
    cluster.hosts[1].devices.clear_health_fault()
    cluster.head.run("scontrol update nodename=lab-2 state=drain reason=firmware")
    cluster.command("cordon", "lab:2")
    cluster.command("uncordon", "lab:2")
    cluster.fleet.refresh()
    assert (cluster.reason(1), cluster.reason(2)) == ("none", "firmware")
    assert cluster.command("gpus", "--json").json["free"] == 4
    cluster.head.run("scontrol update nodename=lab-2 state=resume")


def test_a_released_launcher_is_kept_off_and_a_job_that_got_past_it_drains_the_node(cluster):
    leases = "/var/tmp/pulumi-fleet-shared/leases"
    # This is all that a released client knows to obey.
    assert cluster.hosts[1].ssh(f"flock -n {leases}/closing-slurm true").returncode == 1
    hold = f"mkdir {leases}/0badf00d; setsid flock {leases}/0badf00d sleep 600 >/dev/null 2>&1 &"
    cluster.hosts[1].run(hold)
    eventually(lambda: "a job of `pulumi-fleet run`" in cluster.checked(1))
    cluster.hosts[1].run(f"rmdir {leases}/0badf00d")
    assert cluster.checked(1) == "none"


def test_the_health_check_drains_a_node_for_as_long_as_it_lacks_a_mount(cluster):
    entry = "/etc/pulumi-fleet/mounts/data"
    files = "echo /data >path; echo /data >target; echo nfs rw >traits"
    cluster.hosts[1].run(f"mkdir -p {entry} && cd {entry} && {files}")
    assert cluster.checked(1) == "pulumi-fleet: its mount /data is not usable"
    cluster.hosts[1].run(f"rm -r {entry}")
    assert cluster.checked(1) == "none"


def test_the_idle_rule_sees_waiting_and_short_jobs_and_keeps_the_controller_for_last(cluster):
    def idle():
        """The first look may still see the end of a job."""
        return [code == 0 for code in cluster.on_all(f"{DRAIN} is_idle || {DRAIN} is_idle")]

    assert idle() == [True, True, True]
    assert cluster.on_all(f"{DRAIN} is_last") == [1, 0, 0]
    cluster.submit("-H")
    assert idle() == [False, True, True]
    cluster.head.run("srun -w lab-2 sleep 1", PLAIN)
    assert cluster.hosts[2].ssh(f"{DRAIN} is_idle").returncode == 1
    cluster.start("-w lab-1 --exclusive")
    assert idle() == [False, False, True]
    cluster.submit("-N3")
    assert idle() == [False, False, False]


def test_a_host_that_is_down_and_behind_on_access_comes_back_drained(cluster):
    host, record = cluster.hosts[2], cluster.fleet.record
    host.stop()
    behind = (*record.nodes[:2], replace(record.nodes[2], access_due=7))
    cluster.fleet.outputs = outputs_of(replace(record, nodes=behind))
    cluster.fleet.refresh()
    host.start()
    cluster.slurm.configure()
    assert "has yet to lose access" in cluster.checked(2)
    host.run("echo 7 >/etc/pulumi-fleet/revoked; chmod 644 /etc/pulumi-fleet/revoked")
    cluster.fleet.refresh()
    assert cluster.reason(2) == "none"


def test_a_host_leaves_under_load_without_the_loss_of_a_job(cluster):
    fleet, release = cluster.fleet, cluster.lab.shared / "release"
    long = cluster.start("-w lab-2", "until [ -e /shared/release ]; do sleep 0.2; done")
    cluster.submit("--array=1-1000 --gres=gpu:1", "sleep 1")
    assert fleet.preview(**cluster.fields(0, 1)) == "update"
    assert "are drained first" in str(fleet.log) and cluster.reason(2) == "none"
    with pytest.raises(FleetError, match=rf"(?s)still in use after 1s.*Slurm job {long} .*Cordoned .*three"):
        fleet.up(**cluster.fields(0, 1, drain=1))
    assert "it is to leave the fleet" in cluster.reason(2)
    cluster.command("uncordon", "lab:2")
    with ThreadPoolExecutor() as pool:
        update = pool.submit(fleet.up, **cluster.fields(0, 1))
        eventually(lambda: any("waiting for Slurm's jobs on three" in line for line in fleet.log.statuses))
        release.touch()
        assert update.result() == "update"
    assert cluster.checked(2) == "pulumi-fleet: it has left the fleet"
    assert set(cluster.head.run("squeue -h -t all -w lab-2 -o %T").split()) <= {"COMPLETED", "CANCELLED"}
    assert cluster.head.run(f"squeue -h -t all -j {long} -o %T") == "COMPLETED"
    assert cluster.head.run("squeue -h -t PD")


def test_a_dead_controller_is_not_seen_and_keeps_a_worker_for_an_hour_with_a_word(cluster):
    busy, idle = cluster.hosts[1:]
    cluster.start("-w lab-1")
    eventually(lambda: "sleep 600" in busy.run("ps -eo args="))
    cluster.call("close", 0, "a3", None)
    cluster.head.stop()
    seen = cluster.call("look", 1)
    assert seen.blind_spots == ("Slurm's jobs: its controller on lab-0 did not answer",)
    with pytest.raises(FleetError, match=r"(?s)Cannot tell.*two: Slurm's jobs"):
        cluster.fleet.destroy()
    with pytest.raises(FleetError, match="lab-0 runs Slurm's controller"):
        cluster.fleet.preview(**cluster.fields(1))
    first = idle.ssh(f"{DRAIN} is_idle")
    assert (first.returncode, "controller on lab-0 does not answer" in first.stdout) == (1, True)
    later = f"touch -d '2 hours ago' /run/pulumi-fleet-drain/silent && {DRAIN} is_idle"
    with ThreadPoolExecutor() as pool:
        assert [done.returncode for done in pool.map(lambda host: host.ssh(later), (busy, idle))] == [1, 0]
    cluster.head.start()
    cluster.slurm.configure()
    eventually(lambda: cluster.reason(0) == "none")
    # The power cut may have undone the last changes to the queue.
    cluster.empty()
    cluster.start("-w lab-0")
