"""Parses the health signals that node_scripts/health.sh reads."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.model.signals import (
    CardSignals,
    Count,
    Disk,
    Flag,
    NvLinks,
    RdmaPort,
    Signals,
    Text,
    Unread,
    Xid,
)

_NOT_APPLICABLE = ("n/a", "not supported")
_FLAGS = dict.fromkeys(("Yes", "1", "Active", "Enabled"), True) | dict.fromkeys(
    ("No", "0", "Not Active", "Disabled"), False
)
_SERVICE_STATES = ("active", "reloading", "activating", "deactivating", "inactive", "failed")
_BUS = re.compile(r"([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})(?:\.[0-9])?(?![0-9a-f:])")
_XID = re.compile(r"NVRM: Xid \(([^)]*)\): ([0-9]{1,6})[, ]*(?:pid=[^,]*, *)?(?:name=[^,]*, *)?(.*)")
_DF_LINE = re.compile(r"(\S.*?) +([0-9]{1,18}) +[0-9]+ +(-?[0-9]{1,18}) +[0-9]+% +(.+)")
_INODES = re.compile(r" *([0-9]+|-) +([0-9]+|-) +(.+)")
_LINKS = re.compile(r"links ([0-9]{1,4}) ([0-9]{1,4}) ([0-9]{1,4})")
_LINK_COUNTER = re.compile(r"count ([0-9]{1,4}) ([A-Za-z ]+): *([0-9]{1,20})\b.*")


def read_signals(answer: Answer) -> Signals:
    rows, others = _table(answer, "signals")
    # Older drivers tell of remapped rows in a query of their own.
    remapped = {row.get("gpu_uuid"): row for row in _table(answer, "remapped")[0]}
    cards = {}
    for row in rows:
        if (index := whole_number(row.get("index", ""))) is not None:
            cards[index] = _card(
                index, _Row({**row, **remapped.get(row.get("uuid", ""), {})}), others, answer
            )
    seconds = whole_number("".join(answer.get("time", ())))
    return Signals(
        cards=tuple(cards.values()),
        tool_said=others[0] if others else "",
        xids=tuple(dict.fromkeys(_xids(answer))),
        is_log_read=_succeeded(answer, "xid"),
        fabric_manager=_fabric_manager(answer),
        ports=tuple(_ports(answer)),
        disks=_disks(answer) or _unread(answer, "space-only", "df"),
        clock_ahead=None if seconds is None else seconds - time.time(),
    )


@dataclass(frozen=True)
class _Row:
    """One card's line of a query. nvidia-smi puts what is not a value in brackets, as in "[N/A]"."""

    cells: Mapping[str, str]

    def text(self, name: str) -> Text:
        if name not in self.cells:
            return Unread(f"the driver lacks the field {name}")
        cell = self.cells[name]
        if cell.strip("[]").lower() in _NOT_APPLICABLE:
            return None
        return self._unreadable(name) if cell.startswith("[") or cell in ("", "ERR!") else cell

    def count(self, name: str) -> Count:
        if not isinstance(text := self.text(name), str):
            return text
        return self._unreadable(name) if (number := whole_number(text)) is None else number

    def flag(self, name: str) -> Flag:
        if not isinstance(text := self.text(name), str):
            return text
        return _FLAGS[text] if text in _FLAGS else self._unreadable(name)

    def _unreadable(self, name: str) -> Unread:
        return Unread(f"nvidia-smi shows {self.cells[name] or 'nothing'} for {name}")


def _table(answer: Answer, tag: str) -> tuple[list[dict[str, str]], list[str]]:
    """Returns the rows of a query by field name, and the other lines that the tool printed."""
    names = "".join(answer.get(f"{tag}.fields", ())).replace("clocks_throttle_", "clocks_event_").split(",")
    rows, others = [], []
    for line in filter(str.strip, answer.get(tag, ())):
        cells = printable(line.strip(), 2000).split(",")
        if len(cells) == len(names) > 1:
            rows.append({name: cell.strip()[:100] for name, cell in zip(names, cells, strict=True)})
        else:
            others.append(printable(line.strip()))
    return rows, others


