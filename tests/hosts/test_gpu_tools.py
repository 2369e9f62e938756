"""A GPU tool is found where its packages put it, and its own words are kept."""

import os
import subprocess

import pytest

from fleet_provider.hosts.scripts.compose import source
from fleet_provider.planning.nodes import nccl
from tests.support.gpu_tools import A40, amd_smi, nvidia_smi, probed, tool

MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
NO_AMDGPU = "ERROR:root:Driver not initialized (amdgpu not found in modules)"
INFOROM = "WARNING: infoROM is corrupted at gpu 0000:07:00.0"
SLOT = "0000:07:00.0"
CARD = {f"sys/bus/pci/devices/{SLOT}/class": "0x030200\n", f"sys/bus/pci/devices/{SLOT}/vendor": "0x10de\n"}


def failing(name, words, code):
    return {f"bin/{name}": tool({"*": (words, code)})}


@pytest.mark.parametrize(
    "files",
    [
        {"usr/lib/wsl/lib/nvidia-smi": nvidia_smi(A40)},
        {"usr/lib/nvidia-470/bin/nvidia-smi": nvidia_smi(A40)},
        {
            "var/lib/nvidia/bin/nvidia-smi": "#!/bin/sh\n"
            '[ -e "$LD_LIBRARY_PATH/libnvidia-ml.so.1" ] || exit 12\n' + nvidia_smi(A40),
            "var/lib/nvidia/lib64/libnvidia-ml.so.1": "",
        },
        {"opt/rocm-6.2.0/bin/amd-smi": amd_smi(2), "opt/rocm-6.4.1/bin/amd-smi": amd_smi(1)},
        {"opt/rocm-6.2.0/bin/amd-smi": amd_smi(2), "opt/rocm/bin/amd-smi": amd_smi(1)},
        {"bin/nvidia-smi": nvidia_smi(A40), "usr/lib/wsl/lib/nvidia-smi": nvidia_smi(A40, A40)},
    ],
    ids=["WSL", "Ubuntu", "Google", "the newest ROCm", "the default ROCm", "the login's own"],
)
def test_a_tool_is_found_off_the_logins_path(tmp_path, files):
    inventory = probed(tmp_path / "a host", files).inventory
    assert (len(inventory.gpus), inventory.gpu_tool) == (1, "ok")


@pytest.mark.parametrize(
    "files, state, words",
    [
        (failing("nvidia-smi", MISMATCH, 18), "failed", MISMATCH),
        (failing("nvidia-smi", MISMATCH, 18) | {"bin/amd-smi": amd_smi(1)}, "failed", MISMATCH),
        (failing("nvidia-smi", NO_DRIVER, 9) | CARD, "failed", NO_DRIVER),
        (failing("nvidia-smi", NO_DRIVER, 9) | CARD | {"bin/amd-smi": amd_smi(1)}, "failed", NO_DRIVER),
        (failing("nvidia-smi", NO_DRIVER, 9) | {"dev/dxg": ""}, "failed", NO_DRIVER),
        (
            failing("nvidia-smi", NO_DRIVER, 9) | {"sys/bus/pci/devices/0000:00:00.0/class": None},
            "failed",
            NO_DRIVER,
        ),
        (failing("nvidia-smi", INFOROM, 14), "failed", INFOROM),
        ({"bin/nvidia-smi": nvidia_smi(A40, remark="Interrupt issue", code=13)}, "failed", "Interrupt issue"),
        (failing("amd-smi", "Traceback (most recent call last):\nOSError: x", 1), "failed", "OSError: x"),
        (failing("nvidia-smi", NO_DRIVER, 9), "absent", NO_DRIVER),
        (
            failing("nvidia-smi", NO_DRIVER, 9) | CARD | {f"sys/bus/pci/drivers/vfio-pci/{SLOT}": ""},
            "absent",
            NO_DRIVER,
        ),
        (failing("rocm-smi", NO_AMDGPU, 0), "absent", NO_AMDGPU),
        (failing("rocm-smi", NO_AMDGPU, 0) | CARD | {"bin/nvidia-smi": nvidia_smi(A40)}, "ok", None),
    ],
)
def test_a_tool_has_failed_unless_the_host_surely_has_none_of_its_cards(tmp_path, files, state, words):
    inventory = probed(tmp_path, files).inventory
    assert (inventory.gpu_tool, inventory.gpu_faults) == (state, (words,) if words else ())


