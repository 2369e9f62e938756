"""Finds where a node differs from the others of its fleet. A difference is only ever a warning."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from statistics import median_low
from typing import TypeVar

from fleet_provider.model.findings import Finding
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.signals import NvLinks, Signals

T = TypeVar("T", int, str)
_Found = Iterator[tuple[int, Finding]]

# An answer takes a while to arrive, so a smaller difference may not be real.
_SECONDS_APART = 30


def peer_findings(probes: Mapping[int, ProbeResult]) -> dict[int, list[Finding]]:
    """Returns the findings by node number. Hardware is compared only between nodes with the same cards."""
    alike: dict[tuple[str, ...], dict[int, Signals]] = defaultdict(dict)
    for num, probe in probes.items():
        alike[tuple(sorted(gpu.name for gpu in probe.inventory.gpus))][num] = probe.signals
    found = list(_times({num: probe.signals for num, probe in probes.items()}))
    for cards, peers in alike.items():
        # Hosts without cards may have nothing in common.
        found += _hardware(peers) if cards else ()
    by_node = defaultdict(list)
    for num, finding in found:
        by_node[num].append(finding)
    return by_node


def _hardware(peers: Mapping[int, Signals]) -> _Found:
    remedy = "Install the same driver on every node."
    yield from _compare(peers, _driver, "its driver is {}", remedy)
    remedy = "Compare `nvidia-smi -q -d CLOCK` on the nodes. A job goes at the pace of its slowest card."
    yield from _compare(peers, _top_clock, "its slowest GPU's top clock is {} MHz", remedy)
    remedy = "Compare `nvidia-smi nvlink -s` on the nodes."
    yield from _compare(peers, _nvlinks, "it has {} NVLinks up", remedy)
    remedy = "Compare `ibstat` on the nodes, and have the cables checked."
    yield from _compare(peers, _port_speed, "its active RDMA ports carry {} Gb/s in all", remedy)


def _compare(
    peers: Mapping[int, Signals], read: Callable[[Signals], T | None], text: str, remedy: str
) -> _Found:
    """The usual value is the commonest, or the highest of those. To have more of something is no fault."""
    values = {num: value for num, signals in peers.items() if (value := read(signals)) is not None}
    counts = Counter(values.values())
    if len(counts) < 2:
        return
    usual = max(counts, key=lambda value: (counts[value], value))
    for num, value in values.items():
        if value < usual or (isinstance(value, str) and value != usual):
            yield (
                num,
                Finding("Peers", "warning", f"{text.format(value)}, against {usual} on its peers", remedy),
            )


def _driver(signals: Signals) -> str | None:
    return next((card.driver for card in signals.cards if isinstance(card.driver, str)), None)


def _top_clock(signals: Signals) -> int | None:
    return min(
        (card.max_clock_mhz for card in signals.cards if isinstance(card.max_clock_mhz, int)), default=None
    )


def _nvlinks(signals: Signals) -> int | None:
    links = [
        card.nvlinks for card in signals.cards if isinstance(card.nvlinks, NvLinks) and not card.is_split
    ]
    return sum(link.up for link in links) if links and len(links) == len(signals.cards) else None


def _port_speed(signals: Signals) -> int:
    return sum(port.gbps or 0 for port in signals.ports if port.state == "ACTIVE")


def _times(nodes: Mapping[int, Signals]) -> _Found:
    ahead = {num: signals.clock_ahead for num, signals in nodes.items() if signals.clock_ahead is not None}
    if len(ahead) < 2:
        return
    # This computer's clock breaks a tie.
    usual = median_low([*ahead.values(), *([] if len(ahead) % 2 else [0])])
    for num, seconds in ahead.items():
        if abs(seconds - usual) > _SECONDS_APART:
            side = "ahead of" if seconds > usual else "behind"
            detail = f"its time of day is {abs(seconds - usual):,.0f} s {side} its peers'"
            yield num, Finding("Peers", "warning", detail, "Run `sudo timedatectl set-ntp true` on the node.")
