"""`ssh` and `exec`."""

import os
import tempfile
import termios
import time

import pytest

from fleet_provider.hosts.ssh.commands import split_lines
from fleet_provider.hosts.ssh.terminal import Escape
from tests.operating.helpers import address_of, deployed, invoke, lab_file, ssh_config_of
from tests.support.commands import pulumi_fleet, share
from tests.support.sshd import open_master, processes_of
from tests.support.terminal import in_terminal


def test_ssh_passes_bytes_and_the_exit_code_through_a_jump_host_and_leaves_no_file(rack, tmp_path):
    jump, a, b = rack.add("jump"), rack.add("a"), rack.add("b")
    lab = deployed("lab", ssh_config=ssh_config_of(rack, a, b, proxy_jump=address_of(jump)))
    file, data, logins = share(tmp_path / "f.json", lab), bytes(range(256)) * 20_000, jump.logins()
    (scratch := tmp_path / "scratch").mkdir()
    own = os.environ | {"HOME": str(scratch), "TMPDIR": str(scratch)}
    arguments = ["ssh", "lab:1", "--from", file, "--", "cat; echo $HOME >&2; exit 7"]

    done = pulumi_fleet(*arguments, input=data, text=False, code=7, env=own)

    assert done.stdout == data
    assert done.stderr.decode() == f"{b.home}\n"
    assert jump.logins() == logins + 1
    assert list(scratch.iterdir()) == []


def test_ssh_gives_a_terminal_that_follows_the_window_and_is_put_back(sandbox, tmp_path):
    train = deployed("train", backends=["aws"], nodes=1, env={"WORD": "it's"})
    with in_terminal("ssh", "train", "--from", share(tmp_path / "f.json", train)) as (
        process,
        window,
        answer,
    ):
        answer(b'echo "$WORD $(stty size)"\n', b"it's 24 80")
        termios.tcsetwinsize(window, (50, 132))
        answer(b'until [ "$(stty size)" = "50 132" ]; do sleep 0.1; done; echo $((6*7))ok\r', b"42ok")
        os.write(window, b"exit 5\r")
        assert process.wait() == 5


def test_ssh_gives_a_command_a_terminal_on_request_and_the_escape_hangs_up(rack):
    file = lab_file(rack, rack.add("a"))
    command = "[ -t 0 ] && echo on-a-terminal && cat"
    with in_terminal("ssh", "-t", "lab", "--from", file, "--", command) as (process, _, answer):
        answer(b"", b"on-a-terminal")
        answer(b"\r~.", b"ended before the command did")
        assert process.wait() == 255


def test_neither_runs_anything_on_a_host_with_another_key(rack):
    host = rack.add("a")
    file = lab_file(rack, host)
    host.change_host_key()
    logins = host.logins()
    assert "host key" in invoke("ssh", "lab", "--from", file, "--", "true", code=255).stderr
    assert "host key" in invoke("exec", "lab", "--from", file, "--", "true", code=1).stderr
    assert "Its nodes: 0" in invoke("ssh", "lab:4", "--from", file, code=255).stderr
    assert host.logins() == logins


def test_exec_runs_everywhere_at_once_and_labels_each_line(rack, tmp_path):
    a, b, dead = rack.add("a"), rack.add("b"), rack.add("dead")
    file = lab_file(rack, a, b, dead)
    dead.stop()
    (tmp_path / "met").mkdir()
    meet = f"cd {tmp_path}/met; touch $$; until [ $(ls | wc -l) = 2 ]; do sleep 0.05; done"
    script = f"{meet}; printf 'one\\ntwo'; [ $HOME = {a.home} ] || {{ echo oops >&2; exit 4; }}"

    done = pulumi_fleet("exec", "lab", "--from", file, "--", script, code=1)

    assert sorted(done.stdout.splitlines()) == ["lab-0 | one", "lab-0 | two", "lab-1 | one", "lab-1 | two"]
    assert done.stderr.splitlines() == [
        "lab-1 | oops",
        "error: lab-1: exit code 4",
        f"error: lab-2: Cannot reach 127.0.0.1:{dead.port}: connection refused.",
    ]


