"""Real Ray, made by `pulumi up` on separate hosts."""

import json
import os
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from fleet_provider.cli.commands.plugin import install_plugin
from tests.hosts_apart.machines import FABRIC_NETWORK
from tests.hosts_apart.test_jobs import output
from tests.support.commands import PULUMI_FLEET
from tests.support.stack import Stack

pytestmark = pytest.mark.timeout(1200)

SMALL = ["--object-store-memory=80000000", "--num-cpus=1"]


def declare(stack, *machines, site="a b", **fields):
    hosts = {"hosts": [machine.name for machine in machines], "network": FABRIC_NETWORK}
    env = {"SITE": site, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"{os.environ['CLUSTER_ENV']}/wheels"}
    stack.program(f"""
        from pulumi_fleet import RayCluster

        lab = Fleet("lab", name="lab", placement="cluster", ssh_config={hosts!r}, env={env!r})
        ray = RayCluster("ray", fleet=lab, **{ {"start_options": SMALL} | fields!r})
        pulumi.export("token", ray.token)
        pulumi.export("nodes", ray.nodes)
    """)


def members(stack):
    (saved,) = (one for one in stack.resources() if one["type"].endswith(":RayCluster"))
    return [(node["name"], node["role"], node["status"]) for node in saved["outputs"]["nodes"]]


def processes(machine, pattern="raylet/raylet"):
    """The ids, on that host, of the processes whose command line has `pattern`."""
    found = machine.ssh(f"grep -lsa '[{pattern[0]}]{pattern[1:]}' /proc/[0-9]*/cmdline").stdout
    return [path.split("/")[2] for path in found.split()]


@contextmanager
def forwarded(stack):
    command = [PULUMI_FLEET, "endpoints", "lab", "--forward", "--json"]
    with subprocess.Popen(command, cwd=stack.directory, stdout=subprocess.PIPE) as tunnel:
        try:
            (dashboard,) = json.loads(tunnel.stdout.readline())
            assert (dashboard["ray_cluster"], dashboard["num"]) == ("ray", 0)
            yield f"http://{dashboard['local']}"
        finally:
            tunnel.send_signal(signal.SIGTERM)


