"""Turns the output of any vendor's GPU tool into one kind of report."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable
from fleet_provider.model.probe_result import Gpu, GpuProcess, GpuTool

_MOST_FAULTS = 16


@dataclass(frozen=True)
class ToolOutput:
    lines: Sequence[str]
    installed: bool
    hung: bool
    failed: bool

    @classmethod
    def of(cls, answer: Answer, tag: str) -> "ToolOutput":
        starts, exits = answer.get(f"{tag}.start", ()), answer.get(f"{tag}.exit", ())
        lines = [line.strip(" \r") for line in answer.get(tag, ()) if line.strip()]
        return cls(lines, bool(starts), len(exits) < len(starts), any(code != "0" for code in exits))


@dataclass(frozen=True)
class GpuReport:
    tool: GpuTool = "absent"
    gpus: tuple[Gpu, ...] = ()
    processes: tuple[GpuProcess, ...] = ()
    faults: tuple[str, ...] = ()
    blind_spots: tuple[str, ...] = ()


def conclude(
    name: str,
    outputs: Sequence[ToolOutput],
    gpus: Sequence[Gpu],
    processes: Sequence[GpuProcess],
    faults: Sequence[str],
) -> GpuReport:
    """Builds the report of one GPU tool. The first of `outputs` must be the one that lists the cards."""
    if not outputs[0].installed:
        return GpuReport()
    if outputs[0].failed and not faults:
        faults = [f"{name} failed without saying why"]
    said = tuple(dict.fromkeys(printable(fault) for fault in faults))[:_MOST_FAULTS]
    found = tuple(gpus), tuple(dict.fromkeys(processes)), said
    if any(output.hung for output in outputs):
        return GpuReport("unresponsive", *found, (f"GPU processes: {name} did not answer",))
    return GpuReport("ok" if gpus else "failed" if said else "absent", *found)