def test_exec_keeps_arguments_as_text_and_has_the_fleets_env(rack):
    file = lab_file(rack, rack.add("a"), env={"TOKEN": "a b'$c"})
    words = ["$(id)", "a  b", "it's", "*", "--json"]

    (node,) = invoke("exec", "lab", "--json", "--from", file, "--", "printf", "%s\\n", *words).json
    assert (node["exit_code"], node["stdout"].splitlines(), node["error"]) == (0, words, None)
    assert invoke("exec", "lab:0", "--from", file, "--", 'echo "$TOKEN"').stdout == "lab-0 | a b'$c\n"
    (node,) = invoke(
        "exec", "lab", "--json", "--from", file, "--", "head -c 3000000 /dev/zero | tr '\\0' x"
    ).json
    assert (len(node["stdout"]), node["truncated"]) == (1_000_000, True)


def test_a_fleet_behind_a_two_factor_bastion_is_made_and_used_through_its_master(rack, tmp_path, monkeypatch):
    bastion, host = rack.add_two_factor("bastion"), rack.add("a")
    monkeypatch.setenv("PULUMI_FLEET_SSH_CONFIG", str(config := tmp_path / "config"))
    with tempfile.TemporaryDirectory() as folder, open_master(bastion, f"{folder}/bastion"):
        config.write_text(
            f"Host gpu1\n Port {host.port}\n ProxyJump bastion\nHost bastion\n Port {bastion.port}\n"
            f"Host *\n HostName 127.0.0.1\n User {host.user}\n ControlPath {folder}/%n\n"
        )
        lab = deployed("lab", ssh_config={"hosts": ["gpu1"], "identity_file": str(rack.identity_file)})
        file = share(tmp_path / "f.json", lab)
        done = pulumi_fleet("exec", "lab", "--from", file, "--", "echo $HOME")
        assert (done.stdout, done.stderr) == (f"lab-0 | {host.home}\n", "")
    assert "one-time code" in invoke("exec", "lab", "--from", file, "--", "true", code=1).stderr


def test_exec_ends_a_command_at_its_time_limit(rack):
    host = rack.add("a")
    file = lab_file(rack, host)
    done = invoke("exec", "lab", "--timeout=1", "--from", file, "--", "sleep 1000", code=1)
    assert "did not end in 1 s" in done.stderr
    while processes_of(host.directory):
        time.sleep(0.05)


def test_exec_reaches_private_cloud_nodes_and_never_repeats_a_command(sandbox, tmp_path):
    private = {
        "vpc_id": "vpc-0aaaaaaaaaaaaaaa1",
        "subnet_ids": ["subnet-0aaaaaaaaaaaaaaa1"],
        "public_ips": False,
    }
    jump = {"hostname": "gpu1", "user": "ml"}
    train = deployed("train", backends=["aws"], nodes=1, aws=private, login={"proxy_jump": jump})
    file = share(tmp_path / "f.json", train)
    sandbox.faults.add(service="ssh", action="exec", effect="lose-reply", times=1)

    lost = invoke("exec", "train", "--from", file, "--", "echo ran >>count", code=1)

    assert "ended before the command did" in lost.stderr
    assert pulumi_fleet("exec", "train", "--from", file, "--", "cat", "count").stdout == "train-0 | ran\n"


@pytest.mark.parametrize(
    ("data", "lines", "rest"),
    [(b"a\r\nb\n\nc", [b"a", b"b", b""], b"c"), (b"1%\r2%\r", [b"1%"], b"2%\r"), (b"\xff", [], b"\xff")],
)
def test_output_is_cut_into_whole_lines(data, lines, rest):
    assert split_lines(data) == (lines, rest)


@pytest.mark.parametrize(
    ("typed", "sent"), [(b"~.", None), (b"a\r~.", None), (b"a~.", b"a~."), (b"~~.", b"~."), (b"~/x", b"~/x")]
)
def test_the_escape_counts_only_at_the_start_of_a_line(typed, sent):
    assert Escape().filter(typed) == sent
