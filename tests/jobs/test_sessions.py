"""`run --tty`, `ssh JOB` and `--forward`, and the options that `run` refuses."""

import json
import re
import subprocess
import termios
import threading
import urllib.request
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.jobs.start import JobRequest
from fleet_provider.planning.jobs.request_checks import parse_time_limit
from fleet_provider.planning.jobs.selection import Demand
from tests.support.commands import PULUMI_FLEET, pulumi_fleet, share
from tests.support.job_fleets import cluster, deployed, leases
from tests.support.polling import eventually
from tests.support.processes import command_of
from tests.support.terminal import in_terminal


@pytest.fixture
def host(rack):
    host = rack.add("a", gpus=2)
    host.put_tool("stty", 'exec /bin/stty "$@"')
    return host


@pytest.fixture
def lab(rack, host, tmp_path):
    deployment = deployed(**cluster(rack, host, blocks=2, env={"TOKEN": "hush"}))
    return "--from", share(tmp_path / "lab.json", deployment)


def test_a_shell_on_a_leased_gpu_follows_the_window_takes_ctrl_c_and_frees_the_gpu(host, lab):
    with in_terminal("run", *lab, "--gpu", "1", "--tty") as (process, window, answer):
        answer(b"", b"started on")
        answer(b'echo "$TOKEN on $CUDA_VISIBLE_DEVICES, $(stty size)"\n', b"hush on 0, 24 80")
        assert len(leases(host.directory)) == 1
        termios.tcsetwinsize(window, (50, 132))
        answer(b'until [ "$(stty size)" = "50 132" ]; do sleep 0.1; done; echo $((6*7))ok\r', b"42ok")
        answer(b"sh -c 'echo $((6*8))ok; exec sleep 100'\r", b"48ok")
        answer(b"\x03", b"$ ")
        answer(b"exit $(($? - 125))\r", b"exited with 5")
        assert process.wait() == 5
    eventually(lambda: not leases(host.directory))


def test_a_terminal_that_is_lost_ends_its_job_and_what_that_left_running(host, lab):
    script = "(setsid nohup sleep 100 >/dev/null 2>&1 & echo $! >pid); echo $((6*7))ok; sleep 100"
    with in_terminal("run", *lab, "--tty", script) as (process, _, answer):
        answer(b"", b"42ok")
        process.kill()
        process.wait()
    eventually(lambda: not leases(host.directory))
    assert not command_of(int((host.home / "pid").read_text()))


def test_ssh_enters_a_job_by_its_name_and_is_ended_with_it(host, lab):
    started = pulumi_fleet("run", *lab, "--name", "tune", "--gpu", "1", "-e", "A=b c", "--json", "sleep 100")
    job, folder = json.loads(started.stdout)["id"], host.home / "pulumi-fleet-work"
    with in_terminal("ssh", "tune", *lab) as (process, _, answer):
        line = b'[ $PWD = $PULUMI_FLEET_JOB_DIR ] && echo "$PULUMI_FLEET_JOB $A $CUDA_VISIBLE_DEVICES $PWD"\n'
        answer(line, f"{job} b c 0 {folder}/".encode())
        pulumi_fleet("cancel", job, *lab)
        assert process.wait() != 0
    assert "is not running" in pulumi_fleet("ssh", job, *lab, code=255).stderr


def test_a_port_is_forwarded_while_run_is_attached(host, lab):
    class Page(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    # The node is this machine, so the port is taken here and the tunnel gets another.
    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        wait = "until [ -e go ]; do sleep 0.1; done"
        arguments = [PULUMI_FLEET, "run", *lab, "--forward", str(server.server_port), wait]
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as attached:
            try:
                url = next(match[0] for line in attached.stderr if (match := re.search(r"http://\S+", line)))
                assert url != f"http://127.0.0.1:{server.server_port}"
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
                    assert page.status == 204
            finally:
                (host.home / "go").touch()
                attached.communicate()
    assert attached.returncode == 0


def test_a_login_without_the_fleets_variables_is_told(host, lab):
    host.env_file.unlink()
    assert "lacks TOKEN" in pulumi_fleet("run", *lab, "true").stderr


@pytest.mark.parametrize(
    "fields, words",
    [
        ({"command": ("bash",)}, "add --tty"),
        ({"command": ("/bin/zsh -l",)}, "add --tty"),
        ({"command": ()}, "command is empty"),
        ({"name": "../x"}, "cannot name a job"),
        ({"name": "0123abcd"}, "looks like a job's id"),
        ({"image": "--privileged"}, "not an image"),
        ({"env": {"PULUMI_FLEET_JOB_DIR": "/"}}, "cannot set"),
        ({"tty": True, "demand": Demand(2)}, "takes one node"),
    ],
)
def test_a_request_that_cannot_work_is_explained(fields, words):
    with pytest.raises(FleetError, match=words):
        JobRequest(**{"demand": Demand(1), "command": ("bash", "job.sh"), "user": "dev1"} | fields)


@pytest.mark.parametrize("line", ["./python", "tools/sh -i", "bash <job.sh", "./build&&/bin/sh"])
def test_a_line_that_only_looks_like_a_shell_is_taken(line):
    assert JobRequest(Demand(1), (line,), "dev1").command == (line,)


@pytest.mark.parametrize("value", ["0", "-5m", "soon", "1e99", float("nan"), True])
def test_a_time_limit_is_a_duration_above_zero(value):
    assert parse_time_limit("90m") == 5_400
    with pytest.raises(FleetError, match="--time takes"):
        parse_time_limit(value)