def submit(stack, lab, *arguments):
    """With Ray's own client, as docs/guides/ray.md has it."""
    token = stack.pulumi("stack", "output", "token", "--show-secrets").strip()
    with forwarded(stack) as address:
        env = os.environ | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": token,
            "RAY_API_SERVER_ADDRESS": address,
        }
        command = [lab.packages / "bin/ray", "job", "submit", "--no-wait", *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def jobs(stack, *options):
    return {job["id"]: job for job in json.loads(output(stack, "queue", "--json", *options))["jobs"]}


def await_selection(stack, words):
    deadline = time.monotonic() + 60
    while words not in (said := stack.command("select", "--nodes=2")).stdout + said.stderr:
        assert time.monotonic() < deadline, said
        time.sleep(0.5)


def test_a_job_lands_on_both_nodes_and_keeps_ray_from_being_destroyed(lab, empty_stack, tmp_path):
    stack, one, two = empty_stack, lab.add("one"), lab.add("two")
    declare(stack, one, two)
    printed = stack.preview() + stack.up()
    assert members(stack) == [("lab-0", "head", "alive"), ("lab-1", "worker", "alive")]
    stack.preview("--refresh", "--expect-no-changes")

    token = stack.pulumi("stack", "output", "token", "--show-secrets").strip()
    assert len(token) == 64 and token not in printed + stack.state_file.read_text()
    assert token not in one.ssh("cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ").stdout
    listening = one.ssh("/usr/bin/env PATH=$PATH:/usr/sbin:/sbin ss -Hltn 'sport = 8265'").stdout
    assert [line.split()[3] for line in listening.splitlines()] == ["127.0.0.1:8265"]
    with forwarded(stack) as address, pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{address}/api/jobs/")
    assert (
        "Usage stats collection is disabled" in one.ssh("cat /var/tmp/pulumi-fleet-user-0/ray-*/log").stdout
    )

    (tmp_path / "work").mkdir()
    shutil.copy(Path(__file__).with_name("where.py"), tmp_path / "work")
    submit(stack, lab, "--submission-id=where", f"--working-dir={tmp_path}/work", "--", "python", "where.py")
    assert "ran on one=a b two=a b" in output(stack, "logs", "where", "--follow").splitlines()
    last = json.loads(output(stack, "logs", "where", "--tail=1", "--json"))
    assert last == {"node": None, "text": "ran on one=a b two=a b"}

    submit(stack, lab, '--metadata-json={"user": "ada"}', "--", "sleep", "1000")
    assert jobs(stack).keys() == {"where"}
    (sleeper,) = jobs(stack, "--all-users", "--active")
    table = output(stack, "queue", "--all-users")
    assert f"{sleeper[:16]}  ada" in table and max(map(len, table.splitlines())) <= 80
    await_selection(stack, two.internal_ip)
    assert f"Ray job {sleeper}" in stack.destroy(fails=True)
    assert "belongs to ada" in output(stack, "cancel", sleeper[:16], code=1)
    assert "was cancelled" in output(stack, "cancel", sleeper[:16], "--all-users")

    stack.destroy()
    for machine in (one, two):
        assert not processes(machine, "ray")
        assert not [*machine.root.glob("var/tmp/*"), *machine.root.glob("tmp/ray-*")]


def test_a_job_holds_only_the_nodes_that_it_uses_and_a_second_ray_takes_jobs(lab, empty_stack, tmp_path):
    stack, one, two = empty_stack, lab.add("one"), lab.add("two")
    options = f"--port=7000 --node-ip-address={one.internal_ip} --include-dashboard=false {' '.join(SMALL)}"
    first = one.ssh(f"RAY_AUTH_TOKEN={'a' * 32} ray start --head --disable-usage-stats {options}")
    assert first.returncode == 0, first.stderr
    declare(stack, one, two)
    stack.up()
    (export := tmp_path / "team.json").write_text(output(stack, "export", "--format=json"))

    def await_nodes(job, status, nodes):
        deadline = time.monotonic() + 300
        while True:
            seen = jobs(stack, f"--from={export}").get(job, {})
            if (seen.get("status"), seen.get("nodes")) == (status, nodes):
                return
            assert time.monotonic() < deadline, seen
            time.sleep(0.5)

    submit(stack, lab, "--submission-id=waits", "--entrypoint-num-cpus=64", "--", "true")
    await_nodes("waits", "starting", ["lab-0"])
    assert jobs(stack, "--user=bob")["waits"]["nodes"] == jobs(stack)["waits"]["nodes"] == ["lab-0"]
    assert output(stack, "run", "--user=bob", "--nodes=2", "true") == ""
    assert "is Ray's" in output(stack, "cancel", "waits", f"--from={export}", code=1)

    place = f"{{'CPU': 1, 'node:{two.internal_ip}': 0.01}}"
    program = f"import ray, time; ray.init(); group = ray.util.placement_group([{place}]); time.sleep(1000)"
    submit(stack, lab, "--submission-id=group", "--", "python", "-c", program)
    await_nodes("group", "running", ["lab-0", "lab-1"])
    await_selection(stack, "1 busy")
    output(stack, "cancel", "group")

    task = f"ray.remote(resources={{'node:{two.internal_ip}': 0.01}})(lambda: time.sleep(1000)).remote()"
    submit(stack, lab, "--submission-id=task", "--", "python", "-c", f"import ray, time; ray.get({task})")
    await_nodes("task", "running", ["lab-0", "lab-1"])
    await_selection(stack, "1 busy")
    declare(stack, one)
    assert "in use" in stack.preview(fails=True)
    output(stack, "cancel", "task")
    await_selection(stack, two.internal_ip)


def test_workers_join_come_back_and_leave_in_place_and_another_ray_is_left_alone(lab, empty_stack):
    stack, one, two = empty_stack, lab.add("one"), lab.add("two")
    declare(stack, one, python=str(lab.packages / "bin/python"))
    stack.up()
    (head,) = processes(one)

    declare(stack, one, two, python=str(lab.packages / "bin/python"))
    assert "replace" not in stack.preview()
    stack.up()
    assert members(stack)[1] == ("lab-1", "worker", "alive")

    two.stop()
    two.start()
    assert "1 of 2 nodes alive; worker 1 is dead" in output(stack, "status")
    assert "2 of 2 nodes alive" in output(stack, "status", "--cached")
    assert "lab-1 is dead" in stack.refresh()
    assert "to bring back: lab-1" in stack.preview()
    stack.up()
    assert members(stack)[1] == ("lab-1", "worker", "alive")

    (worker,) = processes(two)
    options = f"--port=7000 --node-ip-address={two.internal_ip} --include-dashboard=false {' '.join(SMALL)}"
    foreign = two.ssh(f"RAY_AUTH_TOKEN={'a' * 32} ray start --head --disable-usage-stats {options}")
    assert foreign.returncode == 0, foreign.stderr
    (bystander,) = set(processes(two)) - {worker}
    declare(stack, one, python=str(lab.packages / "bin/python"))
    stack.up()
    assert members(stack) == [("lab-0", "head", "alive")]
    assert (processes(one), processes(two)) == ([head], [bystander])

    stack.destroy()
    assert not processes(one)


def test_a_plugin_fleet_gets_a_virtual_environment_a_new_head_and_a_replace(lab, empty_stack, tmp_path):
    install_plugin()
    stack, one, two = Stack(tmp_path / "native", "native", kind="native"), lab.add("one"), lab.add("two")
    declare(stack, one, packages=["no-such-package"])
    assert "No matching distribution found for no-such-package" in stack.up(fails=True)
    assert not list(one.root.glob("var/tmp/*/ray-*"))
    declare(stack, one, two, python="/var/none")
    assert "there is no program /var/none" in stack.up(fails=True)

    declare(stack, one, two, packages=["six"])
    stack.up()
    for machine in (one, two):
        (raylet,) = processes(machine)
        assert "/venv/" in machine.ssh(f"readlink /proc/{raylet}/exe").stdout

    declare(stack, two, packages=["six"])
    stack.up()
    assert members(stack) == [("lab-1", "head", "alive")] and not processes(one)

    declare(stack, two, site="elsewhere")
    stack.up()
    assert members(stack) == [("lab-0", "head", "alive")] and len(processes(two)) == 1
    stack.destroy()
    assert not [*one.root.glob("var/tmp/*"), *two.root.glob("var/tmp/*"), *processes(two)]
