"""Judges the signals of NVIDIA cards. A failure idles the node, so what may be harmless only warns."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fleet_provider.model.findings import Finding, Verdict
from fleet_provider.model.signals import CardSignals, NvLinks, Signals, Unread
from fleet_provider.model.wording import counted

REBOOT = "Reboot the node once its work has ended. If the fault comes back, have the card replaced."
_REPLACE = "Have the card replaced. In a cloud, run `pulumi-fleet remove`, then `pulumi up --refresh`."
_NVLINK = "Reboot the node once its work has ended. If that does not help, have its hardware checked."
_FABRIC = (
    "Run `sudo systemctl restart nvidia-fabricmanager` on the node. Its version must be that of the driver, "
    "and /var/log/fabricmanager.log says what went wrong."
)
_LOOK = "Run `nvidia-smi -q` on the node. A newer driver may tell more."

# These limits are those of NVIDIA's DCGM.
_MANY_ROWS = 512
_MOST_PAGES = 63
_MANY_CRC_ERRORS = 100

# These models sit on a board that wires up each of them alike, unless the name is that of a PCIe card.
_ON_A_BOARD = re.compile(r"\b([AH]800|A100|H[12]00|H20|G?B[123]00)\b(?!.*(PCIe|NVL|Active))", re.IGNORECASE)
_ECC_IS_OPTIONAL = re.compile("GeForce|RTX|Quadro|TITAN")
# These reach their CPU over NVLink-C2C, so their PCIe link is narrow and carries no data.
_BESIDE_THE_CPU = re.compile(r"\bG[HB][0-9]+\b")

_Judged = Iterator[tuple[Verdict, str, str]]
"""A verdict, a sentence that "on GPU 3" can follow, and a remedy."""
_OK: tuple[Verdict, str, str] = ("ok", "", "")


def card_findings(signals: Signals) -> Iterator[Finding]:
    """Yields the findings of each check that applies. Cards with the same finding share one."""
    cards = signals.cards
    checks: dict[str, Callable[[CardSignals], _Judged]] = {
        "ECC": _ecc,
        "Memory repair": _memory_repair,
        "Recovery action": _recovery_action,
        "Slowdown": _slowdown,
        "NVLink": lambda card: _nvlink(card, [other for other in cards if other.name == card.name]),
        "Fabric": _fabric,
        "PCIe": _pcie,
        "infoROM": _inforom,
    }
    for check, judge in checks.items():
        found: dict[tuple[Verdict, str, str], list[int]] = {}
        for card in cards:
            for judged in dict.fromkeys(judge(card)):
                found.setdefault(judged, []).append(card.index)
        if list(found) == [_OK]:
            yield Finding(check, "ok")
        found.pop(_OK, None)
        for (verdict, text, remedy), indexes in found.items():
            yield Finding(check, verdict, f"{text} on {named_gpus(indexes, len(cards))}", remedy)


def named_gpus(indexes: Sequence[int], total: int) -> str:
    if len(indexes) == 1:
        return f"GPU {indexes[0]}"
    return "every GPU" if len(indexes) == total else f"GPUs {', '.join(map(str, indexes))}"


def fabric_manager_findings(signals: Signals) -> Iterator[Finding]:
    state, ok = signals.fabric_manager, Finding("Fabric manager", "ok")
    if isinstance(state, Unread):
        remedy = "See whether nv-fabricmanager runs on the machine."
        yield replace(ok, verdict="not checked", detail=state.why, remedy=remedy)
    elif state in ("active", "reloading"):
        yield ok
    elif state == "activating":
        yield replace(ok, verdict="warning", detail="the fabric manager is still starting", remedy=_FABRIC)
    elif state:
        detail = (
            f"the fabric manager is not running ({state}), and CUDA needs it on a machine with NVSwitches"
        )
        yield replace(ok, verdict="failure", detail=detail, remedy=_FABRIC)


def _read(*readings: object) -> _Judged:
    """Yields "not checked" if a reading is missing, "ok" if there is one, and nothing if none applies."""
    if unread := [reading for reading in readings if isinstance(reading, Unread)]:
        yield "not checked", unread[0].why, _LOOK
    elif any(reading is not None for reading in readings):
        yield _OK


def _at_least(reading: object, limit: int) -> bool:
    return isinstance(reading, int) and reading >= limit


def _ecc(card: CardSignals) -> _Judged:
    errors = card.uncorrected_errors
    if isinstance(errors, int) and errors:
        yield "failure", f"ECC found {counted(errors, 'uncorrectable memory error')}", REBOOT
    if card.sram_worn_out is True:
        yield "failure", "SRAM errors have passed NVIDIA's limit", _REPLACE
    if card.ecc_on is False and not _ECC_IS_OPTIONAL.search(card.name):
        yield "not checked", "ECC is turned off", "Run `sudo nvidia-smi -e 1` on the node, and reboot it."
    elif card.ecc_on is True and errors is None:
        yield "not checked", "nvidia-smi shows no count of ECC errors", _LOOK
    elif card.ecc_on:
        yield from _read(errors, card.sram_worn_out)


def _memory_repair(card: CardSignals) -> _Judged:
    if card.remap_failed is True:
        yield "failure", "a damaged row of memory could not be remapped", _REPLACE
    if card.remap_pending is True:
        yield "failure", "a damaged row of memory waits for a reset to be remapped", REBOOT
    if _at_least(card.remapped_rows, _MANY_ROWS):
        yield "warning", f"{card.remapped_rows} rows of memory have been remapped", _REPLACE
    if _at_least(card.retired_pages, _MOST_PAGES):
        yield "failure", f"no more memory can be retired after {card.retired_pages} pages", _REPLACE
    if card.retirement_pending is True:
        yield "warning", "a damaged page of memory waits for a reset to be retired", REBOOT
    # A card either remaps rows or, if it is older than the A100, retires pages.
    if isinstance(card.retired_pages, int):
        yield from _read(card.retired_pages, card.retirement_pending)
    elif card.ecc_on is not None:
        yield from _read(card.remap_failed, card.remap_pending, card.remapped_rows, card.retired_pages)


def _recovery_action(card: CardSignals) -> _Judged:
    action = card.recovery_action
    if isinstance(action, str) and action != "None":
        verdict: Verdict = "failure" if re.search("reset|reboot", action, re.IGNORECASE) else "warning"
        yield verdict, f'the driver asks for the recovery action "{action}"', REBOOT
    yield from _read(action)


def _slowdown(card: CardSignals) -> _Judged:
    if card.slowed_by_heat is True:
        yield "warning", "heat has cut the clock to half or less", "Have the node's cooling checked."
    elif card.slowed_by_power is True:
        yield "warning", "the power brake has cut the clock to half or less", "Have the node's power checked."
    elif card.slowed is True:
        yield "warning", "the hardware has cut the clock", "If it lasts, have the cooling and power checked."
    yield from _read(card.slowed, card.slowed_by_heat, card.slowed_by_power)


def _nvlink(card: CardSignals, alike: Sequence[CardSignals]) -> _Judged:
    """Compares a card with the host's others of its model, as an inactive link alone proves nothing."""
    links = card.nvlinks
    if card.is_split or len(alike) < 2:
        return
    if not isinstance(links, NvLinks):
        yield from _read(links)
        return
    most = max(other.nvlinks.up for other in alike if isinstance(other.nvlinks, NvLinks))
    # The cards of a V100 or P100 board are wired alike only if the host has all eight.
    is_whole_board = len(alike) >= 8
    is_wired_alike = bool(_ON_A_BOARD.search(card.name)) or ("SXM" in card.name and is_whole_board)
    if links.up < most and is_wired_alike:
        yield "failure", f"only {links.up} of {most} NVLinks are up", _NVLINK
    elif 0 < links.up < most and "SXM" not in card.name:
        yield "warning", f"only {links.up} of {most} NVLinks are up", "Have the NVLink bridges reseated."
    elif is_wired_alike and is_whole_board and not most:
        yield "warning", "no NVLink is up", _NVLINK
    elif is_wired_alike and is_whole_board and links.down and "800" not in card.name:
        yield "warning", f"only {links.up} of {links.up + links.down} NVLinks are up", _NVLINK
    if links.up:
        yield from _nvlink_errors(card)


