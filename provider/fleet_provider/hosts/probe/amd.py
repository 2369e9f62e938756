"""Parses the output of amd-smi, whose JSON changes shape between releases, and of the older rocm-smi."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress

from fleet_provider.hosts.probe.gpu_report import GpuReport, ToolOutput, conclude
from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.model.probe_result import Gpu, GpuProcess

# AMD's tools write MB for 2**20 bytes.
_BYTES = {"B": 1, "KB": 2**10, "KIB": 2**10, "MB": 2**20, "MIB": 2**20, "GB": 2**30, "GIB": 2**30}
_JSON_STARTS_TRIED = 5


def read_amd_smi(answer: Answer) -> GpuReport:
    static, metric, apps = (ToolOutput.of(answer, tag) for tag in ("amd", "amd-metric", "amd-apps"))
    metrics = _by_card(metric)
    gpus = [_card(index, card, metrics.get(index)) for index, card in sorted(_by_card(static).items())]
    processes = [process for index, card in _by_card(apps).items() for process in _processes(index, card)]
    return conclude("amd-smi", [static, metric, apps], gpus, processes, [] if gpus else static.lines)


def read_rocm_smi(answer: Answer) -> GpuReport:
    cards, apps = ToolOutput.of(answer, "rocm"), ToolOutput.of(answer, "rocm-apps")
    header: list[str] = []
    gpus: dict[int, Gpu] = {}
    others = []
    for line in cards.lines:
        cells = _cells(line)
        if cells[0] == "device":
            header = [cell.lower() for cell in cells]
        elif header and (index := whole_number(cells[0].removeprefix("card"))) is not None:
            gpus[index] = _rocm_card(index, dict(zip(header, cells, strict=False)))
        else:
            others.append(line)
    # Each is "PID123": "name, number of GPUs, bytes of VRAM, ...".
    listed = re.findall(r'"PID([0-9]{1,10})": *"([^",]*), *[^",]*, *([^",]*)', " ".join(apps.lines))
    processes = [GpuProcess(int(pid), printable(name), None, _mib(used, "B")) for pid, name, used in listed]
    faults = [line for line in others if not gpus or line.startswith("ERROR")]
    return conclude("rocm-smi", [cards, apps], [gpus[index] for index in sorted(gpus)], processes, faults)


def _cells(line: str) -> list[str]:
    try:
        return next(csv.reader([line])) or [line]
    except csv.Error:
        return [line]


def _rocm_card(index: int, row: dict[str, str]) -> Gpu:
    return Gpu(
        index,
        "amd",
        _name(row.get("card series")) or _name(row.get("card model")) or "AMD GPU",
        memory_mib=_mib(row.get("vram total memory (b)"), "B"),
        used_mib=_mib(row.get("vram total used memory (b)"), "B"),
        load_percent=_quantity(row.get("gpu use (%)"))[0],
    )


def _by_card(output: ToolOutput) -> dict[int, object]:
    """Returns each card's JSON by its index. Warnings may stand before and after the JSON."""
    starts = [number for number, line in enumerate(output.lines) if line.startswith(("[", "{"))]
    for start in starts[:_JSON_STARTS_TRIED]:
        with suppress(ValueError, RecursionError):
            document, _ = json.JSONDecoder().raw_decode("".join(output.lines[start:]))
            cards = _at(document, "gpu_data") or document
            listed = cards if isinstance(cards, list) else [cards]
            return {index: card for card in listed if (index := _quantity(_at(card, "gpu"))[0]) is not None}
    return {}


def _card(index: int, static: object, metric: object) -> Gpu:
    return Gpu(
        index,
        "amd",
        _name(_at(static, "asic", "market_name")) or "AMD GPU",
        memory_mib=_mib(_at(static, "vram", "size") or _at(metric, "mem_usage", "total_vram"), "MB"),
        used_mib=_mib(_at(metric, "mem_usage", "used_vram"), "MB"),
        load_percent=_quantity(_at(metric, "usage", "gfx_activity"))[0],
    )


def _processes(index: int, card: object) -> Iterator[GpuProcess]:
    entries = _at(card, "process_list")
    for entry in entries if isinstance(entries, list) else []:
        info = _at(entry, "process_info") or entry
        if (pid := _quantity(_at(info, "pid"))[0]) is not None:
            used = _at(info, "memory_usage", "vram_mem") or _at(info, "mem_usage")
            yield GpuProcess(pid, _name(_at(info, "name")) or "unknown", index, _mib(used, "B"))


def _at(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _name(value: object) -> str | None:
    return printable(value) if isinstance(value, str) and value != "N/A" else None


def _quantity(value: object) -> tuple[int | None, str]:
    """Returns the number and the unit of 5, "5 MB" or {"value": 5, "unit": "MB"}."""
    text = f"{value.get('value')} {value.get('unit', '')}" if isinstance(value, dict) else str(value)
    number, _, unit = text.strip().partition(" ")
    return whole_number(number), unit.upper()


def _mib(value: object, default_unit: str) -> int | None:
    number, unit = _quantity(value)
    scale = _BYTES.get(unit or default_unit)
    return None if number is None or scale is None else number * scale // 2**20