def _card(index: int, row: _Row, others: list[str], answer: Answer) -> CardSignals:
    bus = _bus(row.cells.get("pci.bus_id", ""))
    single, double = row.count("retired_pages.sbe"), row.count("retired_pages.dbe")
    # A card in this state shows these words in place of many values.
    needs_reset = "[GPU requires reset]" in row.cells.values()
    return CardSignals(
        index,
        row.cells.get("name", ""),
        bus,
        driver=row.text("driver_version"),
        max_clock_mhz=row.count("clocks.max.sm"),
        is_split=row.flag("mig.mode.current") is True,
        recovery_action="Reset" if needs_reset else row.text("gpu_recovery_action"),
        ecc_on=row.flag("ecc.mode.current"),
        uncorrected_errors=row.count("ecc.errors.uncorrected.volatile.total"),
        sram_worn_out=row.flag("ecc.errors.uncorrected.aggregate.sram.thresholdExceeded"),
        remapped_rows=row.count("remapped_rows.uncorrectable"),
        remap_pending=row.flag("remapped_rows.pending"),
        remap_failed=row.flag("remapped_rows.failure"),
        retired_pages=(single + double if isinstance(double, int) else double)
        if isinstance(single, int)
        else single,
        retirement_pending=row.flag("retired_pages.pending"),
        slowed=row.flag("clocks_event_reasons.hw_slowdown"),
        slowed_by_heat=row.flag("clocks_event_reasons.hw_thermal_slowdown"),
        slowed_by_power=row.flag("clocks_event_reasons.hw_power_brake_slowdown"),
        lanes=row.count("pcie.link.width.current"),
        max_lanes=row.count("pcie.link.width.max"),
        fabric_state=row.text("fabric.state"),
        fabric_status=row.text("fabric.status"),
        has_corrupt_inforom=any("infoROM is corrupted" in line and _bus(line) == bus for line in others),
        nvlinks=_nvlinks(index, answer),
        nvlink_errors=_nvlink_errors(index, answer),
    )


def _bus(text: str) -> str:
    match = _BUS.search(text.lower())
    return match[1] if match else ""


def _nvlinks(index: int, answer: Answer) -> NvLinks | Unread | None:
    lines = answer.get("nvlink", ())
    # 3 is the tool's code for an operation that the card does not have.
    if not {"0", "3", "14"}.intersection(answer.get("nvlink.exit", ())):
        said = [line for line in lines if not _LINKS.fullmatch(line) and line != "in use"]
        return _unread({"nvlink": said}, "nvlink", "nvidia-smi nvlink")
    for line in lines:
        if line.startswith(f"links {index} ") and (match := _LINKS.fullmatch(line)):
            return NvLinks(int(match[2]), int(match[3]))
    return None


def _nvlink_errors(index: int, answer: Answer) -> Mapping[str, int] | Unread:
    counts: Counter[str] = Counter()
    for line in answer.get("nvlink-errors", ()):
        if line.startswith(f"count {index} ") and (match := _LINK_COUNTER.fullmatch(line)):
            counts[match[2][:60]] += int(match[3])
    if counts or _succeeded(answer, "nvlink-errors"):
        return dict(counts)
    return Unread("nvidia-smi did not show the links' error counters")


def _xids(answer: Answer) -> Iterator[Xid]:
    for line in answer.get("xid", ()):
        if match := _XID.match(line):
            yield Xid(int(match[2]), _bus(match[1]), printable(match[3].rstrip(". "), 120))


def _fabric_manager(answer: Answer) -> Text:
    if "nvswitch" not in answer:
        return None
    states = (state for state in _SERVICE_STATES if state in answer.get("fabric-manager", ()))
    if state := next(states, None):
        return state
    if "in-container" in answer:
        return Unread("the node is a container, which cannot see the machine's services")
    return _unread(answer, "fabric-manager", "systemctl")


def _ports(answer: Answer) -> Iterator[RdmaPort]:
    for line in answer.get("port", ()):
        if len(cells := printable(line).split("|")) != 10:
            continue
        name, uptime, layer, state, physical, rate = cells[:6]
        times_down, symbols, integrity, overruns = map(whole_number, cells[6:])
        yield RdmaPort(
            name,
            layer,
            state.rpartition(" ")[2],
            is_disabled=physical.endswith("Disabled"),
            gbps=whole_number(rate.partition(" ")[0]),
            times_down=times_down,
            symbol_errors=symbols,
            link_errors=None if integrity is None else integrity + (overruns or 0),
            hours_counted=(whole_number(uptime) or 0) / 3600,
        )


def _disks(answer: Answer) -> tuple[Disk, ...]:
    rows: list[tuple[str, Count]] = [
        # A file system that makes inodes as it needs them, such as Btrfs, reports none.
        (match[3], whole_number(match[2]) if whole_number(match[1]) else None)
        for line in answer.get("space", ())
        if (match := _INODES.fullmatch(line))
    ]
    rows += [(line, Unread("df did not count the inodes")) for line in answer.get("space-only", ())]
    disks: dict[str, Disk] = {}
    for line, inodes in rows:
        # Some file systems, such as ramfs, report no size.
        if (match := _DF_LINE.fullmatch(printable(line))) and int(match[2]):
            is_remote = ":" in match[1] or match[1].startswith("//")
            disks.setdefault(match[4], Disk(match[4], max(int(match[3]), 0) // 1024, is_remote, inodes))
    return tuple(disks.values())


def _succeeded(answer: Answer, tag: str) -> bool:
    return "0" in answer.get(f"{tag}.exit", ())


def _unread(answer: Answer, tag: str, tool: str) -> Unread:
    said = [line.strip() for line in answer.get(tag, ()) if line.strip()]
    return Unread(f"{tool} said: {printable(said[-1])}" if said else f"{tool} did not answer")