def _nvlink_errors(card: CardSignals) -> _Judged:
    """The counters only ever rise, and one look cannot tell whether they still do. So they only warn."""
    counters = card.nvlink_errors
    if not isinstance(counters, Unread):
        # Raw errors are those that the link corrects by design.
        told = [
            f"{name}: {count:,}"
            for name, count in counters.items()
            if not name.startswith("Raw") and ("CRC" not in name or count >= _MANY_CRC_ERRORS)
        ]
        if told:
            remedy = f"Look again later. If the counts rise: {_NVLINK[0].lower()}{_NVLINK[1:]}"
            yield "warning", f"NVLink has counted errors ({', '.join(told)})", remedy
    yield from _read(counters)


def _fabric(card: CardSignals) -> _Judged:
    state, status = card.fabric_state, card.fabric_status
    if not _ON_A_BOARD.search(card.name):
        return
    if state == "Not Started":
        yield "failure", "registration with the NVLink fabric has not started", _FABRIC
    elif state == "In Progress":
        yield "warning", "registration with the NVLink fabric has not finished", _FABRIC
    elif state == "Completed" and isinstance(status, str) and status != "Success":
        yield "failure", f"registration with the NVLink fabric failed ({status})", _FABRIC
    elif state is not None:
        yield from _read(state, status)


def _pcie(card: CardSignals) -> _Judged:
    lanes, most = card.lanes, card.max_lanes
    if _BESIDE_THE_CPU.search(card.name):
        return
    if isinstance(lanes, int) and isinstance(most, int) and lanes < most:
        remedy = "Unless its slot has no more lanes, have the card reseated."
        yield "warning", f"PCIe uses only {lanes} of {most} lanes", remedy
    yield from _read(lanes, most)


def _inforom(card: CardSignals) -> _Judged:
    if card.has_corrupt_inforom:
        yield "warning", "the infoROM is corrupt", "Jobs can run. Ask the card's vendor to repair it."
