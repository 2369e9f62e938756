"""Parses the output of nvidia-smi."""

import re

from fleet_provider.hosts.probe.gpu_report import GpuReport, ToolOutput, conclude
from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.model.probe_result import Gpu, GpuProcess

_TROUBLE = re.compile(r"unable to|error|err!|is lost|requires reset|fallen off|failed", re.IGNORECASE)


def read_nvidia(answer: Answer) -> GpuReport:
    cards, apps = ToolOutput.of(answer, "nvidia"), ToolOutput.of(answer, "nvidia-apps")
    gpus: dict[int, Gpu] = {}
    others = []
    for line in cards.lines:
        if gpu := _card(line):
            gpus.setdefault(gpu.index, gpu)
        else:
            others.append(line)
    # If some cards answer, a line such as an infoROM warning is not a fault.
    faults = [line for line in others if not gpus or _TROUBLE.search(line)]
    indexes = {gpu.uuid: gpu.index for gpu in gpus.values() if gpu.uuid}
    processes = [process for line in apps.lines if (process := _process(line, indexes))]
    return conclude("nvidia-smi", [cards, apps], [gpus[index] for index in sorted(gpus)], processes, faults)


def _card(line: str) -> Gpu | None:
    """Parses `index, uuid, name, memory.total, memory.used, utilization.gpu`."""
    cells = [cell.strip() for cell in line.split(",")]
    if len(cells) < 6 or (index := whole_number(cells[0])) is None:
        return None
    if re.search("is lost|requires reset", line) or _TROUBLE.search(cells[2]):
        return None
    uuid = printable(cells[1]) if cells[1].startswith("GPU-") else None
    total, used, load = (whole_number(cell) for cell in cells[-3:])
    return Gpu(index, "nvidia", printable(", ".join(cells[2:-3])), uuid, total, used, load)


def _process(line: str, indexes: dict[str, int]) -> GpuProcess | None:
    """Parses `gpu_uuid, pid, process_name, used_memory`. The name may hold commas."""
    cells = line.split(",")
    if len(cells) < 4 or (pid := whole_number(cells[1])) is None:
        return None
    name = printable(",".join(cells[2:-1]).strip())
    return GpuProcess(pid, name, indexes.get(cells[0].strip()), whole_number(cells[-1]))
