"""Parses the answer of the probe script into a ProbeResult."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ipaddress import IPv4Interface

from fleet_provider.hosts.claim_format import decode_claim, unreadable
from fleet_provider.hosts.ledger_format import is_closing, read_cordon, read_leases
from fleet_provider.hosts.probe.amd import read_amd_smi, read_rocm_smi
from fleet_provider.hosts.probe.gpu_report import GpuReport, ToolOutput
from fleet_provider.hosts.probe.nvidia import read_nvidia
from fleet_provider.hosts.probe.rdma import read_rdma
from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.model.identity import Claim
from fleet_provider.model.probe_result import Address, Inventory, ProbeResult

_IP_LINE = re.compile(r"[0-9]+: +(\S+) +inet +([0-9.]+)(?: +peer +[0-9.]+)?/([0-9]+)")
_IFCONFIG_LINE = re.compile(r"inet +(?:addr:)?([0-9.]+) .*(?:netmask +|Mask:)([0-9.]+)")


def read_probe(answer: Answer, label: str) -> ProbeResult:
    gpus = _gpus(answer)
    docker = ToolOutput.of(answer, "docker")
    inventory = Inventory(
        cpus=whole_number("".join(answer.get("cpus", ()))) or None,
        memory_gb=_gigabytes(r"MemTotal: +([0-9]{1,18}) kB", answer.get("memory", ())),
        disk_gb=_gigabytes(r"\s([0-9]{1,18}) +[0-9]+ +-?[0-9]+ +[0-9]+% ", answer.get("disk", ())),
        addresses=tuple(dict.fromkeys(_addresses(answer))),
        rdma=read_rdma(answer),
        gpus=gpus.gpus,
        gpu_tool=gpus.tool,
        gpu_faults=gpus.faults,
    )
    return ProbeResult(
        inventory,
        read_claim(answer, label),
        gpus.processes,
        tuple(_containers(docker.lines)),
        gpus.blind_spots + (("containers: docker did not answer",) if docker.hung else ()),
        read_leases(answer),
        read_cordon(answer),
        is_set_up="set-up" in answer,
        is_closing=is_closing(answer),
    )


def read_claim(answer: Answer, label: str) -> Claim | None:
    place = f"{printable(''.join(answer.get('place', ())))} on {label}"
    claims = answer.get("claim", ())
    if "unreadable" in answer or len(claims) > 1:
        raise unreadable(place)
    if not claims:
        return None
    folder, _, text = claims[0].partition(" ")
    return decode_claim(text, folder, place)


def _gpus(answer: Answer) -> GpuReport:
    """Reports the cards of one vendor only, since images often have a tool for cards that are absent."""
    reports = [read_nvidia(answer), read_amd_smi(answer), read_rocm_smi(answer)]
    best = min(reports, key=lambda report: (not report.gpus, report.tool == "absent"))
    blind_spots = tuple(spot for report in reports for spot in report.blind_spots)
    tool = "unresponsive" if blind_spots else best.tool
    return GpuReport(tool, best.gpus, best.processes, best.faults, blind_spots)


def _gigabytes(kibibytes: str, lines: Sequence[str]) -> float | None:
    match = re.search(kibibytes, " ".join(lines))
    return round(int(match[1]) / 2**20, 1) if match else None


def _addresses(answer: Answer) -> Iterator[Address]:
    found = [match.groups() for line in answer.get("ip", ()) if (match := _IP_LINE.match(line))]
    interface = ""
    for line in answer.get("ifconfig", ()):
        if line[:1].strip():
            interface = line.split()[0].rstrip(":")
        elif match := _IFCONFIG_LINE.search(line):
            found.append((interface, *match.groups()))
    for name, ip, mask in found:
        with suppress(ValueError):
            address = IPv4Interface(f"{ip}/{mask}")
            if name != "lo":
                yield Address(printable(name.partition("@")[0]), str(address.ip), address.network.prefixlen)


def _containers(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields each container's label and name. Lines without our format's tab are docker's errors."""
    for line in lines:
        value, tab, name = line.rpartition("\t")
        if tab:
            yield printable(value), printable(name)
