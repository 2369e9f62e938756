"""Reads what a node says of itself, and decides whether nodes can form one Slurm cluster."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.model.gpus import model_name
from fleet_provider.model.probe_result import Inventory, ProbeResult
from fleet_provider.model.wording import some
from fleet_provider.planning.nodes.blocks import first_vendors
from fleet_provider.schedulers.slurm.config import Device, Hardware, gpu_type

_OLDEST = "21.08"
_FIRST_WITH_CGROUP_V2 = "22.05"
_FIRST_WITHOUT_CGROUPS = "24.11"
# For a node that has not yet fetched its lists of packages.
_PACKAGED = {"ubuntu 20.04": "19.05", "ubuntu 22.04": "21.08", "ubuntu 24.04": "23.11"}
_PACKAGED |= {"debian 11": "20.11", "debian 12": "22.05", "debian 13": "24.11"}
# A node refuses a job whose credential is 60 s old.
_MOST_SKEW = 50


@dataclass(frozen=True)
class Look:
    hardware: Hardware
    version: str | None
    """The release, such as "23.11", that it has or would get. None if that is not known."""
    is_installed: bool = True
    has_sudo: bool = True
    holder: str | None = None
    """The id of the cluster of ours that has the node."""
    running: tuple[str, ...] = ()
    """Those of "munged", "slurmctld" and "slurmd" that this cluster has running there."""
    sees_all_gpus: bool = True
    """If not, what was known of its GPUs before is better than `hardware`."""
    login: str = ""
    clock_ahead: float | None = None
    problems: tuple[str, ...] = ()
    """Each of these, and of the warnings, is a sentence that goes after "On NODE, "."""
    warnings: tuple[str, ...] = ()


def read_look(answer: Answer, probe: ProbeResult, cluster_id: str) -> Look:
    def said(tag: str) -> str:
        return printable(" ".join(answer.get(tag, ())), 300)

    system, lacking, holder = said("system"), said("lacking"), said("holder") or None
    found = re.search(r"\b\d\d\.\d\d(?=\.)", said("version") or said("candidate"))
    version = found[0] if found else _PACKAGED.get(system) if lacking else None
    problems = [f"Slurm cannot start, as {said('rival')}. End that first"] if said("rival") else []
    if "root" not in answer:
        problems.append("Slurm needs sudo without a password. Allow the login that")
    if holder and holder != cluster_id:
        problems.append(
            "another SlurmCluster has the node. Destroy that one first. If its stack is gone, run "
            "`sudo /etc/pulumi-fleet/slurm/control remove_slurm` there"
        )
    elif not holder and (foreign := said("foreign")):
        problems.append(f"there is a Slurm that pulumi-fleet did not set up ({foreign}). Remove it first")
    if lacking and "installable" not in answer:
        problems.append(
            f"Slurm is not installed (it lacks {lacking}), and pulumi-fleet installs only the packages of "
            "Ubuntu and Debian. Install Slurm and MUNGE under /usr or /usr/local, in the image or in `setup`"
        )
    elif version and version < _OLDEST:
        problems.append(f"Slurm's version is {version}, and {_OLDEST} is the oldest that works. Upgrade it")
    elif not version and not lacking:
        problems.append(f"`slurmd -V` gives no version. It said: {said('version')}")
    hardware, unconfined = _with_cgroups(_machine(answer, said), said("cgroup"), version)
    hardware, trouble = _with_gpus(hardware, answer, probe.inventory)
    warnings = [trouble] if trouble else []
    if hardware.gpus and unconfined:
        warnings.append(f"Slurm cannot keep a job from opening GPUs that it was not given, as {unconfined}")
    if "no-boot" in answer:
        warnings.append("Slurm will not come back after a reboot, as there is neither systemd nor cron")
    return Look(
        hardware,
        version,
        is_installed=not lacking,
        has_sudo="root" in answer,
        holder=holder,
        running=tuple(said("running").split()) if holder == cluster_id else (),
        sees_all_gpus=probe.inventory.gpu_tool in ("ok", "absent"),
        login=said("login"),
        clock_ahead=probe.signals.clock_ahead,
        problems=tuple(problems),
        warnings=tuple(warnings),
    )


def assess(looks: Mapping[str, Look]) -> tuple[list[str], list[str]]:
    """Returns the problems and the warnings of these nodes, each of them once."""

    def grouped(values: Callable[[Look], Iterable[str | None]]) -> dict[str, str]:
        names: dict[str, list[str]] = {}
        for name, look in looks.items():
            for value in filter(None, values(look)):
                names.setdefault(value, []).append(name)
        return {value: some(each) for value, each in names.items()}

    def listed(groups: Mapping[str, str]) -> str:
        return "; ".join(f"{value} on {names}" for value, names in groups.items())

    problems = [f"On {names}, {text}." for text, names in grouped(lambda look: look.problems).items()]
    warnings = [f"On {names}, {text}." for text, names in grouped(lambda look: look.warnings).items()]
    if len(versions := grouped(lambda look: [look.version])) > 1:
        problems.append(f"The nodes would run mixed versions of Slurm: {listed(versions)}. Give all one.")
    if len(logins := grouped(lambda look: [look.login])) > 1:
        warnings.append(
            f"Slurm runs a job under its owner's user id, and the fleet's login differs: {listed(logins)}. "
            "Submit jobs as one of `users`, who have the same id everywhere."
        )
    clocks = sorted((look.clock_ahead, name) for name, look in looks.items() if look.clock_ahead is not None)
    if clocks and (skew := clocks[-1][0] - clocks[0][0]) > _MOST_SKEW:
        problems.append(
            f"The clock of {clocks[-1][1]} is {skew:.0f} s ahead of that of {clocks[0][1]}, so Slurm would "
            "fail to start jobs. Set the clocks, with NTP."
        )
    return problems, warnings


def _machine(answer: Answer, said: Callable[[str], str]) -> Hardware:
    threads = [line.partition(",") for line in answer.get("cpu", ())]
    cpus = len(threads) or whole_number(said("cpus")) or 1
    sockets, cores = len({socket for socket, _, _ in threads}) or 1, len(set(threads)) or cpus
    # Slurm cannot describe cores that differ from each other.
    if cpus % cores or cores % sockets:
        sockets, cores = 1, cpus
    memory = (whole_number(said("memory")) or 0) // 1024
    for_jobs = memory - min(memory // 20, 16384)
    # Rounding keeps it the same under a new kernel. Slurm takes "localhost" for whatever the host is called.
    hostname = said("hostname") if re.fullmatch(r"[\w-]+", said("hostname"), re.ASCII) else "localhost"
    return Hardware(hostname, sockets, cores // sockets, cpus // cores, for_jobs // 256 * 256 or for_jobs)


def _with_cgroups(hardware: Hardware, cgroup: str, version: str | None) -> tuple[Hardware, str]:
    """Also returns why jobs cannot be confined, if so."""
    is_old = version is not None and version < _FIRST_WITH_CGROUP_V2
    if is_old:
        hardware = replace(hardware, cgroup="")
    if cgroup == "v1":
        return replace(hardware, confines=True), ""
    if cgroup == "v2" and is_old:
        return hardware, f"Slurm {version} does not know cgroup v2. Ubuntu 24.04 has one that does"
    if cgroup == "v2":
        return replace(hardware, cgroup="cgroup/v2", confines=True), ""
    # Before that, slurmd loads a plugin even if nothing uses it, and the one for v1 then does nothing.
    if version and version >= _FIRST_WITHOUT_CGROUPS:
        hardware = replace(hardware, cgroup="disabled")
    return hardware, "the node is a container, or lacks systemd, cgroups or Slurm's plugin for them"


def _with_gpus(hardware: Hardware, answer: Answer, inventory: Inventory) -> tuple[Hardware, str]:
    """Also returns why Slurm gets fewer GPUs than the node has, if so."""
    cards = sorted(first_vendors(inventory.gpus), key=lambda card: card.ordinal)
    trouble = "Slurm gets only the first vendor's GPUs" if len(cards) < len(inventory.gpus) else ""
    if inventory.gpu_tool in ("failed", "unresponsive"):
        trouble = "the GPU tool fails, so Slurm may get too few GPUs. See `pulumi-fleet doctor`"
    if not cards:
        return hardware, trouble
    if any(card.slices is not None for card in cards):
        return hardware, "Slurm gets no GPUs, as MIG is on and its slices are not supported. Turn MIG off"
    vendor = cards[0].vendor
    present = [file for file in answer.get(vendor, ()) if re.fullmatch(r"/dev/[a-z/]+D?\d+", file)]
    present.sort(key=lambda file: (len(file), file))
    by_uuid = {uuid: file for uuid, _, file in (line.partition(" ") for line in answer.get("minor", ()))}
    files = [by_uuid.get(card.uuid or "", "") for card in cards]
    if not set(files) <= set(present):
        files = present if len(present) == len(cards) else [f"/dev/nvidia{card.index}" for card in cards]
    if not set(files) <= set(present):
        return hardware, f"Slurm gets no GPUs, as there are {len(cards)} and {len(present)} device files"
    types = [gpu_type(model_name(card.name)) for card in cards]
    # An unconfined job is told its card by the place of the file, which CUDA would take for another card.
    if not hardware.confines and len(set(types)) > 1 and files != [file for file in present if file in files]:
        types, trouble = [""] * len(cards), "jobs cannot choose among the GPUs' models"
    return replace(hardware, gpus=tuple(map(Device, types, files)), gpu_vendor=vendor), trouble
