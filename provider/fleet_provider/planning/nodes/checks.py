"""Judges the health signals of one node. A check that does not apply to its hardware gives no finding."""

from collections.abc import Iterator

from fleet_provider.model.findings import Finding, Verdict
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.signals import Disk, RdmaPort, Signals, Unread, Xid
from fleet_provider.planning.nodes.gpu_checks import (
    REBOOT,
    card_findings,
    fabric_manager_findings,
    named_gpus,
)

# DCGM, gpud and AWS's node agent all take a node out of service for these.
_FATAL_XIDS = (48, 64, 74, 79, 95, 119, 120, 140)
# NVIDIA's device plugin ignores these, as a program usually causes them.
_PROGRAM_XIDS = (13, 31, 43, 45, 68, 109)

_FULL_MIB = 16
_NEARLY_FULL_MIB = 1024
_FULL_INODES = 32
_NEARLY_FULL_INODES = 1000
_FREE_SPACE = "Delete files there. Jobs' logs and workdirs are often the largest."
_FREE_INODES = "Delete files there. `du --inodes` finds the folders that have the most."
_FLAPS = 3
_SYMBOL_ERRORS_AN_HOUR = 120
_CABLE = "Have the port's cable and its switch port checked."


def signal_findings(probe: ProbeResult) -> tuple[Finding, ...]:
    signals = probe.signals
    return (
        *card_findings(signals),
        *_unread_cards(probe),
        *(fabric_manager_findings(signals) if signals.cards else ()),
        *_xids(probe),
        *_ports(probe),
        *_disks(signals),
    )


def _unread_cards(probe: ProbeResult) -> Iterator[Finding]:
    gpus, signals = probe.inventory.gpus, probe.signals
    if any(gpu.vendor == "amd" for gpu in gpus):
        remedy = "Run `amd-smi metric --ecc` on the node."
        yield Finding("GPU signals", "not checked", "the signals of AMD cards are not read", remedy)
    if sum(gpu.vendor == "nvidia" for gpu in gpus) > len(signals.cards):
        which = "some cards" if signals.cards else "the cards"
        said = f" ({signals.tool_said})" if signals.tool_said else ""
        detail = f"nvidia-smi did not show the signals of {which}{said}"
        yield Finding("GPU signals", "not checked", detail, "Run `nvidia-smi -q` on the node.")


def _xids(probe: ProbeResult) -> Iterator[Finding]:
    signals = probe.signals
    if not (signals.cards or signals.xids or any(gpu.vendor == "nvidia" for gpu in probe.inventory.gpus)):
        return
    alike: dict[int, list[Xid]] = {}
    for xid in signals.xids:
        if xid.code not in _PROGRAM_XIDS:
            alike.setdefault(xid.code, []).append(xid)
    for code, xids in alike.items():
        buses = {xid.bus for xid in xids}
        own = [card.index for card in signals.cards if card.bus in buses]
        # A container's kernel log also tells of its neighbours' cards. A lost card is named only in an error.
        is_lost = any(bus in fault.lower() for bus in buses if bus for fault in probe.inventory.gpu_faults)
        is_ours = bool(own) or is_lost or not any(card.bus for card in signals.cards)
        verdict: Verdict = "failure" if code in _FATAL_XIDS and is_ours else "warning"
        place = named_gpus(own, len(signals.cards)) if own else f"the card at {xids[0].bus or '?'}"
        said = f" ({xids[0].text})" if xids[0].text else ""
        remedy = REBOOT if verdict == "failure" else "If jobs fail there, look it up in NVIDIA's Xid catalog."
        yield Finding("Xids", verdict, f"the driver logged Xid {code} on {place}{said}", remedy)
    if not signals.is_log_read:
        remedy = "Add the login to the group adm or systemd-journal, or set kernel.dmesg_restrict to 0."
        yield Finding("Xids", "not checked", "this login could not read the kernel's log", remedy)
    elif not alike:
        yield Finding("Xids", "ok")


def _ports(probe: ProbeResult) -> list[Finding]:
    if probe.inventory.rdma and not probe.signals.ports:
        return [
            Finding("RDMA ports", "not checked", "their driver did not answer", "Run `ibstat` on the node.")
        ]
    found = dict.fromkeys(filter(None, map(_port, probe.signals.ports)))
    return [finding for finding in found if finding.verdict != "ok"] or list(found)


def _port(port: RdmaPort) -> Finding | None:
    def found(verdict: Verdict, text: str, remedy: str = _CABLE) -> Finding:
        return Finding("RDMA ports", verdict, f"{port.name} {text}", remedy)

    is_infiniband = port.link_layer == "InfiniBand"
    if not is_infiniband and port.link_layer != "Ethernet":
        detail = "EFA and the like show no true state of their links"
        return Finding("RDMA ports", "not checked", detail, "Run an NCCL test between two nodes.")
    if port.state == "DOWN":
        # It was turned off on purpose, or was never cabled.
        if port.is_disabled or port.times_down == 0:
            return None
        if port.times_down is None:
            return (
                found("not checked", "is down, and does not tell if it was ever up")
                if is_infiniband
                else None
            )
        # An Ethernet port may be the spare of a bond, or serve no job.
        return found("failure" if is_infiniband else "warning", "has lost its link")
    if port.state in ("INIT", "ARMED"):
        return found("warning", "has a link, but is not active", "See that a subnet manager runs.")
    if port.state != "ACTIVE":
        return found("not checked", "does not show its state", "Run `ibstat` on the node.")
    # These counters only ever rise, and one look cannot tell whether they still do.
    if (port.times_down or 0) >= _FLAPS:
        return found("warning", f"has lost and regained its link {port.times_down} times")
    if port.link_errors:
        return found(
            "warning", f"has counted link integrity errors or buffer overruns ({port.link_errors:,})"
        )
    if (port.symbol_errors or 0) > _SYMBOL_ERRORS_AN_HOUR * max(port.hours_counted, 1):
        return found("warning", f"has counted {port.symbol_errors:,} symbol errors")
    if is_infiniband and port.times_down is None:
        return Finding("RDMA ports", "not checked", "a port shows no error counters", "Ask at its switch.")
    return Finding("RDMA ports", "ok")


def _disks(signals: Signals) -> Iterator[Finding]:
    if isinstance(signals.disks, Unread):
        yield Finding("Disk", "not checked", signals.disks.why, "Run `df` on the node.")
        return
    found = [finding for disk in signals.disks if (finding := _disk(disk))]
    yield from found or [Finding("Disk", "ok")]


def _disk(disk: Disk) -> Finding | None:
    def found(verdict: Verdict, text: str, remedy: str) -> Finding:
        return Finding("Disk", verdict, f"the disk that jobs write to ({disk.mount}) {text}", remedy)

    # Other nodes have the same file server, so a job would fare no better there.
    full: Verdict = "warning" if disk.is_remote else "failure"
    inodes = disk.free_inodes
    if disk.free_mib < _FULL_MIB:
        return found(full, "is full", _FREE_SPACE)
    if isinstance(inodes, int) and inodes < _FULL_INODES:
        return found(full, "has run out of inodes, so no file can be made", _FREE_INODES)
    if disk.free_mib < _NEARLY_FULL_MIB:
        return found("warning", f"has only {disk.free_mib:,} MiB free", _FREE_SPACE)
    if isinstance(inodes, int) and inodes < _NEARLY_FULL_INODES:
        return found("warning", f"has only {inodes:,} inodes free", _FREE_INODES)
    if isinstance(inodes, Unread):
        return found("not checked", f"has space, but {inodes.why}", "Run `df -i` on the node.")
    return None
