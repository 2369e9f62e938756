"""Slurm on a guest with real apt, systemd and cgroup v2. A boot is costly, so this is one story."""

import os
import socket
from pathlib import Path

import asyncssh
import pytest

from fleet_provider.hosts.accounts import apply_accounts
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.planning.launch.user_data import as_sent, boot_report, user_data
from fleet_provider.spec import load_spec
from tests.support.node_mounts import FLEET, MountedNode
from tests.support.slurm_nodes import BareCluster
from tests.support.sshd import public_line, write_key
from tests.vm import guest_files
from tests.vm.qemu import QemuGuest
from tests.vm.test_boot import PATIENCE, wait_for
from tests.vm.test_mounts import ADDRESS, DATA, drive, start

pytestmark = pytest.mark.timeout(5400)

# Like NVIDIA's, it makes the device files. No driver is behind them, so opening one fails if it is allowed.
NVIDIA_SMI = """#!/bin/sh
for minor in 0 1; do [ -c /dev/nvidia$minor ] || sudo -n mknod -m 666 /dev/nvidia$minor c 195 $minor; done
case $1 in --query-gpu=index,uuid,name,*) printf '%s, GPU-%s, NVIDIA L4, 23034, 0, 0\\n' 0 0 1 1 ;; esac
"""
OPENS = "sh -c 'echo $CUDA_VISIBLE_DEVICES; cat /dev/nvidia0 /dev/nvidia1 2>&1; true'"
ALLOWED, DENIED = "No such device or address", "Operation not permitted"
# It lets go once apt has been refused the lock.
HOLDS_THE_PACKAGE_LOCK = """import fcntl, os, subprocess, time
lock = open("/var/lib/dpkg/lock-frontend", "w")
fcntl.lockf(lock, fcntl.LOCK_EX)
open("/run/locked", "w").close()
while subprocess.run(["pgrep", "-f", "^apt-get install"]).returncode:
    time.sleep(1)
time.sleep(20)
"""
UNITS = "pulumi-fleet-munge slurmctld slurmd"


def make_guest(folder, port):
    key = write_key(folder / "key", "ed25519")
    spec = load_spec({"backends": ["aws"], "nodes": 1, "readiness": "cloud", "setup": "true"})
    text = user_data(spec, public_line(key), "aws", [0], {0: [DATA]}, FLEET)
    image = Path(os.environ["VM_IMAGE"])
    packages = {f"/srv/apt/{file.name}": file.read_bytes() for file in Path(f"{image}-packages").iterdir()}
    files = guest_files.files("node", as_sent(text, "aws"), {}) | packages
    files["/etc/apt/sources.list"] = "deb [trusted=yes] file:/srv/apt ./\n"
    files["/usr/local/bin/nvidia-smi"] = NVIDIA_SMI
    files["/srv/lock.py"] = HOLDS_THE_PACKAGE_LOCK
    links = {path: to for path, to in guest_files.LINKS.items() if "udev" not in path}
    devices = [*drive(folder, "data"), "-device", f"nvme,drive=data,serial={DATA.source}"]
    guest = QemuGuest(image, folder / "guest", port, lambda: guest.stop(), files, links, devices)
    return guest, MountedNode(Endpoint(ADDRESS, port, spec.login.user, str(key)), PATIENCE)


@pytest.fixture
def node(tmp_path):
    with socket.socket() as port_holder:
        port_holder.bind(("127.0.0.1", 0))
        guest, made = make_guest(tmp_path, port_holder.getsockname()[1])
        start(guest)
        try:
            wait_for(lambda: boot_report(guest.console))
            yield made
        finally:
            guest.destroy()


def says(node, command):
    try:
        return node.run(f"{{ {command}; }} 2>&1 || true")
    except (HostError, OSError, asyncssh.Error):
        return ""


def test_slurm_is_installed_confines_gpus_comes_back_after_a_reboot_and_is_removed(node, tmp_path):
    cluster = BareCluster(patience=PATIENCE)
    look = cluster.call("look", node.endpoint)
    assert (look.version, look.is_installed, look.problems, look.warnings) == ("22.05", False, (), ())

    node.run("sudo systemd-run --quiet python3 /srv/lock.py; until [ -e /run/locked ]; do sleep 1; done")
    look = cluster.install("lab-0", node.endpoint, "10.0.2.15")
    assert (look.version, look.is_installed, look.hardware.confines) == ("22.05", True, True)
    cluster.configure(state_dir="/data/slurm", state_mount="/data", extra=("MessageTimeout=60",))
    wait_for(lambda: cluster.states() == {"lab-0": "idle"})
    assert says(node, f"systemctl is-active {UNITS} munge").split() == [*["active"] * 3, "inactive"]

    # One of `users` opens only the GPUs that the job was given.
    key = write_key(tmp_path / "dev1", "ed25519")
    users = load_spec({"backends": ["aws"], "nodes": 1, "users": {"dev1": [public_line(key)]}}).users
    node.call(apply_accounts, users, PATIENCE, FLEET)
    dev1 = MountedNode(Endpoint(ADDRESS, node.endpoint.port, "dev1", str(key)), PATIENCE)
    assert dev1.run(f"srun {OPENS}").count(DENIED) == 2
    assert dev1.run(f"srun --gres=gpu:l4:1 {OPENS}").splitlines() == [
        *("0", f"cat: /dev/nvidia0: {ALLOWED}", f"cat: /dev/nvidia1: {DENIED}")
    ]

    # A job outlives the restarts for a line that Slurm refuses.
    job = dev1.run("sbatch --parsable --gres=gpu:1 --wrap 'sleep 3000'")
    wait_for(lambda: says(node, "pgrep -u dev1 -x sleep"))
    pid = node.run("pgrep -u dev1 -x sleep")
    with pytest.raises(HostError, match=r"(?s)the earlier one runs again.*task/no"):
        cluster.configure(extra=("TaskPlugin=task/no",))
    assert (node.run("pgrep -u dev1 -x sleep"), dev1.run("squeue -ho %T")) == (pid, "RUNNING")

    # The controller waits for its mount.
    node.run("sudo sh -c 'systemctl stop slurmctld && umount /data && systemctl start slurmctld'")
    wait_for(lambda: "waiting for /data/slurm" in says(node, "sudo journalctl -u slurmctld"))
    assert says(node, "pgrep -x slurmctld; ls /data") == ""

    # After a reboot the node is in service, and the job has been queued again.
    node.run("sudo systemd-run --no-block systemctl reboot")
    wait_for(lambda: "Restarts=1" in says(node, f"scontrol show job {job}"))
    wait_for(lambda: says(node, "pgrep -u dev1 -x sleep").isdigit())
    assert cluster.configure() == []

    cluster.call("remove", node.endpoint)
    left = "/etc/pulumi-fleet/slurm /etc/slurm/*.conf /var/*/pulumi-fleet-slurm /run/pulumi-fleet-slurm"
    assert says(node, f"ls -d {left} 2>/dev/null; pgrep 'slurm|munged'; pgrep -u dev1 -x sleep") == (
        "/etc/slurm/plugstack.conf"
    )
    assert node.run("find /etc/systemd -name '*slurm*' -o -name '*munge*'; ls /data/slurm").split() == [
        *("controller", "ended-jobs", "submitted")
    ]
