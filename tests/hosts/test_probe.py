import shutil
import time
from pathlib import Path

import pytest

from fleet_provider.model.probe_result import Address, GpuProcess
from tests.support.hosts import Run, endpoint, failure, run

hurried = Run(probe_timeout=2)


def test_one_look_shows_hardware_and_work(host):
    host.run_container("lab", "trainer")
    host.run_container("", "unnamed")
    host.run_gpu_process(4242, "python, with a comma", gpu=1)
    probe = run.look(endpoint(host))
    inventory = probe.inventory
    assert (inventory.cpus, inventory.gpu_tool, probe.blind_spots) == (64, "ok", ())
    assert inventory.memory_gb > 0
    assert inventory.disk_gb == pytest.approx(shutil.disk_usage("/").total / 2**30, abs=0.1)
    assert inventory.addresses == (Address("eth0", host.internal_ip, 16),)
    assert [(gpu.name, gpu.memory_mib) for gpu in inventory.gpus] == [("NVIDIA H100 80GB HBM3", 81559)] * 2
    assert probe.gpu_processes == (GpuProcess(4242, "python, with a comma", 1, 30_000),)
    assert probe.containers == (("lab", "trainer"), ("", "unnamed"))


def test_a_look_announces_that_it_only_reads(host):
    host.put_tool("sh", f"cat >{host.root}/stdin; exec /bin/sh <{host.root}/stdin")
    run.look(endpoint(host))
    assert (host.root / "stdin").read_text().startswith("# read-only\n")


def test_a_bare_host_with_a_chatty_login_is_read(rack):
    host = rack.add("a", rc=r"printf 'Welcome\377\033[1m'; echo oops >&2; trap 'printf bye' EXIT")
    host.put_tool("docker", "echo permission denied while trying to connect >&2; exit 1")
    host.put_tool("getconf", "exit 1")
    host.put_tool("ip", "exit 127")
    host.put_tool("ifconfig", r"printf 'ib0: flags=1\n    inet 10.1.2.3  netmask 255.255.255.0'")
    probe = run.look(endpoint(host))
    assert (probe.inventory.cpus, probe.inventory.gpu_tool) == (64, "absent")
    assert probe.inventory.addresses == (Address("ib0", "10.1.2.3", 24),)
    assert (probe.containers, probe.blind_spots) == ((), ())


def test_hung_tools_leave_the_rest_and_are_cleared_away(host):
    for tool in ("nvidia-smi", "docker", "df"):
        host.put_tool(tool, f"trap '' TERM HUP PIPE; sleep 100 & echo $$ $! >>{host.root}/pids; wait")
    probe = hurried.look(endpoint(host))
    inventory = probe.inventory
    assert (inventory.cpus, inventory.disk_gb, inventory.gpu_tool) == (64, None, "unresponsive")
    assert [spot.partition(":")[0] for spot in probe.blind_spots] == ["GPU processes", "containers"]

    def running():
        commands = [Path(f"/proc/{pid}/exe") for pid in (host.root / "pids").read_text().split()]
        return [command for command in commands if command.exists()]

    deadline = time.monotonic() + 30
    while running() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert running() == []


def test_a_hung_process_list_keeps_the_cards(host):
    host.put_tool("nvidia-smi", "case $1 in --query-gpu*) echo 0,GPU-a,T4,1,0,0 ;; *) exec sleep 100 ;; esac")
    inventory = hurried.look(endpoint(host)).inventory
    assert (len(inventory.gpus), inventory.gpu_tool) == (1, "unresponsive")


def test_a_tool_that_prints_without_end_counts_as_unresponsive(host):
    host.put_tool("nvidia-smi", "while echo noise; do :; done")
    inventory = run.look(endpoint(host)).inventory
    assert (inventory.cpus, inventory.gpu_tool) == (64, "unresponsive")


def test_one_lost_card_does_not_hide_the_others(host):
    lost = "Unable to determine the device handle for GPU0000:0B:00.0: Unknown Error"
    script = f"""
        case $4 in "" | 1) echo "{lost}"; exit 255 ;; 3) echo No devices were found; exit 6 ;; esac
        case $1 in --query-gpu*) echo "$4, GPU-$4, A100, 40960, 0, 0" ;; *) echo "GPU-$4, 7$4, job, 9" ;; esac
    """
    host.put_tool("nvidia-smi", script)
    probe = run.look(endpoint(host))
    assert ([gpu.index for gpu in probe.inventory.gpus], probe.inventory.gpu_faults) == ([0, 2], (lost,))
    assert [process.pid for process in probe.gpu_processes] == [70, 72]


def test_amd_cards_are_found_beside_a_driverless_nvidia_smi(host):
    host.put_tool("nvidia-smi", "echo NVIDIA-SMI has failed; exit 9")
    assert run.look(endpoint(host)).inventory.gpu_faults == ("NVIDIA-SMI has failed",)
    host.put_tool(
        "amd-smi", """printf '[\\n  {"gpu": 0,\\n "asic": {"market_name": "AMD Instinct MI300X"}}]'"""
    )
    inventory = run.look(endpoint(host)).inventory
    assert ([gpu.name for gpu in inventory.gpus], inventory.gpu_tool) == (["AMD Instinct MI300X"], "ok")


@pytest.mark.parametrize(
    "rc, words",
    [
        ("echo This account is not available; exit 1", "This account is not available"),
        ("head -c 2000000 /dev/zero", "more than 1 MB"),
    ],
)
def test_a_login_that_runs_no_script_is_explained(rack, rc, words):
    assert words in failure("script", run.look, endpoint(rack.add("a", rc=rc)))


def test_a_server_that_allows_no_session_is_not_taken_for_dead(rack):
    failure("script", run.look, endpoint(rack.add("a", options=["MaxSessions 0"])))
