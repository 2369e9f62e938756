"""What we make of a node's answers, and the files that Slurm gets. tests/slurm has them read by Slurm."""

from dataclasses import replace

import pytest

from fleet_provider.model.probe_result import Gpu, Inventory, ProbeResult
from fleet_provider.model.signals import Signals
from fleet_provider.schedulers.slurm.config import SlurmConfig, SlurmNode, check_line, node_files
from fleet_provider.schedulers.slurm.readiness import assess, read_look

H100S = tuple(Gpu(index, "nvidia", "NVIDIA H100 80GB HBM3", f"GPU-{index}") for index in range(2))
SAYS = {
    "root": [""],
    "login": ["ubuntu (uid 1000)"],
    "hostname": ["box"],
    "version": ["slurm-wlm 23.11.4"],
    "cgroup": ["v2"],
    "memory": [str(64 * 2**20)],
    "cpu": ["0,0", "0,1", "1,2", "1,3"] * 2,
    "nvidia": ["/dev/nvidia0", "/dev/nvidia1"],
}
BARE = {"version": [], "lacking": ["slurmd"], "installable": [""]}


def look(gpus=H100S, tool="ok", clock=0.0, **says):
    inventory = Inventory(8, 64, 100, gpus=gpus, gpu_tool=tool)
    return read_look(SAYS | says, ProbeResult(inventory, signals=Signals(clock_ahead=clock)), "slurm-1")


def files(*extra, address="10.0.0.1", **says):
    node = SlurmNode("lab-0", address, look(**says).hardware)
    config = SlurmConfig("slurm-1", "lab", (node,), "key", tuple(map(check_line, extra)))
    return {name: text.splitlines() for name, text in node_files(config, "lab-0").items()}


def lines(start, *extra, **options):
    return [line for line in files(*extra, **options)["slurm_conf"] if line.lower().startswith(start.lower())]


def test_a_node_is_declared_as_it_is():
    assert lines("NodeName") == [
        "NodeName=lab-0 NodeAddr=10.0.0.1 CPUs=8 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 "
        "RealMemory=62208 Gres=gpu:h100:2"
    ]
    assert "CPUs=3 Sockets=1 CoresPerSocket=3 " in lines("NodeName", cpu=["0,0", "0,0", "0,1"])[0]
    assert lines("Communication", address="fd00::1") == ["CommunicationParameters=EnableIPv6"]
    assert lines("SlurmctldHost", hostname=["a)\nProlog=x"]) == ["SlurmctldHost=localhost(10.0.0.1)"]


@pytest.mark.parametrize(
    ("says", "devices", "warning"),
    [
        ({"minor": ["GPU-0 /dev/nvidia1", "GPU-1 /dev/nvidia0"]}, ["/dev/nvidia1", "/dev/nvidia0"], ""),
        ({"nvidia": ["/dev/nvidia10", "/dev/nvidia3"]}, ["/dev/nvidia3", "/dev/nvidia10"], ""),
        ({"gpus": H100S[1:], "tool": "failed"}, ["/dev/nvidia1"], "the GPU tool fails"),
        ({"nvidia": []}, [], "there are 2 and 0 device files"),
        ({"gpus": (replace(H100S[0], slices=()), H100S[1])}, [], "MIG is on"),
    ],
)
def test_each_gpu_gets_its_own_device_file_or_a_warning(says, devices, warning):
    found = look(**says)
    assert [gpu.file for gpu in found.hardware.gpus] == devices
    assert [warning in each for each in found.warnings] == [True] * bool(warning)


def test_amd_cards_get_only_amds_variable():
    made = files(gpus=(Gpu(0, "amd", "AMD Instinct MI300X"),), amd=["/dev/dri/renderD129"])
    assert made["gres_conf"][1:] == ["Name=gpu Type=mi300x File=/dev/dri/renderD129 Flags=amd_gpu_env"]


