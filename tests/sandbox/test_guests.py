"""Simulated machines, as OpenSSH's client sees them."""

import shlex
import subprocess
import threading
from pathlib import Path

import pytest
import yaml

from fleet_sandbox.guests import Hardware
from tests.support.polling import eventually

CPU_ONLY = Hardware(cpus=4, memory_gb=16)


def ssh(sandbox, host, command=None, *options, stdin=""):
    line = ["ssh", "-F", sandbox.ssh_config, "-i", sandbox.identity_file, "-o", "BatchMode=yes", *options]
    line += [host] if command is None else [host, command]
    return subprocess.run(line, input=stdin, capture_output=True, text=True, timeout=60)


def output(sandbox, host, command, *options):
    result = ssh(sandbox, host, command, *options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def stand_in(name, *arguments):
    """Names the stand-in by its path, so that no bug can make a test run the real one."""
    return f'"$FLEET_SANDBOX_GUEST"/../bin/{name} {shlex.join(arguments)}'


def cloud_config(sandbox, **keys):
    key = sandbox.identity_file.with_suffix(".pub").read_text()
    return "#cloud-config\n" + yaml.safe_dump({"ssh_authorized_keys": [key], **keys})


def boot(sandbox, user_data=None, on_poweroff=None, public=True):
    guest = sandbox.guests.boot(
        "node", CPU_ONLY, user_data or cloud_config(sandbox), "127.128.0.5", on_poweroff
    )
    guest.expose(sandbox.guests.new_public_ip() if public else None)
    guest.wait_until_booted()
    return guest


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_a_command_gets_its_input_and_returns_both_outputs_and_its_status(sandbox):
    text = "x" * 3_000_000
    result = ssh(sandbox, "gpu1", "cat; echo oops >&2; exit 7", stdin=text)
    assert (result.stdout == text, result.stderr, result.returncode) == (True, "oops\n", 7)


def test_a_command_runs_in_its_own_home_and_sees_none_of_our_environment(sandbox):
    host = sandbox.rack["gpu2"]
    seen = dict(line.split("=", 1) for line in output(sandbox, "gpu2", "env").splitlines())
    assert (seen["PWD"], seen["HOME"], seen["USER"]) == (str(host.home), str(host.home), "ml")
    assert seen["PULUMI_FLEET_HOST_DIR"] == str(host.host_dir) != str(sandbox.rack["gpu1"].host_dir)
    assert not {"PULUMI_BACKEND_URL", "AWS_ACCESS_KEY_ID", "PYTHONPATH"} & seen.keys()


@pytest.mark.parametrize("shell", ["sh -c", "sh -lc", "sudo -n -H -E -u root -- sh -c"])
def test_the_stand_ins_come_first_in_every_kind_of_shell(sandbox, shell):
    names = "sudo poweroff halt reboot shutdown systemctl docker"
    found = output(sandbox, "gpu1", f"{shell} 'for name in {names}; do command -v $name; done'").split()
    assert [Path(path).parent for path in found] == [sandbox.directory / "guests/bin"] * 7


def test_an_interactive_shell_has_a_terminal(sandbox):
    result = ssh(sandbox, "gpu1", None, "-tt", stdin="test -t 0 </dev/tty && echo $((6 * 7)); exit 3\n")
    assert "42\r\n" in result.stdout.replace("\n", "\r\n")
    assert result.returncode == 3


def test_only_the_login_user_with_a_currently_authorized_key_gets_in(sandbox, tmp_path):
    assert "Permission denied" in ssh(sandbox, "root@gpu1", "true").stderr
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / "new"], check=True)
    ssh(sandbox, "gpu1", "cat > .ssh/authorized_keys", stdin=(tmp_path / "new.pub").read_text())
    assert "Permission denied" in ssh(sandbox, "gpu1", "true").stderr
    assert output(sandbox, "gpu1", "hostname", "-i", tmp_path / "new") == "gpu1\n"


