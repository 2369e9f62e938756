"""Jobs in real containers, run by an ordinary login. The image is BusyBox, built on the host."""

import json
import os

import pytest

from tests.hosts_apart.test_jobs import await_no_leases, output
from tests.support.polling import eventually
from tests.support.terminal import in_terminal

# The host's cgroups are this machine's, so Podman must leave them alone. Its crun refuses a hybrid tree.
PREPARE = """set -e
echo ada:100000:65536 >/var/subid
for file in subuid subgid; do mount --bind /var/subid /etc/$file; done
if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
mkdir -p /var/image/bin /var/image/etc /var/image/tmp /var/image/var /var/share/data
cp /bin/busybox /var/image/bin
for name in $(busybox --list); do [ -e /var/image/bin/$name ] || ln -s busybox /var/image/bin/$name; done
touch /var/image/etc/passwd /var/image/etc/group /var/image/in-image
"""
PODMAN = """set -e
mkdir -p .config/containers
printf '[containers]\\ncgroups="disabled"\\n[engine]\\ncgroup_manager="cgroupfs"\\nevents_logger="file"\\n' \\
    >.config/containers/containers.conf
printf '[storage]\\ndriver="vfs"\\n' >.config/containers/storage.conf
tar -C /var/image -c . | podman import - localhost/tiny
"""
IMAGES = {"podman": "localhost/tiny", "apptainer": "/var/image"}


def succeed(machine, script, user="root"):
    done = machine.ssh(script, user)
    assert done.returncode == 0, done.stderr
    return done.stdout


def with_runtime(lab, name, runtime):
    machine = lab.add(name)
    # This machine's Docker, if it has one, is not the host's.
    (machine.root / "var/bin/docker").symlink_to("/bin/false")
    succeed(machine, PREPARE)
    if runtime == "podman":
        succeed(machine, PODMAN, "ada")
    else:
        (machine.root / "var/bin/apptainer").symlink_to(lab.packages / "apptainer/bin/apptainer")
    return machine


def assert_nothing_left(machine, runtime):
    await_no_leases(machine)
    assert "sleep 999" not in succeed(machine, "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '")
    if runtime == "podman":
        assert succeed(machine, "podman ps -aq", "ada") == ""


@pytest.mark.parametrize("runtime", IMAGES)
def test_a_job_runs_in_a_container_is_entered_and_is_cancelled_with_nothing_left(lab, deploy, runtime):
    one = with_runtime(lab, "one", runtime)
    stack, ada = deploy(one, env={"TOKEN": "hush $(id)"}), ("--user", "ada")
    script = """
        trap 'echo saved; exit' TERM
        ls /in-image; echo "$TOKEN|$LINES" >seen; ip -o -4 addr show fabric0 | awk '{ print $4 }'
        (setsid env -i sleep 999 &); echo up; sleep 999 & wait
    """
    options = ("--name", "tune", "--image", IMAGES[runtime], "-e", "LINES", "--detach")
    started = stack.command("run", *ada, *options, script, env=os.environ | {"LINES": "a\nhush"})
    assert started.returncode == 0, started.stderr
    eventually(lambda: "up" in output(stack, "logs", "tune", *ada).split())
    (seen,) = one.home("ada").glob("pulumi-fleet-work/*/tune/seen")
    assert (seen.read_text(), seen.stat().st_uid) == ("hush $(id)|a\nhush\n", 4001)
    assert "hush" not in succeed(one, "cat /proc/[0-9]*/cmdline 2>/dev/null; true")
    assert output(stack, "ssh", "tune", *ada, "--", "ls /in-image seen; echo $TOKEN").split() == [
        *("/in-image", "seen", "hush", "$(id)")
    ]
    output(stack, "cancel", "tune", *ada)
    # The runtime's own warnings come first.
    assert output(stack, "logs", "tune", *ada).endswith(f"/in-image\n{one.internal_ip}/24\nup\nsaved\n")
    assert_nothing_left(one, runtime)


def test_a_container_ends_with_a_failed_rank_the_time_limit_its_client_and_its_terminal(lab, deploy):
    one, two = (with_runtime(lab, name, "podman") for name in ("one", "two"))
    stack, run = deploy(one, two), ("run", "--user", "ada", "--image", IMAGES["podman"])

    output(stack, *run, "-n", "2", "[ $NODE_RANK = 0 ] && exec sleep 999; sleep 3; exit 3", code=3)
    assert_nothing_left(one, "podman")

    assert "time limit" in output(stack, *run, "--on", "one", "--time", "5s", "sleep 999", code=124)
    assert_nothing_left(one, "podman")

    job = output(stack, *run, "--on", "one", "--detach", "echo up; sleep 999").strip()
    eventually(lambda: "up" in output(stack, "logs", job, "--user", "ada"))
    clients = "grep -la 'podman.run.--r[m]' /proc/[0-9]*/cmdline | cut -d/ -f3"
    succeed(one, f"kill -9 $({clients})", "ada")
    assert_nothing_left(one, "podman")

    with in_terminal(*run, "--on", "one", "--tty", cwd=stack.directory) as (process, _, answer):
        answer(b"", b"# ")
        answer(b"echo $(ls /in-image) $(stty size); sleep 999\r", b"/in-image 24 80")
        process.kill()
        process.wait()
    assert_nothing_left(one, "podman")
    jobs = json.loads(output(stack, "queue", "--user", "ada", "--json"))["jobs"]
    assert [job["exit_code"] for job in jobs[:4]] == [130, 137, 124, 3]
