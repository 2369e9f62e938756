"""Writes the text of Slurm's files for one node."""

import re
import secrets
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import GpuVendor
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.nodes import nccl
from fleet_provider.spec import Spec

# node_scripts/slurm_control.sh has the same paths.
_FOLDER = "/etc/pulumi-fleet/slurm"
_RUN = "/run/pulumi-fleet-slurm"
_LOGS = "/var/log/pulumi-fleet-slurm"
_SPOOL = "/var/spool/pulumi-fleet-slurm"

_FIXED = {
    # Slurm's own user must have one id on all nodes, and can run any job as root in any case.
    "SlurmUser": "root",
    "SlurmdUser": "root",
    "AuthType": "auth/munge",
    "StateSaveLocation": f"{_FOLDER}/state/controller",
    "SlurmdSpoolDir": f"{_SPOOL}/node",
    "SlurmctldPidFile": f"{_RUN}/slurmctld.pid",
    "SlurmdPidFile": f"{_RUN}/slurmd.pid",
    "SelectType": "select/cons_tres",
    "JobCompType": "jobcomp/filetxt",
    "JobCompLoc": f"{_FOLDER}/state/ended-jobs",
}
_DEFAULTS = {
    "SlurmctldLogFile": f"{_LOGS}/slurmctld.log",
    "SlurmdLogFile": f"{_LOGS}/slurmd.log",
    "SelectTypeParameters": "CR_Core_Memory",
    "ReturnToService": "2",
    "HealthCheckInterval": "30",
    "MinJobAge": "3600",
    "MaxJobCount": "100000",
    "MaxArraySize": "10001",
    # RDMA needs more locked memory than a login has.
    "PropagateResourceLimitsExcept": "MEMLOCK",
    # No node forwards messages, as it may not yet know a node that has just joined.
    "TreeWidth": "65533",
}
# What `extra` gives for one of these is added to ours.
_LISTS = {
    # A requeued job waits for its credential to expire, by default for 120 s.
    "AuthInfo": f"socket={_RUN}/munge.socket,cred_expire=60",
    "GresTypes": "gpu",
    # `run --workdir` sends its files inside the batch script.
    "SchedulerParameters": "max_script_size=67108864",
    # slurmd's own count of cores differs between versions, and a node that differs is refused.
    "SlurmdParameters": "config_overrides",
    # Nodes that can confine jobs have other plugins than those that cannot.
    "DebugFlags": "NO_CONF_HASH",
}
# A program that `extra` names for one of these is run after ours.
_PROGRAMS = {"TaskProlog": f"{_FOLDER}/prolog", "HealthCheckProgram": f"{_FOLDER}/health"}
_OURS = (*_FIXED, "ClusterName", "SlurmctldHost", "SlurmctldAddr", "ControlMachine", "ControlAddr")
_UNDRAINED = "which would stop nodes from draining themselves when they are cordoned or lack a mount"
_REFUSED = {name.lower(): "which pulumi-fleet sets itself; remove it" for name in _OURS} | {
    "statesavelocation": "which pulumi-fleet sets itself; give `state_dir` instead",
    "privatedata": "which would hide jobs from the checks that keep a busy node from being ended",
    "healthchecknodestate": _UNDRAINED,
}
# A line that starts with one of these describes one thing, and its other keys belong to that.
_RECORDS = ("nodename", "partitionname", "nodeset", "downnodes")
_SETTING = re.compile(r'(\w+)\s*[-+*/]?=\s*("[^"]*"|\S*)')


@dataclass(frozen=True)
class Device:
    type: str
    file: str


@dataclass(frozen=True)
class Hardware:
    hostname: str
    sockets: int
    cores_per_socket: int
    threads_per_core: int
    memory_mib: int
    """What jobs may have, which leaves some for the system."""
    gpus: tuple[Device, ...] = ()
    """In the order of the vendor's tool."""
    gpu_vendor: GpuVendor = "nvidia"
    cgroup: Literal["", "cgroup/v1", "cgroup/v2", "disabled"] = "cgroup/v1"
    """The plugin. It is empty for a version that has only one."""
    confines: bool = False
    """A job can open only the GPUs that it was given."""

    @property
    def cpus(self) -> int:
        return self.sockets * self.cores_per_socket * self.threads_per_core