def test_a_host_reports_the_hardware_of_its_world(start_sandbox):
    sandbox = start_sandbox({"rack": {"hosts": ["a"], "cpus": 12, "memory_gb": 1, "gpu_count": 2}})
    assert output(sandbox, "a", "nproc; getconf _NPROCESSORS_ONLN; getconf _PHYS_PAGES") == "12\n12\n262144\n"
    addresses = [line.split()[1:4:2] for line in output(sandbox, "a", "ip -o -4 addr show").splitlines()]
    assert addresses == [["lo", "127.0.0.1/8"], ["eth0", "10.42.0.11/24"], ["docker0", "172.17.0.1/16"]]
    assert output(sandbox, "a", "nvidia-smi --query-gpu=index,name,memory.total --format=csv") == (
        "index, name, memory.total [MiB]\n0, NVIDIA H100, 81559 MiB\n1, NVIDIA H100, 81559 MiB\n"
    )
    assert ssh(sandbox, "a", "nvidia-smi --query-gpu=colour --format=csv").returncode == 2


def test_nvidia_smi_fails_on_a_host_without_gpus(sandbox):
    assert ssh(sandbox, f"ubuntu@{boot(sandbox).public_ip}", "nvidia-smi -L").returncode in (9, 127)


def test_a_gpu_process_shows_until_it_ends(sandbox):
    host, plain = sandbox.rack["gpu1"], "--format=csv,noheader,nounits"
    apps = f"nvidia-smi --query-compute-apps=gpu_uuid,pid,process_name,used_memory {plain}"
    pid = host.start_gpu_process("train.py", gpu=1, memory_mib=500)
    gpus = output(sandbox, "gpu1", f"nvidia-smi --query-gpu=uuid,memory.used,utilization.gpu {plain}")
    uuid, *load = gpus.splitlines()[1].split(", ")
    assert load == ["500", "100"]
    assert output(sandbox, "gpu1", apps) == f"{uuid}, {pid}, train.py, 500\n"
    host.end_gpu_process(pid)
    assert output(sandbox, "gpu1", apps) == ""


def test_a_lost_gpu_fails_alone(sandbox):
    sandbox.rack["gpu1"].lose_gpu(3)
    result = ssh(sandbox, "gpu1", "nvidia-smi -L")
    assert (result.returncode, result.stdout.count("UUID")) == (15, 7)
    assert "Unknown Error" in result.stdout.splitlines()[3]


def test_nvidia_smi_answers_for_one_card_and_refuses_a_field_that_its_driver_lacks(sandbox):
    query = "nvidia-smi --format=csv,noheader --query-gpu=pci.bus_id,mig.mode.current,gpu_recovery_action -i"
    assert output(sandbox, "gpu1", f"{query} 1") == "00000000:19:00.0, Disabled, None\n"
    assert ssh(sandbox, "gpu1", f"{query} 8").returncode == 6
    sandbox.rack["gpu1"].add_health_fault("old-driver")
    refused = ssh(sandbox, "gpu1", f"{query} 1")
    assert (refused.returncode, refused.stdout.strip()) == (
        2,
        'Field "gpu_recovery_action" is not a valid field to query.',
    )


def test_nvidia_smi_hangs_when_told_to(sandbox):
    sandbox.rack["gpu1"].hang_nvidia_smi()
    assert ssh(sandbox, "gpu1", "timeout 0.3 nvidia-smi -L").returncode == 124
    sandbox.rack["gpu1"].hang_nvidia_smi(False)
    assert output(sandbox, "gpu1", "nvidia-smi -L").count("UUID") == 8


def test_docker_lists_containers_by_label(sandbox):
    host = sandbox.rack["gpu1"]
    host.start_container("ours", {"fleet": "lab"})
    host.start_container("theirs", {"fleet": "other"})
    host.start_container("plain")
    listing = r"""docker ps --format '{{.Names}}\t{{.Label "fleet"}}' --filter label="""
    assert output(sandbox, "gpu1", listing + "fleet=lab") == "ours\tlab\n"
    host.end_container("ours")
    assert output(sandbox, "gpu1", listing + "fleet") == "theirs\tother\n"


