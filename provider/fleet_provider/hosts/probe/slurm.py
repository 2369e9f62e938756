"""Parses what the probe asks Slurm about its node: see slurm_work.sh."""

import re

from fleet_provider.hosts.probe.gpu_report import ToolOutput
from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable
from fleet_provider.model.probe_result import SlurmNode

_KILLED = "137"


def read_slurm(answer: Answer) -> SlurmNode | None:
    if "slurm-member" not in answer:
        return None
    name, _, controller = printable(answer["slurm-member"][0]).partition(" ")
    untold = printable(answer["slurm-untold"][0]) or "it gave no cause" if "slurm-untold" in answer else ""
    output = ToolOutput.of(answer, "slurm")
    if output.hung or output.failed:
        is_silent = output.hung or _KILLED in answer["slurm.exit"] or not output.lines
        said = "" if is_silent else f" ({printable(output.lines[-1])})"
        return SlurmNode(name, controller, f"its controller on {controller} did not answer{said}")

    def found(pattern: str) -> list[re.Match[str]]:
        return [match for line in output.lines if (match := re.match(pattern, line))]

    def value(pattern: str) -> str:
        return next((printable(match[1], 1000) for match in found(pattern)), "")

    def jobs(word: str) -> tuple[str, ...]:
        return tuple(printable(f"Slurm job {job[1]} of {job[2]}") for job in found(rf"{word} (\S+) (\S+)"))

    used = ",".join(re.findall(r"gpu[^,]*\(IDX:([^)]*)\)", value(r"GresUsed=(.*)")))
    spans = re.findall(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", used)
    return SlurmNode(
        name,
        controller,
        state=value(r"State=(\S+)").lower(),
        reason=value(r"Reason=(.*) \["),
        gpus=tuple(index for first, last in spans for index in range(int(first), int(last or first) + 1)),
        running=jobs("running"),
        needed_by=jobs("waiting"),
        queued=int(value(r"queued ([0-9]{1,9})") or 0),
        untold=untold,
    )
