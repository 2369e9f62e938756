"""The health faults that a guest can be given, and what its tools and its kernel then show.

The names and the wording follow the manual of nvidia-smi, published output of drivers 470 to 590, NVIDIA's
catalogue of Xids and the kernel's sysfs-class-infiniband.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from fleet_sandbox.guests.hardware import Hardware

FaultKind = Literal[
    "lost-gpu",
    "ecc-errors",
    "ecc-off",
    "sram-threshold",
    "remap-pending",
    "remap-failure",
    "retired-pages",
    "needs-reset",
    "slowdown",
    "low-clock",
    "narrow-pcie",
    "corrupt-inforom",
    "xid",
    "nvlink-down",
    "nvlink-errors",
    "fabric-error",
    "fabric-manager-stopped",
    "driver-mismatch",
    "old-driver",
    "kernel-log-denied",
    "port-down",
    "port-flapping",
    "port-uncabled",
    "disk-full",
    "inodes-full",
    "clock-skew",
]
PORT_KINDS = ("port-down", "port-flapping", "port-uncabled")
HOST_KINDS = ("disk-full", "inodes-full", "clock-skew", "kernel-log-denied")
ENDED_BY_REBOOT = (
    "ecc-errors",
    "remap-pending",
    "needs-reset",
    "xid",
    "nvlink-errors",
    "fabric-manager-stopped",
    "driver-mismatch",
    "port-flapping",
)

NOT_APPLICABLE = "[N/A]"
_SLOWDOWNS = ("hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown", "sw_thermal_slowdown")
_NOT_IN_OLD_DRIVER = ("gpu_recovery_action", "clocks_event_reasons.", "fabric.", "remapped_rows.", "sram.thr")
_XID_TEXTS = {
    13: "Graphics SM Warp Exception on (GPC 0, TPC 0, SM 0): Out Of Range Address",
    31: "Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS GPCCLIENT_T1_0 faulted",
    48: "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer",
    79: "GPU has fallen off the bus.",
    119: "Timeout waiting for RPC from GSP!",
}


@dataclass(frozen=True)
class HealthFault:
    kind: FaultKind
    index: int = 0
    """The GPU or the InfiniBand port that has it."""
    code: int = 0
    """The number of an Xid."""


def bus_id(index: int) -> str:
    return f"00000000:{index + 24:02X}:00.0"


def check_possible(fault: HealthFault, hardware: Hardware) -> None:
    if fault.kind in PORT_KINDS or fault.kind in HOST_KINDS:
        return
    if not 0 <= fault.index < hardware.gpu_count:
        raise ValueError(
            f"There is no GPU {fault.index}: the host has {hardware.gpu_count}, numbered from 0."
        )
    needs = {
        "an NVIDIA GPU": hardware.has_nvidia_gpus,
        "NVLink": hardware.nvlinks or not fault.kind.startswith("nvlink"),
        "an NVSwitch": hardware.has_nvswitch or not fault.kind.startswith("fabric"),
        "ECC": hardware.has_ecc or not fault.kind.startswith(("ecc", "sram", "remap", "retired")),
    }
    for part, is_met in needs.items():
        if not is_met:
            raise ValueError(f"{fault.kind} needs {part}, which this host does not have.")


def gpu_fields(hardware: Hardware, faults: Collection[HealthFault], index: int) -> dict[str, object]:
    """The health fields of `nvidia-smi --query-gpu`. One that the driver lacks begins with "-"."""
    of_host = {fault.kind for fault in faults}
    own = {fault.kind for fault in faults if fault.index == index}
    is_old = "old-driver" in of_host
    fields: dict[str, object] = {
        "driver_version": "470.256.02" if is_old else "570.172.08",
        "gpu_recovery_action": "Reset" if "needs-reset" in own else "None",
        "clocks.max.sm": 1410 if "low-clock" in own else 1980,
        "pcie.link.width.current": 4 if "narrow-pcie" in own else 16,
        "pcie.link.width.max": 16,
        **_memory_fields(hardware, own),
        "fabric.state": NOT_APPLICABLE,
        "fabric.status": NOT_APPLICABLE,
    }
    for reason in _SLOWDOWNS:
        state = "Active" if "slowdown" in own and reason in _SLOWDOWNS[:2] else "Not Active"
        fields |= {f"clocks_{name}_reasons.{reason}": state for name in ("event", "throttle")}
    # Cards register with the fabric from Hopper on.
    if "fabric-error" in own:
        fields |= {"fabric.state": "Completed", "fabric.status": "Insufficient Resources"}
    elif hardware.has_nvswitch and hardware.nvlinks == 18:
        fields |= {"fabric.state": "Completed", "fabric.status": "Success"}
    return {
        f"-{name}" if is_old and any(part in name for part in _NOT_IN_OLD_DRIVER) else name: value
        for name, value in fields.items()
    }


def _memory_fields(hardware: Hardware, own: Collection[str]) -> dict[str, object]:
    def flag(kind: str) -> str:
        return "Yes" if kind in own else "No"

    errors = {
        "ecc.errors.uncorrected.volatile.total": 2 if "ecc-errors" in own else 0,
        "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded": flag("sram-threshold"),
    }
    rows = {
        "remapped_rows.correctable": 0,
        "remapped_rows.uncorrectable": int("remap-pending" in own or "remap-failure" in own),
        "remapped_rows.pending": flag("remap-pending"),
        "remapped_rows.failure": flag("remap-failure"),
    }
    pages = {"retired_pages.sbe": 60, "retired_pages.dbe": 4, "retired_pages.pending": "No"}
    fields = {"ecc.mode.current": "Disabled" if "ecc-off" in own else "Enabled", **errors, **rows, **pages}
    # A card either remaps rows or, before Ampere, retires pages.
    absent = [*(rows if "retired-pages" in own else pages), *(errors if "ecc-off" in own else ())]
    return fields | dict.fromkeys(absent if hardware.has_ecc else fields, NOT_APPLICABLE)


def nvlink_states(hardware: Hardware, faults: Collection[HealthFault], index: int) -> Iterator[str]:
    for link in range(hardware.nvlinks):
        is_down = link == 3 and HealthFault("nvlink-down", index) in faults
        yield f"\t Link {link}: {'<inactive>' if is_down else '26.562 GB/s'}"


def nvlink_errors(hardware: Hardware, faults: Collection[HealthFault], index: int) -> Iterator[str]:
    for link in range(hardware.nvlinks):
        count = 7 if link == 3 and HealthFault("nvlink-errors", index) in faults else 0
        yield f"\t Link {link}: Replay Errors: {count}"
        yield f"\t Link {link}: Recovery Errors: 0"
        yield f"\t Link {link}: CRC Errors: {count * 40}\n"


def kernel_log(faults: Collection[HealthFault]) -> Iterator[str]:
    yield "[    0.000000] Linux version 6.8.0-sandbox"
    for at, fault in enumerate(fault for fault in faults if fault.kind == "xid"):
        place, text = bus_id(fault.index)[4:-2].lower(), _XID_TEXTS.get(fault.code, "Ch 00000008")
        yield f"[{600 + at:5}.000000] NVRM: Xid (PCI:{place}): {fault.code}, pid=4242, name=python, {text}"


def port_files(faults: Collection[HealthFault], index: int) -> dict[str, object]:
    """The files of an InfiniBand port in sysfs."""
    own = {fault.kind for fault in faults if fault.index == index}
    is_down = "port-down" in own or "port-uncabled" in own
    return {
        "state": "1: DOWN" if is_down else "4: ACTIVE",
        "phys_state": "2: Polling" if is_down else "5: LinkUp",
        "link_layer": "InfiniBand",
        "rate": "10 Gb/sec (4X SDR)" if is_down else "400 Gb/sec (4X NDR)",
        "counters/link_downed": 9 if "port-flapping" in own else int("port-down" in own),
        "counters/symbol_error": 0,
        "counters/local_link_integrity_errors": 0,
        "counters/excessive_buffer_overrun_errors": 0,
    }
