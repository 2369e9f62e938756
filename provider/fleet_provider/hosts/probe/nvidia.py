"""Parses the output of nvidia-smi."""

import re
from collections import defaultdict
from dataclasses import replace

from fleet_provider.hosts.probe.gpu_report import TROUBLE, GpuReport, ToolOutput, conclude
from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.model.probe_result import Gpu, GpuProcess

# With this exit code, the tool warns of a corrupt infoROM and still reports every card.
_WARNED = ("14",)
# Linux uses the memory of these cards as its own, for example to cache files.
_COHERENT = re.compile(r"\b(GH|GB|VR)[0-9]{2,3}\b")
_NO_MEMORY = ("[N/A]", "N/A", "[Not Supported]")
_CARD_LINE = re.compile(r"GPU ([0-9]{1,4}):")
_SLICE_LINE = re.compile(r"MIG +(\S*?([0-9]{1,4})gb\S*) +Device +[0-9]+: \(UUID: (MIG-[\w/-]+)\)", re.ASCII)


def read_nvidia(answer: Answer) -> GpuReport:
    cards, apps, modes, listing = (
        ToolOutput.of(answer, tag, _WARNED) for tag in ("nvidia", "nvidia-apps", "nvidia-mig", "nvidia-list")
    )
    slices = _slices(modes, listing, has_processes=not apps.failed)
    found: dict[int, Gpu] = {}
    remarks = []
    for line in cards.lines:
        if gpu := _card(line, has_processes=not apps.failed):
            found.setdefault(gpu.index, replace(gpu, slices=slices.get(gpu.index)))
        else:
            remarks.append(line)
    gpus = [found[index] for index in sorted(found)]
    indexes = {device.uuid: gpu.index for gpu in gpus for device in (gpu, *gpu.devices) if device.uuid}
    processes = [process for line in apps.lines if (process := _process(line, indexes))]
    broken = [line for line in remarks if gpus and TROUBLE.search(line)]
    return conclude("nvidia-smi", [cards, apps, modes, listing], gpus, processes, remarks, broken)


def _card(line: str, *, has_processes: bool) -> Gpu | None:
    """Parses `index, uuid, name, memory.total, memory.used, utilization.gpu`."""
    cells = [cell.strip() for cell in line.split(",")]
    if len(cells) < 6 or (index := whole_number(cells[0])) is None:
        return None
    if re.search("is lost|requires reset", line) or TROUBLE.search(cells[2]):
        return None
    uuid = printable(cells[1]) if cells[1].startswith("GPU-") else None
    name = printable(", ".join(cells[2:-3]))
    total, used, load = (whole_number(cell) for cell in cells[-3:])
    is_unified = cells[-3] in _NO_MEMORY or bool(_COHERENT.search(name))
    return Gpu(index, "nvidia", name, uuid, total, used, load, shares_memory=is_unified and has_processes)


def _slices(modes: ToolOutput, listing: ToolOutput, *, has_processes: bool) -> dict[int, tuple[Gpu, ...]]:
    """Returns the slices of each card that has MIG on. `nvidia-smi -L` lists them under their card."""
    index, listed = -1, defaultdict(list)
    for line in listing.lines:
        if card := _CARD_LINE.match(line):
            index = int(card[1])
        elif part := _SLICE_LINE.match(line):
            name, mib = printable(f"MIG-{part[1]}".replace("+", "-")), int(part[2]) * 1024
            listed[index].append(Gpu(index, "nvidia", name, part[3], mib, shares_memory=has_processes))
    enabled = (re.fullmatch(r"([0-9]{1,4}), *Enabled", line) for line in modes.lines)
    return {int(match[1]): tuple(listed[int(match[1])]) for match in enabled if match}


def _process(line: str, indexes: dict[str, int]) -> GpuProcess | None:
    """Parses `gpu_uuid, pid, process_name, used_memory`. The name may hold commas."""
    cells = line.split(",")
    if len(cells) < 4 or (pid := whole_number(cells[1])) is None:
        return None
    name = printable(",".join(cells[2:-1]).strip())
    return GpuProcess(pid, name, indexes.get(cells[0].strip()), whole_number(cells[-1]))
