"""The health signals that a probe reads on a host. A reading is None where the hardware has no such thing."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Unread:
    """A signal that the host may have, and that could not be read."""

    why: str


_NOT_ASKED = Unread("the probe did not ask")

Count = int | Unread | None
Flag = bool | Unread | None
Text = str | Unread | None


@dataclass(frozen=True)
class NvLinks:
    up: int
    down: int
    """The inactive links that the tool lists. On many cards, some are inactive by design."""


@dataclass(frozen=True)
class CardSignals:
    index: int
    name: str
    bus: str = ""
    """Its PCI address as the kernel's log has it, such as "0000:3b:00"."""
    driver: Text = None
    max_clock_mhz: Count = None
    is_split: bool = False
    """MIG is on, which can turn NVLink off."""
    recovery_action: Text = None
    ecc_on: Flag = None
    uncorrected_errors: Count = None
    """Since the driver was loaded."""
    sram_worn_out: Flag = None
    remapped_rows: Count = None
    remap_pending: Flag = None
    remap_failed: Flag = None
    retired_pages: Count = None
    retirement_pending: Flag = None
    slowed: Flag = None
    slowed_by_heat: Flag = None
    slowed_by_power: Flag = None
    lanes: Count = None
    max_lanes: Count = None
    fabric_state: Text = None
    fabric_status: Text = None
    has_corrupt_inforom: bool = False
    nvlinks: NvLinks | Unread | None = None
    nvlink_errors: Mapping[str, int] | Unread = field(default_factory=dict)
    """The counters that are above zero, by name, summed over its links."""


@dataclass(frozen=True)
class Xid:
    """An error that NVIDIA's driver has logged in this boot."""

    code: int
    bus: str
    text: str


@dataclass(frozen=True)
class RdmaPort:
    name: str
    link_layer: str
    state: str
    """Such as "ACTIVE", "INIT" or "DOWN"."""
    is_disabled: bool = False
    gbps: int | None = None
    times_down: int | None = None
    symbol_errors: int | None = None
    link_errors: int | None = None
    """Link integrity errors and buffer overruns."""
    hours_counted: float = 0


@dataclass(frozen=True)
class Disk:
    mount: str
    free_mib: int
    is_remote: bool = False
    free_inodes: Count = None


@dataclass(frozen=True)
class Signals:
    cards: tuple[CardSignals, ...] = ()
    """NVIDIA's cards only."""
    tool_said: str = ""
    """What nvidia-smi printed in place of a card's signals."""
    xids: tuple[Xid, ...] = ()
    is_log_read: bool = False
    fabric_manager: Text = None
    """The state of its service, on a host with an NVSwitch."""
    ports: tuple[RdmaPort, ...] = ()
    disks: tuple[Disk, ...] | Unread = _NOT_ASKED
    """The disks that hold jobs' logs and workdirs."""
    clock_ahead: float | None = field(default=None, compare=False)
    """By how many seconds the host's clock is ahead of this computer's."""
