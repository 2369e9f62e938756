"""Parses the output of amd-smi, whose JSON changes shape between releases, and of the older rocm-smi."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fleet_provider.hosts.probe.gpu_report import GpuReport, ToolOutput, conclude
from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.model.probe_result import Gpu, GpuProcess

# AMD's tools write MB for 2**20 bytes.
_BYTES = {"B": 1, "KB": 2**10, "KIB": 2**10, "MB": 2**20, "MIB": 2**20, "GB": 2**30, "GIB": 2**30}
_JSON_STARTS_TRIED = 5
_JSON_LINE = re.compile(r'[][{}"]')
_PID_CARDS = re.compile(r"PID ([0-9]{1,10}) is using [0-9]+ DRM device\(s\):((?: +[0-9]{1,4}\b)+)")


def read_amd(answer: Answer) -> GpuReport:
    return _read_amd_smi(answer) if "amd.start" in answer else _read_rocm_smi(answer)


def _read_amd_smi(answer: Answer) -> GpuReport:
    outputs = [ToolOutput.of(answer, f"amd{tag}") for tag in ("", "-metric", "-apps", "-list", "-nodes")]
    static, metrics, apps, listing, nodes = map(_by_card, outputs)
    gpus = [_card(index, card, metrics.get(index)) for index, card in sorted(static.items())]
    listing = listing or nodes
    gpus = _in_hip_order(gpus, _numbers(listing, "hip_id"), _numbers(listing, "node_id"))
    processes = [process for index, card in apps.items() for process in _processes(index, card)]
    remarks = [line for line in outputs[0].lines if not (_JSON_LINE.match(line) if gpus else line == "[]")]
    return conclude("amd-smi", outputs, gpus, processes, remarks)


def _read_rocm_smi(answer: Answer) -> GpuReport:
    cards, apps, pids = (ToolOutput.of(answer, tag) for tag in ("rocm", "rocm-apps", "rocm-pids"))
    header: list[str] = []
    rows: dict[int, dict[str, str]] = {}
    remarks = []
    for line in cards.lines:
        cells = _cells(line)
        if cells[0] == "device":
            header = [cell.lower() for cell in cells]
        elif header and (index := whole_number(cells[0].removeprefix("card"))) is not None:
            rows[index] = dict(zip(header, cells, strict=False))
        else:
            remarks.append(line)
    gpus = _in_hip_order(
        [_rocm_card(index, rows[index]) for index in sorted(rows)], {}, _numbers(rows, "node id")
    )
    places: dict[str, Sequence[int | None]] = {
        pid: list(map(int, indexes.split())) for pid, indexes in _PID_CARDS.findall(" ".join(pids.lines))
    }
    # Each is "PID123": "name, number of GPUs, bytes of VRAM, ...".
    listed = re.findall(r'"PID([0-9]{1,10})": *"([^",]*), *([^",]*), *([^",]*)', " ".join(apps.lines))
    processes = [
        GpuProcess(int(pid), printable(name), index, _mib(used, "B"))
        for pid, name, count, used in listed
        if (count, used) != ("0", "0")
        for index in places.get(pid) or [None]
    ]
    broken = [line for line in remarks if line.startswith("ERROR")]
    return conclude("rocm-smi", [cards, apps, pids], gpus, processes, remarks, broken)


def _numbers(cards: Mapping[int, object], key: str) -> dict[int, int]:
    found = {index: _quantity(_at(card, key))[0] for index, card in cards.items()}
    return {index: number for index, number in found.items() if number is not None}


def _in_hip_order(gpus: Sequence[Gpu], hip_ids: Mapping[int, int], nodes: Mapping[int, int]) -> list[Gpu]:
    """The tools number the cards by PCI address, and HIP by their nodes in the driver's topology."""
    by_node = {index: place for place, index in enumerate(sorted(nodes, key=nodes.__getitem__))}
    for order in (hip_ids, by_node):
        if len({order[gpu.index] for gpu in gpus if gpu.index in order}) == len(gpus):
            return [replace(gpu, runtime_index=order[gpu.index]) for gpu in gpus]
    return list(gpus)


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
            vram, gtt = (_at(info, "memory_usage", kind) for kind in ("vram_mem", "gtt_mem"))
            used = _at(info, "mem_usage") if vram is None else vram
            # The tool lists every process that has the driver open under every card, monitors included.
            if _quantity(used)[0] != 0 or _mib(gtt, "B"):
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