@pytest.mark.parametrize(
    ("says", "plugin", "reason"),
    [
        (BARE | {"system": ["ubuntu 24.04"]}, "cgroup/v2", None),
        (BARE | {"system": ["ubuntu 22.04"]}, "", "Slurm 21.08 does not know cgroup v2"),
        (BARE | {"candidate": ["Candidate: 21.08.5-2ubuntu1"], "cgroup": ["v1"]}, "", None),
        ({"cgroup": []}, "cgroup/v1", "is a container"),
        ({"cgroup": [], "version": ["slurm 24.11.5"]}, "disabled", "is a container"),
    ],
)
def test_gpus_are_confined_where_the_version_allows(says, plugin, reason):
    found = look(**says)
    assert found.hardware.cgroup == plugin
    assert [reason in each for each in found.warnings] == [True] * bool(reason)
    assert lines("TaskPlugin", **says) == ["TaskPlugin=task/none" if reason else "TaskPlugin=task/cgroup"]


@pytest.mark.parametrize(
    ("says", "words"),
    [
        (BARE | {"system": ["ubuntu 22.04"]}, "mixed versions of Slurm: 23.11 on lab-0; 21.08 on lab-1"),
        (BARE | {"system": ["ubuntu 20.04"]}, "21.08 is the oldest"),
        ({"version": [], "lacking": ["slurmd"], "system": ["rocky 9.4"]}, "On lab-1, Slurm is not installed"),
        ({"version": ["error while loading shared libraries"]}, "It said: error while loading"),
        ({"foreign": ["slurmd is running"]}, "did not set up (slurmd is running)"),
        ({"holder": ["slurm-2"]}, "another SlurmCluster"),
        ({"rival": ["Ray runs on it"]}, "as Ray runs on it"),
        ({"clock": 120.0}, "The clock of lab-1 is 120 s ahead of that of lab-0"),
    ],
)
def test_a_node_that_cannot_join_is_named_with_the_reason(says, words):
    problems, _ = assess({"lab-0": look(), "lab-1": look(**says)})
    assert words in problems[0]


def test_our_own_slurm_is_no_problem_and_a_login_that_differs_is_a_warning():
    ours = look(holder=["slurm-1"], foreign=["slurmd is running"], login=["ops (uid 1001)"])
    problems, (warning,) = assess({"lab-0": look(), "lab-1": ours})
    assert problems == []
    assert "ubuntu (uid 1000) on lab-0; ops (uid 1001) on lab-1" in warning


@pytest.mark.parametrize(
    ("extra", "start", "expected"),
    [
        ("minjobage = 5 # why", "MinJobAge", ["minjobage = 5 # why"]),
        ("# MinJobAge=5", "MinJobAge", ["MinJobAge=3600"]),
        ("DefMemPerGPU=1000", "DefMem", ["DefMemPerGPU=1000"]),
        ("GresTypes=shard,gpu KillWait=9", "GresTypes", ["GresTypes=gpu,shard"]),
        ("GresTypes=shard,gpu KillWait=9", "KillWait", ["KillWait=9"]),
        ("SchedulerParameters=max_script_size=9", "SchedulerP", ["SchedulerParameters=max_script_size=9"]),
        ("PartitionName=main nodes=lab-0", "Partition", ["PartitionName=main Nodes=lab-0 Default=YES"]),
        ("PartitionName=b Default=YES", "PartitionName=main", ["PartitionName=main Nodes=ALL Default=NO"]),
        ("PartitionName=b DefMemPerCPU=1", "DefMem", ["DefMemPerCPU=7776"]),
        ("Include /etc/slurm/more.conf", "Include", ["Include /etc/slurm/more.conf"]),
    ],
)
def test_an_extra_line_overrides_ours_or_adds_to_it(extra, start, expected):
    assert lines(start, extra) == expected


def test_a_users_prolog_runs_after_ours():
    made = files('TaskProlog="/opt/my prolog"')
    assert "TaskProlog=/etc/pulumi-fleet/slurm/prolog" in made["slurm_conf"]
    assert made["prolog"][-1] == "exec '/opt/my prolog'"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("KillWait=1 slurmuser=x", "has slurmuser, which pulumi-fleet sets"),
        ("StateSaveLocation=/x", "give `state_dir`"),
        ("AuthInfo=socket=/x", "only cred_expire and ttl"),
        ("HealthCheckInterval=0", "from draining"),
        ("KillWait=1 \\", "one whole line"),
        ("KillWait=1\nSlurmUser=x", "one whole line"),
    ],
)
def test_a_line_that_would_break_the_cluster_is_refused(line, words):
    with pytest.raises(ValueError, match=words):
        check_line(line)