def test_a_host_that_is_down_refuses_connections_until_it_comes_back(sandbox):
    sandbox.rack["gpu1"].go_down()
    assert "Connection refused" in ssh(sandbox, "gpu1", "true").stderr
    assert "Connection refused" in ssh(sandbox, "gpu1", "true", "-J", "gpu2").stderr
    sandbox.rack["gpu1"].come_back()
    assert output(sandbox, "gpu1", "hostname") == "gpu1\n"


def test_a_changed_host_key_is_noticed(sandbox):
    sandbox.rack["gpu1"].change_host_key()
    assert "HOST IDENTIFICATION HAS CHANGED" in ssh(sandbox, "gpu1", "true").stderr


def test_a_private_address_is_reached_only_through_another_host(sandbox):
    boot(sandbox, public=False)
    assert "Connection refused" in ssh(sandbox, "ubuntu@127.128.0.5", "true").stderr
    assert output(sandbox, "ubuntu@127.128.0.5", "hostname", "-J", "gpu1,gpu2") == "node\n"


def test_forwarding_to_anything_but_a_simulated_host_is_refused(sandbox):
    own_server = sandbox.urls["control"].removeprefix("http://")
    assert "administratively prohibited" in ssh(sandbox, "gpu1", None, "-W", own_server).stderr


def test_the_ssh_config_sends_any_other_name_to_loopback(sandbox):
    assert "\nhostname 127." in ssh(sandbox, "gpu9.example", None, "-G").stdout


def test_the_console_shows_what_runcmd_printed_and_then_the_host_key(sandbox):
    commands = ["echo one", ["echo", "$(two)"], "printf three; false"]
    guest = boot(sandbox, cloud_config(sandbox, user={"name": "fleet"}, runcmd=commands))
    *logged, begin, key, end, _ = guest.console.split("\r\n")
    said = [line.partition("] cloud-init[987]: ")[2] for line in logged[1:]]
    assert said == ["one", "$(two)", "three", "Failed to run module scripts_user: exit status 1"]
    assert (begin, end) == ("-----BEGIN SSH HOST KEY KEYS-----", "-----END SSH HOST KEY KEYS-----")
    assert key.startswith(guest.host_keys[0])
    output(sandbox, f"fleet@{guest.public_ip}", "true")
    assert guest.host_keys[0] in sandbox.known_hosts.read_text()


def test_ssh_answers_while_runcmd_is_still_running(sandbox):
    user_data = cloud_config(sandbox, runcmd=["echo waiting", "until [ -e go ]; do sleep 0.05; done"])
    guest = sandbox.guests.boot("node", CPU_ONLY, user_data, "127.128.0.5")
    guest.expose(sandbox.guests.new_public_ip())
    eventually(lambda: "waiting" in guest.console)
    assert not guest.booted
    output(sandbox, f"ubuntu@{guest.public_ip}", "touch go")
    guest.wait_until_booted()


def test_ssh_does_not_answer_during_boot_seconds(start_sandbox):
    sandbox = start_sandbox({"boot_seconds": 600})
    guest = sandbox.guests.boot("node", CPU_ONLY, cloud_config(sandbox), "127.128.0.5")
    guest.expose(sandbox.guests.new_public_ip())
    assert "Connection refused" in ssh(sandbox, f"ubuntu@{guest.public_ip}", "true").stderr


def test_a_script_runs_on_the_first_boot_only(sandbox):
    guest = boot(sandbox, "#!/bin/sh\necho ran >> count\n")
    guest.reboot()
    guest.wait_until_booted()
    assert (guest.home / "count").read_text() == "ran\n"


@pytest.mark.parametrize(
    ("user_data", "cause"),
    [
        ("#cloud-config\npackages: [git]", "packages"),
        ("#cloud-config\nruncmd: [{a: b}]", "runcmd"),
        ("#cloud-config\n[", "not valid YAML"),
        ("echo hello", "must begin with"),
    ],
)
def test_user_data_that_is_not_modelled_fails_the_boot(sandbox, user_data, cause):
    guest = sandbox.guests.boot("node", CPU_ONLY, user_data, "127.128.0.5")
    eventually(lambda: "Boot failed" in guest.console)
    assert cause in guest.console
    assert not guest.booted


