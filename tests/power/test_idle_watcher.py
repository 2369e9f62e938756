"""The real watcher, on sandbox nodes whose power-off reaches the sandbox cloud.

To show that a node stays up, a test waits for an idle one with twice its limit to stop.
"""

import asyncio
import os
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest

from fleet_provider.hosts.operations import Hosts, install_idle_rule
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.planning.launch.user_data import boot_report, user_data
from fleet_provider.planning.power.idle_rules import IdleRule
from tests.power.test_idle_rules import ACCOUNT
from tests.support.cloud_driver import eventually, new_driver, spec_with
from tests.support.node_mounts import leave_unsent_file
from tests.support.sshd import public_line

STOP = IdleRule(0.6, "jobs_and_ssh", down=False)
SLOWER = replace(STOP, seconds=1.5)


class Nodes:
    def __init__(self, sandbox, backend, count, machine_type=None, **fields):
        self.sandbox, self.backend, self.driver = sandbox, backend, new_driver(backend)
        spec, nums = spec_with(**{"nodes": count, **fields}), tuple(range(count))
        text = user_data(spec, public_line(sandbox.identity_file), backend, nums)
        request = self.driver.request(nums, spec=spec, offer=self.driver.offer(machine_type), user_data=text)
        self.machines = sorted(self.driver.cloud.launch(request), key=lambda machine: machine.num)
        eventually(lambda: "pending" not in self.states())
        self.guests = [sandbox.guests[machine.id] for machine in self.machines]
        for guest in self.guests:
            eventually(lambda guest=guest: guest.sshd.answering)

    def states(self):
        seen = {machine.id: machine for machine in self.driver.held().machines}
        found = [seen.get(machine.id) for machine in self.machines]
        return ["ended" if not m else "stopping" if m.is_stopping else m.state for m in found]

    def reach(self, num, state):
        eventually(lambda: self.states()[num] == state)

    def on(self, num, work):
        guest = self.guests[num]
        endpoint = Endpoint(
            guest.public_ip, self.sandbox.guests.port, "ubuntu", str(self.sandbox.identity_file)
        )

        async def main():
            async with Connections(30, {}) as connections:
                return await work(connections, endpoint)

        return asyncio.run(main())

    def install(self, num, rule):
        self.on(num, lambda *way: install_idle_rule(*way, self.backend, rule, 30))

    @contextmanager
    def session(self, num, command="true"):
        """Logged in with OpenSSH's own client, until the block ends."""
        login = ["-F", self.sandbox.ssh_config, "-i", self.sandbox.identity_file, "-l", "ubuntu"]
        lax = ["-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-q"]
        argv = ["ssh", *lax, *login, self.guests[num].public_ip, f"{command} && echo in && cat"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
            assert client.stdout.readline() == b"in\n"
            yield


def test_each_kind_of_work_keeps_its_node_up_until_it_ends(sandbox):
    nodes = Nodes(sandbox, "aws", 5)
    gpu, container, job, hung, idle = nodes.guests
    pid = gpu.start_gpu_process(memory_mib=10)
    container.start_container("ours", {"pulumi-fleet": "train"})
    idle.start_container("theirs")
    hung.hang_nvidia_smi()
    lease = job.host_dir / "shared/leases/one"
    with nodes.session(2, f"mkdir -p {lease} && exec 3<{lease} && flock 3"):
        for num in range(4):
            nodes.install(num, replace(STOP, wait_for="jobs"))
        nodes.install(4, SLOWER)
        nodes.reach(4, "stopped")
        assert nodes.states()[:4] == ["running"] * 4
    gpu.end_gpu_process(pid)
    container.end_container("ours")
    hung.hang_nvidia_smi(False)
    eventually(lambda: nodes.states() == ["stopped"] * 5)
    assert all(machine.stopped_at for machine in nodes.driver.held().machines)


def test_the_watcher_makes_nothing_through_a_link_that_a_login_has_left(sandbox, tmp_path):
    nodes, private = Nodes(sandbox, "aws", 1), tmp_path / "private"
    private.mkdir()
    os.utime(private, (0, 0))
    (nodes.guests[0].host_dir / "shared").mkdir(parents=True, exist_ok=True)
    (nodes.guests[0].host_dir / "shared/leases").symlink_to(private)
    nodes.install(0, STOP)
    nodes.reach(0, "stopped")
    assert private.stat().st_mtime == 0


def test_an_upload_keeps_a_node_from_ending_until_it_is_done_and_from_stopping_for_an_hour(sandbox):
    nodes = Nodes(sandbox, "aws", 3)
    notes = [leave_unsent_file(guest) for guest in nodes.guests]
    for note in notes[1:]:
        os.utime(note, (0, 0))
    for num, rule in enumerate([STOP, replace(STOP, down=True), SLOWER]):
        nodes.install(num, rule)
    nodes.reach(2, "stopped")
    assert nodes.states()[:2] == ["running"] * 2
    for note in notes:
        note.unlink()
    eventually(lambda: "running" not in nodes.states())


def test_after_a_stop_and_a_start_a_session_keeps_the_node_up_until_its_logout(sandbox):
    nodes = Nodes(sandbox, "aws", 2)
    nodes.install(0, STOP)
    nodes.reach(0, "stopped")
    nodes.guests[0].hang_nvidia_smi()  # Holds the node up until we are in.
    assert nodes.driver.cloud.start(nodes.machines[:1]) == {}
    nodes.reach(0, "running")
    nodes.guests[0].wait_until_booted()
    with nodes.session(0):
        nodes.guests[0].hang_nvidia_smi(False)
        nodes.install(1, SLOWER)
        nodes.reach(1, "stopped")
        assert nodes.states()[0] == "running"
    nodes.reach(0, "stopped")


def test_what_it_is_told_not_to_wait_for_does_not_keep_a_node_up(sandbox):
    nodes = Nodes(sandbox, "aws", 2)
    nodes.guests[1].start_gpu_process()
    with nodes.session(0):
        nodes.install(0, replace(STOP, wait_for="jobs"))
        nodes.install(1, replace(STOP, wait_for="none"))
        eventually(lambda: nodes.states() == ["stopped"] * 2)


def test_our_own_probes_do_not_reset_the_timer(sandbox):
    nodes = Nodes(sandbox, "aws", 1)
    nodes.install(0, SLOWER)

    async def watch(connections, endpoint):
        async def look_again_and_again():
            for _ in range(300):
                await Hosts(connections, 30).look(endpoint)

        await asyncio.gather(look_again_and_again(), look_again_and_again())

    with pytest.raises(HostError):
        nodes.on(0, watch)
    nodes.reach(0, "stopped")


def test_a_rule_is_changed_and_removed_in_place_and_the_same_one_keeps_its_timer(sandbox):
    nodes = Nodes(sandbox, "aws", 2)
    for _ in range(2):
        nodes.install(1, replace(STOP, seconds=3600))
    assert sum("systemctl restart" in line for line in nodes.guests[1].command_log if len(line) < 80) == 1
    pid = nodes.guests[0].start_gpu_process()
    nodes.install(0, STOP)
    nodes.install(0, None)
    nodes.guests[0].end_gpu_process(pid)
    nodes.guests[0].reboot()
    nodes.install(1, SLOWER)
    nodes.reach(1, "stopped")
    assert nodes.states()[0] == "running"
    assert not (nodes.guests[0].host_dir / "idle").exists()


@pytest.mark.parametrize("backend", ["aws", "gcp"])
def test_through_user_data_only_the_spare_nodes_of_one_launch_end(sandbox, backend):
    fields = {"gcp": ACCOUNT} if backend == "gcp" else {}
    size = {"min": 2, "target": 3}
    gated = "until [ -e go ]; do sleep 0.1; done"
    nodes = Nodes(sandbox, backend, 3, nodes=size, idle_duration=0, readiness="cloud", setup=gated, **fields)
    nodes.driver.cloud.end_on_poweroff(nodes.machines[2:], True)
    for guest in nodes.guests[:2]:
        (guest.home / "go").touch()
        assert eventually(lambda guest=guest: boot_report(guest.console)).setup_exit_code == 0
    assert nodes.states() == ["running"] * 3
    (nodes.guests[2].home / "go").touch()
    nodes.reach(2, "ended")
    assert nodes.states()[:2] == ["running"] * 2
    assert not any((guest.host_dir / "idle").exists() for guest in nodes.guests[:2])


def test_a_gcp_node_sends_the_discard_flag_and_loses_its_scratch_data_only_by_choice(sandbox):
    nodes = Nodes(sandbox, "gcp", 2, "a3-highgpu-8g", gcp=ACCOUNT)
    nodes.install(0, STOP)
    nodes.install(1, replace(STOP, discard_local_ssd=True))
    eventually(lambda: nodes.states() == ["stopped"] * 2)
    stops = [call.parameters for call in sandbox.faults.calls if call.action == "instances.stop"]
    assert sorted((stop["path"][-1], stop["discardLocalSsd"]) for stop in stops) == [
        ("0", "false"),
        ("1", "true"),
    ]
    assert [vm.local_ssd_erased for vm in sandbox.gcp.instances()] == [False, True]


def test_a_gcp_node_without_the_right_powers_off_unless_that_would_erase_what_is_to_be_kept(sandbox):
    nodes = Nodes(sandbox, "gcp", 2, "a3-highgpu-8g", gcp=ACCOUNT)
    sandbox.faults.add(effect="deny", service="gcp", mutating=True)
    nodes.install(0, STOP)
    nodes.install(1, replace(STOP, down=True))
    nodes.reach(1, "stopped")
    eventually(lambda: "cannot stop without erasing" in nodes.guests[0].console)
    assert nodes.states()[0] == "running"