@dataclass(frozen=True)
class SlurmNode:
    name: str
    address: str
    hardware: Hardware
    nccl: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SlurmConfig:
    id: str
    name: str
    nodes: tuple[SlurmNode, ...]
    """The controller comes first."""
    key: str = field(repr=False)
    extra: tuple[str, ...] = ()
    state_dir: str | None = None
    state_mount: str | None = None
    """The fleet's mount that `state_dir` lies on, if any."""


def new_key() -> str:
    return secrets.token_urlsafe(96)


def node_name(fleet_name: str, num: int) -> str:
    return f"{_word(fleet_name)}-{num}"


def gpu_type(model: str) -> str:
    """Slurm would take a type that starts with a digit for a count."""
    return re.sub(r"^(?=\d)", "gpu_", _word(model).lower())


def node_nccl(fleet: FleetRecord[Spec], node: Node) -> dict[str, str]:
    found = {**node.nccl, **nccl.binding(other.nccl for other in fleet.present)}
    return nccl.shared([found], fleet.desired.spec.nccl)


def check_line(line: str) -> str:
    """Returns an extra line of slurm.conf, or raises ValueError. Slurm itself judges the rest."""
    if re.search(r"[\x00-\x08\x0a-\x1f]", line) or line.rstrip().endswith("\\"):
        raise ValueError("must be one whole line of slurm.conf")
    for key, value in _settings(line):
        if key.lower() == "authinfo" and not re.fullmatch(r"(,?(cred_expire|ttl)=\d+)+", value):
            raise ValueError("has AuthInfo, in which only cred_expire and ttl can be changed")
        if key.lower() == "healthcheckinterval" and not value.strip('"0'):
            raise ValueError(f"has {key}=0, {_UNDRAINED}")
        if key.lower() in _REFUSED:
            raise ValueError(f"has {key}, {_REFUSED[key.lower()]}")
    return line


def node_files(config: SlurmConfig, name: str) -> dict[str, str]:
    """Returns the text of each file, under the name of its variable in node_scripts/slurm.sh."""
    node, controller = next(node for node in config.nodes if node.name == name), config.nodes[0]
    role, given = "controller" if node is controller else "worker", _given(config.extra)
    variables, plugin = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", **node.nccl}, node.hardware.cgroup
    if node.hardware.gpus:
        # Slurm sets no mask for a job that asked for no GPU, which would then use them all.
        variables["ROCR_VISIBLE_DEVICES" if node.hardware.gpu_vendor == "amd" else "CUDA_VISIBLE_DEVICES"] = (
            ""
        )

    def program(key: str) -> str:
        return f"exec {shlex.quote(theirs)}" if (theirs := given.get(key.lower())) else "exit 0"

    return {
        "member": f"{config.id} {name} {role} {controller.name} {_word(config.name)}",
        "slurm_conf": "\n".join(_slurm_conf(config, node.hardware)),
        "gres_conf": "\n".join(_gres_conf(node.hardware)),
        "cgroup_conf": "ConstrainDevices=yes" + (f"\nCgroupPlugin={plugin}" if plugin else ""),
        "hosts": "\n".join(f"{each.address} {each.name}" for each in config.nodes),
        "prolog": f"offer_all {shlex.join(map('='.join, variables.items()))}\n{program('TaskProlog')}",
        "health": f"{_FOLDER}/drain\n{_FOLDER}/control register_again\n{program('HealthCheckProgram')}",
        "state_dir": config.state_dir or f"{_SPOOL}/state",
        "state_mount": config.state_mount or "",
        "key": config.key,
    }


