import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LEASES = "var/tmp/pulumi-fleet-shared/leases/*"
FOUR_GPUS = """#!/bin/sh
case $1 in --query-gpu=*) for n in 0 1 2 3; do echo "$n, GPU-$n, NVIDIA H100, 81559, 0, 0"; done ;; esac
"""


def output(stack, *arguments, code=0):
    done = stack.command(*arguments)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout if code == 0 else done.stderr


def await_no_leases(*machines):
    deadline = time.monotonic() + 60
    while held := [lease for machine in machines for lease in machine.root.glob(LEASES)]:
        assert time.monotonic() < deadline, held
        time.sleep(0.1)


def test_torchrun_needs_nothing_but_the_environment_of_run(lab, deploy, tmp_path):
    stack = deploy(lab.add("one"), lab.add("two"))
    (tmp_path / "work").mkdir()
    shutil.copy(Path(__file__).with_name("all_reduce.py"), tmp_path / "work")
    log = output(
        stack, "run", "--nodes", "2", "--workdir", tmp_path / "work", "--", "torchrun", "all_reduce.py"
    )
    assert {"[lab-0] sum 11 on one", "[lab-1] sum 11 on two"} <= set(log.splitlines())
    assert stack.fleets()["lab"]["outputs"]["nccl"]["GLOO_SOCKET_IFNAME"] == "fabric0"


def test_a_failed_rank_stops_the_others_with_no_launcher_left(lab, deploy):
    one, two = lab.add("one"), lab.add("two")
    stack = deploy(one, two)
    started = stack.command("run", "-n", "2", "--detach", "until [ -e fail ]; do sleep 0.1; done; exit 3")
    assert (started.returncode, "warning" in started.stderr) == (0, False), started.stderr
    (two.home() / "fail").touch()
    await_no_leases(one, two)
    (job,) = json.loads(output(stack, "queue", "--json"))["jobs"]
    assert (job["status"], job["exit_code"]) == ("failed", 3)


def test_two_unix_users_share_leases_and_the_queue_and_clear_each_others_dead_lease(lab, deploy):
    one = lab.add("one")
    stack = deploy(one, env={"TOKEN": "hush"})
    job = output(stack, "run", "--user", "ada", "--detach", "echo $TOKEN; sleep 100").strip()
    assert "1 busy" in output(stack, "run", "--user", "bob", "true", code=1)
    assert f"{job}  ada" in output(stack, "queue", "--user", "bob", "--all-users")
    assert "private to the login ada" in output(stack, "logs", job, "--user", "bob", code=1)
    assert "only that login" in output(stack, "cancel", job, "--user", "bob", "--all-users", code=1)
    assert output(stack, "logs", job, "--user", "ada") == "hush\n"
    # After a power cut, the host hands out the same process ids again.
    one.stop()
    one.start()
    assert output(stack, "run", "--user", "bob", "id -un") == "bob\n"
    await_no_leases(one)
    jobs = json.loads(output(stack, "queue", "--all-users", "--json"))["jobs"]
    assert {job["user"]: job["status"] for job in jobs} == {"ada": "failed", "bob": "succeeded"}
    stack.destroy()
    assert not (one.root / "var/tmp/pulumi-fleet-shared").exists()


def test_twenty_waiting_launchers_of_two_users_all_run_and_never_share_a_gpu(lab, deploy):
    machines = [lab.add("one"), lab.add("two")]
    for machine in machines:
        (machine.root / "var/bin/nvidia-smi").write_text(FOUR_GPUS)
        (machine.root / "var/bin/nvidia-smi").chmod(0o755)
        (machine.root / "var/bin/getconf").write_text("#!/bin/sh\necho 64\n")
        (machine.root / "var/bin/getconf").chmod(0o755)
    stack = deploy(*machines, blocks=4)
    # mkdir fails on a GPU that another job has.
    script = "cd /tmp; set -- $(echo $CUDA_VISIBLE_DEVICES | tr , ' '); mkdir $@ && sleep 2 && rmdir $@"

    def run(number):
        size = ["--nodes", str(1 + number % 2), "--gpu", str(1 + number % 3)]
        return output(stack, "run", "--wait", "--user", ("ada", "bob")[number // 10], *size, script)

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(run, range(20))) == [""] * 20
    await_no_leases(*machines)


def test_root_cancels_another_logins_job_of_thousands_of_processes(lab, deploy):
    one = lab.add("one")
    stack = deploy(one)
    script = "for n in $(seq 4300); do sleep 999 & done; touch up; wait"
    job = output(stack, "run", "--user", "ada", "--detach", script).strip()
    assert one.ssh("timeout 300 sh -c 'until [ -e up ]; do sleep 0.5; done'", "ada").returncode == 0
    assert output(stack, "cancel", job, "--user", "root", "--all-users") == f"Job {job} was cancelled.\n"
    assert "sleep 999" not in one.ssh("cat /proc/[0-9]*/cmdline | tr '\\0' ' '").stdout
    await_no_leases(one)