@pytest.mark.parametrize("warning, code", [(INFOROM, 14), ("Warning: unable to read the fan", 0)])
def test_a_warning_is_kept_and_is_no_failure(tmp_path, warning, code):
    inventory = probed(tmp_path, {"bin/nvidia-smi": nvidia_smi(A40, remark=warning, code=code)}).inventory
    assert (len(inventory.gpus), inventory.gpu_tool, inventory.gpu_faults) == (1, "ok", ())
    assert inventory.gpu_warnings == (warning,)


def test_a_driver_that_knows_no_mig_still_shows_its_cards(tmp_path):
    refusal = 'Field "mig.mode.current" is not a valid field to query.', 2
    old = tool({"*mig*": refusal, "--query-gpu*": f"0, GPU-0, {A40}", "--query-compute-apps*": ""})
    inventory = probed(tmp_path, {"bin/nvidia-smi": old}).inventory
    assert ([gpu.slices for gpu in inventory.gpus], inventory.gpu_tool) == ([None], "ok")


CHANNEL, SYSTEMD = {"dev/nvidia-caps-imex-channels/channel0": ""}, {"run/systemd/system/unit": ""}
STOPPED = {"bin/systemctl": "#!/bin/sh\nexit 3\n"}


@pytest.mark.parametrize(
    "model, files, env, setting",
    [
        ("GB200", {}, {}, "0"),
        ("GB300", CHANNEL | SYSTEMD | STOPPED, {}, "0"),
        ("GB200", CHANNEL | SYSTEMD | STOPPED | {"proc/7/comm": "nvidia-imex\n"}, {}, None),
        ("GB200", CHANNEL | SYSTEMD | {"bin/systemctl": "#!/bin/sh\n"}, {}, None),
        ("GB200", CHANNEL, {}, None),
        ("GB200", {}, {"NCCL_MNNVL_ENABLE": "1"}, None),
        ("GB200", {"etc/nccl.conf": "NCCL_MNNVL_ENABLE=1\n"}, {}, None),
        ("B200", {}, {}, None),
    ],
)
def test_nvlink_between_nodes_is_off_without_imex_unless_the_host_says(tmp_path, model, files, env, setting):
    seen = probed(tmp_path, {"bin/nvidia-smi": nvidia_smi(f"NVIDIA {model}, 189471, 0, 0"), **files}, **env)
    assert nccl.derive(seen.inventory, None).get("NCCL_MNNVL_ENABLE") == setting


@pytest.mark.parametrize(
    "card, app, is_held",
    [
        ("5200 MiB, NVIDIA GH200 480GB", "", False),
        ("5200 MiB, NVIDIA GH200 480GB", "7, python", True),
        ("5200 MiB, NVIDIA H200", "", True),
        ("30 MiB, NVIDIA A40", "7, nvidia-cuda-mps-server", False),
    ],
)
def test_the_idle_watcher_is_kept_up_only_by_what_holds_a_card(tmp_path, card, app, is_held):
    answers = {"--query-gpu*": f"memory.used [MiB], name\n{card}", "*": f"pid, process_name\n{app}"}
    (tmp_path / "nvidia-smi").write_text(tool(answers))
    (tmp_path / "nvidia-smi").chmod(0o755)
    # The watcher's loop ends at once, as `sleep` fails.
    script = f"sleep() {{ false; }}\n{source('idle_watch.sh')}\ngpu_is_held"
    ended = subprocess.run(["sh", "-c", script], env={"PATH": f"{tmp_path}:{os.defpath}"})
    assert (ended.returncode == 0) == is_held