@pytest.mark.parametrize("command", [["poweroff"], ["shutdown", "-h", "now"], ["systemctl", "poweroff"]])
def test_powering_off_stops_the_guest_and_tells_its_cloud(sandbox, command):
    told = threading.Event()
    guest = boot(sandbox, on_poweroff=told.set)
    assert output(sandbox, f"ubuntu@{guest.public_ip}", "command -v poweroff").startswith(
        str(sandbox.directory)
    )
    ssh(sandbox, f"ubuntu@{guest.public_ip}", f"sudo -n {stand_in(*command)}")
    assert told.wait(30)
    assert guest.command_log[0].startswith("sudo -n ")
    assert "Connection refused" in ssh(sandbox, f"ubuntu@{guest.public_ip}", "true").stderr


def test_a_reboot_ends_detached_processes_of_that_host_only_and_keeps_its_files(sandbox):
    detach = "touch kept; setsid sleep 600 </dev/null >/dev/null 2>&1 & echo $!"
    ours, neighbours = (int(output(sandbox, host, detach)) for host in ("gpu1", "gpu2"))
    assert is_running(ours)
    ssh(sandbox, "gpu1", stand_in("reboot"))
    eventually(lambda: not is_running(ours))
    sandbox.rack["gpu1"].wait_until_booted()
    assert output(sandbox, "gpu1", "ls") == "kept\n"
    assert is_running(neighbours)


def test_sixty_four_guests_boot_at_once(sandbox):
    user_data = cloud_config(sandbox, runcmd=["hostname"])
    guests = [sandbox.guests.boot(f"n{n}", CPU_ONLY, user_data, f"127.128.1.{n}") for n in range(64)]
    for guest in guests:
        guest.wait_until_booted()
        assert f": {guest.name}\r\n" in guest.console
    assert len({guest.host_keys[0] for guest in guests}) == 64


@pytest.mark.parametrize(
    ("effect", "acted", "status"), [("error", False, 1), ("error-after", True, 1), ("lose-reply", True, 255)]
)
def test_a_fault_strikes_before_or_after_a_command(sandbox, effect, acted, status):
    sandbox.faults.add(service="ssh", action="exec", host="gpu1", effect=effect)
    result = ssh(sandbox, "gpu1", "touch acted; echo done")
    assert (result.returncode, result.stdout) == (status, "")
    assert (sandbox.rack["gpu1"].home / "acted").exists() == acted


def test_a_login_can_be_denied_once(sandbox):
    sandbox.faults.add(action="login", effect="deny", times=1)
    assert "Permission denied" in ssh(sandbox, "gpu1", "true").stderr
    assert output(sandbox, "gpu1", "hostname") == "gpu1\n"


def test_commands_are_logged_as_mutating_unless_labelled_and_without_their_input(sandbox):
    ssh(sandbox, "gpu1", "true # read-only")
    ssh(sandbox, "gpu1", "sh -s", stdin="# read-only\ntrue\n")
    ssh(sandbox, "gpu1", "sh -s", stdin="token=hunter2\n# read-only\n")
    assert [call.mutating for call in sandbox.faults.calls if call.action == "exec"] == [False, False, True]
    assert "hunter2" not in repr(sandbox.faults.calls)


def test_a_watcher_sees_the_host_before_and_after_a_command(sandbox):
    seen, file = [], sandbox.rack["gpu1"].home / "acted"
    with sandbox.faults.watch(lambda call, moment: seen.append((call.action, moment, file.exists()))):
        ssh(sandbox, "gpu1", "touch acted")
    assert seen == [
        ("login", "before", False),
        ("login", "after", False),
        ("exec", "before", False),
        ("exec", "after", True),
    ]


def test_two_sandboxes_keep_their_hosts_apart(start_sandbox):
    first, second = start_sandbox(), start_sandbox()
    output(first, "gpu1", 'mkdir -p "$PULUMI_FLEET_HOST_DIR/a/b" && touch "$PULUMI_FLEET_HOST_DIR/a/claim"')
    assert output(second, "gpu1", "echo $HOME").startswith(str(second.directory))
    assert (first.leftovers(), second.leftovers()) == (["gpu1: a/claim"], [])
