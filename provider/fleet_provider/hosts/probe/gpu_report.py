"""Turns the output of any vendor's GPU tool into one kind of report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable
from fleet_provider.model.probe_result import Gpu, GpuProcess, GpuTool, GpuVendor

TROUBLE = re.compile(r"unable to|error|err!|is lost|requires reset|fallen off|failed", re.IGNORECASE)
_WARNING = re.compile(r"warning\b", re.IGNORECASE)
# What the tools say on a host without cards. They say the same of a card whose driver is not loaded.
_NO_DRIVER = re.compile(
    r"couldn't communicate with|couldn't find libnvidia|driver not (loaded|initialized)|drivers not loaded"
    r"|no amd gpus|unable to (detect any|get devices)",
    re.IGNORECASE,
)
_PCI_VENDORS = {"nvidia": "0x10de", "amd": "0x1002"}
_MOST_LINES = 16


@dataclass(frozen=True)
class ToolOutput:
    lines: Sequence[str]
    installed: bool
    hung: bool
    failed: bool

    @classmethod
    def of(cls, answer: Answer, tag: str, harmless: Sequence[str] = ()) -> "ToolOutput":
        """`harmless` has the exit codes, besides 0, with which the tool has still done its work."""
        starts, exits = answer.get(f"{tag}.start", ()), answer.get(f"{tag}.exit", ())
        lines = [line.strip(" \r") for line in answer.get(tag, ()) if line.strip()]
        failed = any(code not in ("0", *harmless) for code in exits)
        return cls(lines, bool(starts), len(exits) < len(starts), failed)


@dataclass(frozen=True)
class GpuReport:
    tool: GpuTool = "absent"
    gpus: tuple[Gpu, ...] = ()
    processes: tuple[GpuProcess, ...] = ()
    faults: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    blind_spots: tuple[str, ...] = ()


def conclude(
    name: str,
    outputs: Sequence[ToolOutput],
    gpus: Sequence[Gpu],
    processes: Sequence[GpuProcess],
    remarks: Sequence[str],
    broken: Sequence[str] = (),
) -> GpuReport:
    """Builds the report of one GPU tool.

    The first of `outputs` must be the one that lists the cards. `remarks` are its other lines, and `broken`
    those of them that show a card to be broken although the tool succeeded.
    """
    listing = outputs[0]
    if not listing.installed:
        return GpuReport()
    warnings = [line for line in remarks if _WARNING.match(line)]
    faults = [line for line in broken if line not in warnings]
    if not faults and (listing.failed or not gpus):
        faults = [line for line in remarks if line not in warnings] or warnings
    if any(fault.startswith("Traceback") for fault in faults):
        # AMD's tools are Python programs, whose last line has the cause.
        faults = faults[-1:]
    if listing.failed and not faults:
        faults = [f"{name} failed without saying why"]
    found = GpuReport(
        "failed" if faults else "ok" if gpus else "absent",
        tuple(gpus),
        tuple(dict.fromkeys(processes)),
        _shown(faults),
        _shown([line for line in warnings if line not in faults]),
    )
    if any(output.hung for output in outputs):
        return replace(found, tool="unresponsive", blind_spots=(f"GPU processes: {name} did not answer",))
    return found


def combine(answer: Answer, reports: dict[GpuVendor, GpuReport]) -> GpuReport:
    """Joins the vendors' reports. Images often have a tool for cards that are absent, which is no fault."""
    has_cards = any(report.gpus for report in reports.values())
    whole, stray_words = GpuReport(), list[str]()
    for vendor, report in reports.items():
        if _is_stray(answer, vendor, report, others_answer=has_cards):
            stray_words += report.faults
        else:
            whole = _appended(whole, report)
    # A node that should have cards is degraded with these words.
    return replace(whole, faults=tuple(stray_words)) if whole.tool == "absent" else whole


def _is_stray(answer: Answer, vendor: GpuVendor, report: GpuReport, *, others_answer: bool) -> bool:
    if report.tool != "failed" or report.gpus or _PCI_VENDORS[vendor] in answer.get("pci-gpu", ()):
        return False
    finds_none = any(map(_NO_DRIVER.search, report.faults))
    # A mismatch comes from a driver that is loaded, and NVIDIA's does not load without a card.
    is_loaded = any("version mismatch" in fault for fault in report.faults)
    if others_answer:
        return not is_loaded
    return finds_none and "pci-listed" in answer


def _appended(first: GpuReport, second: GpuReport) -> GpuReport:
    if first.gpus and second.gpus:
        # A process on an unknown card is at least on none of the other vendor's.
        first, second = _renumbered(first, 0), _renumbered(second, first.gpus[-1].index + 1)
    worst_first: tuple[GpuTool, ...] = ("unresponsive", "failed", "ok", "absent")
    return GpuReport(
        min(first.tool, second.tool, key=worst_first.index),
        first.gpus + second.gpus,
        first.processes + second.processes,
        first.faults + second.faults,
        first.warnings + second.warnings,
        first.blind_spots + second.blind_spots,
    )


def _renumbered(report: GpuReport, start: int) -> GpuReport:
    processes = (
        replace(process, gpu_index=start + gpu.index)
        for process in report.processes
        for gpu in report.gpus
        if process.gpu_index in (gpu.index, None)
    )
    gpus = (replace(gpu, index=start + gpu.index, runtime_index=gpu.ordinal) for gpu in report.gpus)
    return replace(report, gpus=tuple(gpus), processes=tuple(processes))


def _shown(lines: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(printable, lines)))[:_MOST_LINES]
