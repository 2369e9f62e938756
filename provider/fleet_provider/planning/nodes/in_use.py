"""Whether a node is in use, and whether that stops its removal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleet_provider.model.probe_result import GpuProcess, Lease, ProbeResult
from fleet_provider.model.wording import bulleted

CLOSED_FOR = 600
"""Seconds after which a closed node takes jobs again, if it is still running."""

# An idle card shows a few hundred MiB of driver memory, or of a desktop's.
_IDLE_MIB = 1024
_DISPLAY = re.compile(
    r"X|Xorg|Xwayland|gnome-shell|gnome-remote-desktop-daemon|kwin_x11|kwin_wayland|plasmashell|mutter"
)


def gpu_holders(probe: ProbeResult) -> tuple[tuple[int | None, str], ...]:
    """Each holder, after the index of its GPU. None is a GPU that the tool did not name."""
    seen = [
        (process.gpu_index, f"{process.name} (pid {process.pid})")
        for process in probe.gpu_processes
        if not _is_display(process)
    ]
    explained = {index for index, _ in seen}
    # A process in another container's PID namespace shows only as memory.
    unseen = [
        (gpu.index, f"an unseen process holding {gpu.used_mib} MiB of GPU {gpu.index}")
        for gpu in probe.inventory.gpus
        if (gpu.used_mib or 0) > _IDLE_MIB and not explained & {gpu.index, None}
    ]
    return (*seen, *unseen)


def _is_display(process: GpuProcess) -> bool:
    is_small = process.used_mib is not None and process.used_mib <= _IDLE_MIB
    return is_small and bool(_DISPLAY.fullmatch(process.name.rpartition("/")[2]))


def gpu_work(probe: ProbeResult) -> tuple[str, ...]:
    return tuple(dict.fromkeys(holder for _, holder in gpu_holders(probe)))


def own_work(probe: ProbeResult) -> tuple[str, ...]:
    """Our jobs, and the containers that carry our label."""
    return (*map(_holder, probe.leases), *(f"container {name}" for _, name in probe.containers))


def _holder(lease: Lease) -> str:
    if lease.user:
        return f"job {lease.job} of {lease.user}"
    # That name is the cluster's, which `logs` and `cancel` would not know.
    return "a Ray job" if re.fullmatch("ray-[0-9a-f]{8}", lease.job) else f"job {lease.job}"


@dataclass(frozen=True)
class NodeUse:
    """One look at a node that is about to go."""

    node: str
    work: tuple[str, ...] = ()
    hidden: str = ""
    """Why we could not look, although the node may well be running."""
    silent: str = ""
    """How it failed to answer at all."""
    probe: ProbeResult | None = field(default=None, compare=False)


def node_use(node: str, probe: ProbeResult, *, ends_machine: bool) -> NodeUse:
    """Other people's GPU processes outlive the release of an SSH host, so only a cloud node counts them."""
    work = own_work(probe)
    spots = probe.blind_spots
    if ends_machine:
        work += gpu_work(probe)
    else:
        spots = tuple(spot for spot in spots if spot.startswith("containers"))
    return NodeUse(node, work=work, hidden="; ".join(spots), probe=probe)


@dataclass(frozen=True)
class InUseVerdict:
    in_use: tuple[str, ...]
    unseen: tuple[str, ...]
    dead: tuple[str, ...]
    """Nodes that are silent while others answer. These only warn."""


def in_use_verdict(node_uses: Sequence[NodeUse], *, others_answer: bool = False) -> InUseVerdict:
    silent = tuple(f"{use.node}: {use.silent}" for use in node_uses if use.silent)
    # Silence from every node is likelier to be our own network than their death.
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
