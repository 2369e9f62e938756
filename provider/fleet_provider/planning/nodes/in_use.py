"""Decides whether a node is in use, and whether that stops its removal."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from fleet_provider.model.probe_result import Gpu, GpuProcess, Lease, ProbeResult, SlurmNode
from fleet_provider.model.wording import bulleted, counted
from fleet_provider.planning.nodes.mount_checks import unsent_work

CLOSED_FOR = 600
"""Seconds after which a closed node takes jobs again, if it is still running."""

# An idle card shows a few hundred MiB of driver memory, or of a desktop's.
_IDLE_MIB = 1024
_DISPLAY = re.compile(
    r"X|Xorg|Xwayland|gnome-shell|gnome-remote-desktop-daemon|kwin_x11|kwin_wayland|plasmashell|mutter"
)
# These keep a card open for the system's sake. Some tools cut a name to 15 characters.
_DAEMON = re.compile(
    r"nvidia-(cuda-mps(-server|-control)?|persiste(nced)?|powerd|imex|gridd|smi)|nv-(hostengine|fabricmanager)"
    r"|dcgm-exporter|gpuagent|rdcd|amd-metrics-exp(orter)?|(amd|rocm)-smi"
)
# A desktop keeps a card a little busy.
_IDLE_PERCENT = 10


def gpu_holders(probe: ProbeResult) -> tuple[tuple[int | None, str], ...]:
    """Returns a GPU index and a description for each process on a GPU. The index is None if unknown."""
    seen = [
        (process.gpu_index, f"{process.name} (pid {process.pid})")
        for process in probe.gpu_processes
        if not _is_bystander(process)
    ]
    explained = {index for index, _ in seen}
    # A process in another container's PID namespace, or behind the MPS server, shows only by what it uses.
    served = {process.gpu_index for process in probe.gpu_processes if "cuda-mps" in process.name}
    unseen = [
        (gpu.index, f"an unseen process {use} of GPU {gpu.index}")
        for gpu in probe.inventory.gpus
        if not explained & {gpu.index, None} and (use := _use(gpu, has_mps=gpu.index in served))
    ]
    return (*seen, *unseen)


def _use(gpu: Gpu, *, has_mps: bool) -> str:
    if not gpu.shares_memory and (gpu.used_mib or 0) > _IDLE_MIB:
        return f"holding {gpu.used_mib} MiB"
    is_working = (gpu.shares_memory or has_mps) and (gpu.load_percent or 0) > _IDLE_PERCENT
    return f"using {gpu.load_percent}%" if is_working else ""


def _is_bystander(process: GpuProcess) -> bool:
    """Returns whether this is a display or a system daemon, with no more memory than it needs when idle."""
    name = process.name.rpartition("/")[2]
    return (process.used_mib or 0) <= _IDLE_MIB and bool(_DISPLAY.fullmatch(name) or _DAEMON.fullmatch(name))


def gpu_work(probe: ProbeResult) -> tuple[str, ...]:
    return tuple(dict.fromkeys(holder for _, holder in gpu_holders(probe)))


def own_work(probe: ProbeResult) -> tuple[str, ...]:
    """Describes our jobs, Slurm's, and the containers that carry our label."""
    containers = (f"container {name}" for _, name in probe.containers)
    return (*map(_holder, probe.leases), *(probe.slurm.running if probe.slurm else ()), *containers)


def _queue_work(slurm: SlurmNode | None) -> tuple[str, ...]:
    """Every job needs the controller. A waiting job needs another node only if it names it."""
    if slurm and slurm.is_controller and slurm.queued:
        return (f"Slurm's controller, with {counted(slurm.queued, 'job')} running or waiting",)
    return tuple(f"{job} waits for it" for job in slurm.needed_by) if slurm else ()


def _holder(lease: Lease) -> str:
    if lease.user:
        return f"job {lease.job} of {lease.user}"
    # Ray's lease is named for its cluster. That is no job id that `logs` or `cancel` would know.
    return "a Ray job" if re.fullmatch("ray-[0-9a-f]{8}", lease.job) else f"job {lease.job}"


@dataclass(frozen=True)
class NodeUse:
    """The work found on a node that is about to be stopped or removed."""

    node: str
    work: tuple[str, ...] = ()
    hidden: str = ""
    """Why we could not look, although the node may well be running."""
    silent: str = ""
    """The error, if the node did not answer at all."""
    probe: ProbeResult | None = field(default=None, compare=False)
    may_drain: bool = False
    """Its work ends by itself once Slurm gives it no more."""

    @property
    def slurm(self) -> SlurmNode | None:
        return self.probe.slurm if self.probe else None


def node_use(node: str, probe: ProbeResult, *, ends_machine: bool) -> NodeUse:
    """Lists the work that removing the node would harm.

    Other people's GPU processes count only on a cloud node, since they outlive the release of an SSH host.
    """
    slurm, waiting = probe.slurm, _queue_work(probe.slurm)
    work = own_work(probe) + waiting
    spots = probe.blind_spots
    if ends_machine:
        work += gpu_work(probe) + unsent_work(probe)
    else:
        spots = tuple(spot for spot in spots if spot.startswith(("containers", "Slurm")))
    if slurm and slurm.untold:
        spots += (f"Slurm may yet start a job on it, as it could not be drained ({slurm.untold})",)
    may_drain = bool(slurm and slurm.running) and not (waiting or probe.leases)
    return NodeUse(node, work=work, hidden="; ".join(spots), probe=probe, may_drain=may_drain)


def slurm_controller(probes: Iterable[ProbeResult | None]) -> str:
    """Returns the name of the controller's node, which every node of the cluster knows. Or else nothing."""
    return next((probe.slurm.controller for probe in probes if probe and probe.slurm), "")


def controller_refusal(controller: str, leaving: Collection[str], remedy: str) -> str:
    """Returns why these nodes cannot go while others stay, or nothing."""
    cause = (
        "runs Slurm's controller, and so is the last node to go. Keep it, or remove the SlurmCluster first."
    )
    return f"{controller} {cause} {remedy}" if controller in leaving else ""


@dataclass(frozen=True)
class InUseVerdict:
    in_use: tuple[str, ...]
    unseen: tuple[str, ...]
    dead: tuple[str, ...]
    """The nodes that are silent while others answer. They cause only a warning."""


def in_use_verdict(node_uses: Sequence[NodeUse], *, others_answer: bool = False) -> InUseVerdict:
    silent = tuple(f"{use.node}: {use.silent}" for use in node_uses if use.silent)
    # If every node is silent, our own network is more likely at fault than all of them.
    believable = others_answer or len(silent) < len(node_uses)
    hidden = tuple(f"{use.node}: {use.hidden}" for use in node_uses if use.hidden)
    return InUseVerdict(
        in_use=tuple(f"{use.node}: {', '.join(use.work)}" for use in node_uses if use.work),
        unseen=hidden if believable else hidden + silent,
        dead=silent if believable else (),
    )


def refusal(found: InUseVerdict, remedy: str) -> str:
    """Returns why the nodes must stay, or nothing if they may go."""
    if found.in_use:
        return bulleted("These nodes are in use:", found.in_use, remedy)
    if found.unseen:
        return bulleted("Cannot tell whether these nodes are in use:", found.unseen, remedy)
    return ""