def _slurm_conf(config: SlurmConfig, hardware: Hardware) -> Iterator[str]:
    controller, given = config.nodes[0], _given(config.extra)
    defaults = _DEFAULTS | {
        "ProctrackType": "proctrack/cgroup" if hardware.confines else "proctrack/linuxproc",
        "TaskPlugin": "task/cgroup" if hardware.confines else "task/none",
    }
    # Without a default, each job would take all the memory of its node.
    if not any(key.startswith("defmemper") for key in given):
        share = min(node.hardware.memory_mib // node.hardware.cpus for node in config.nodes)
        defaults["DefMemPerCPU"] = str(max(share, 1))
    has_ipv6 = any(":" in node.address for node in config.nodes)
    lists = _LISTS | ({"CommunicationParameters": "EnableIPv6"} if has_ipv6 else {})
    ours = {
        "ClusterName": _word(config.name).lower()[:40],
        "SlurmctldHost": f"{controller.hardware.hostname}({controller.address})",
        **_FIXED,
        **_PROGRAMS,
        **{key: value for key, value in defaults.items() if key.lower() not in given},
    }
    for key, value in lists.items():
        items = filter(None, f"{value},{given.get(key.lower(), '')}".split(","))
        ours[key] = ",".join({item.partition("=")[0].lower(): item for item in items}.values())
    records = {f"NodeName={node.name}": _describe(node) for node in config.nodes}
    records["PartitionName=main"] = {"Nodes": "ALL", "Default": "YES"}
    yield "# pulumi-fleet writes this file. Add lines in the SlurmCluster, as edits here are undone."
    yield from (f"{key}={value}" for key, value in ours.items())
    yield from _merge(config.extra, records, [key.lower() for key in (*lists, *_PROGRAMS)])
    for head, settings in records.items():
        yield " ".join([head, *map("=".join, settings.items())])


def _merge(extra: Sequence[str], records: Mapping[str, dict[str, str]], taken: list[str]) -> Iterator[str]:
    """Yields the lines that pass through. One about a node or partition of ours changes `records` instead."""
    heads = {head.lower(): settings for head, settings in records.items()}
    for line in extra:
        found = _SETTING.findall(_uncommented(line))
        if not _is_record(line):
            is_taken = any(key.lower() in taken for key, _ in found)
            yield from (f"{k}={v}" for k, v in found if k.lower() not in taken) if is_taken else [line]
        elif (settings := heads.get("=".join(found[0]).lower())) is not None:
            spelled = {key.lower(): key for key in settings}
            settings |= {spelled.get(key.lower(), key): value for key, value in found[1:]}
        else:
            if "default=yes" in ("=".join(pair).lower() for pair in found):
                records["PartitionName=main"]["Default"] = "NO"
            yield line


def _describe(node: SlurmNode) -> dict[str, str]:
    hardware = node.hardware
    settings = {
        "NodeAddr": node.address,
        "CPUs": hardware.cpus,
        "Sockets": hardware.sockets,
        "CoresPerSocket": hardware.cores_per_socket,
        "ThreadsPerCore": hardware.threads_per_core,
        "RealMemory": hardware.memory_mib,
        "Gres": ",".join(
            ":".join(filter(None, ["gpu", type_, str(count)]))
            for type_, count in Counter(gpu.type for gpu in hardware.gpus).items()
        ),
    }
    return {key: str(value) for key, value in settings.items() if value}


def _gres_conf(hardware: Hardware) -> Iterator[str]:
    yield "AutoDetect=off"
    for gpu in hardware.gpus:
        # Without the flag Slurm sets every vendor's variable, and on AMD one renumbers what another names.
        type_ = f" Type={gpu.type}" if gpu.type else ""
        yield f"Name=gpu{type_} File={gpu.file} Flags={hardware.gpu_vendor}_gpu_env"


def _word(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text)


def _uncommented(line: str) -> str:
    return re.sub(r"(?<!\\)#.*", "", line)


def _is_record(line: str) -> bool:
    first = _SETTING.match(line.strip())
    return first is not None and first[1].lower() in _RECORDS


def _settings(line: str) -> list[tuple[str, str]]:
    return [] if _is_record(line) else _SETTING.findall(_uncommented(line))


def _given(extra: Sequence[str]) -> dict[str, str]:
    return {key.lower(): value.strip('"') for line in extra for key, value in _settings(line)}
