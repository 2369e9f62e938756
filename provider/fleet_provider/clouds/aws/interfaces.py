"""Decides which network interfaces a machine gets, from its type's description."""

from dataclasses import dataclass
from typing import Literal

from fleet_provider.clouds.aws.api import Record


@dataclass(frozen=True)
class Interface:
    card: int
    device: int
    kind: Literal["interface", "efa", "efa-only"]


PLAIN = (Interface(0, 0, "interface"),)
# On p6e-gb200, cards share physical adapters. AWS advises these, which give each GPU an adapter of its own.
_ADVISED_CARDS = {"p6e-gb200": [1, 5, 9, 13]}


def cluster_layout(network: Record, machine_type: str = "") -> tuple[Interface, ...]:
    """Puts an EFA on every card that takes one. Only the primary, which comes first, has an IP address."""
    advised = _ADVISED_CARDS.get(machine_type.partition(".")[0])
    cards = advised or (_efa_cards(network) if network.get("EfaSupported") else [])
    primary = Interface(0, 0, "efa") if 0 in cards else PLAIN[0]
    room = {
        card["NetworkCardIndex"]: card["MaximumNetworkInterfaces"] for card in network.get("NetworkCards", [])
    }

    def device(card: int) -> int:
        # AWS's examples use device 1 beside an `efa` primary, and device 0 beside a plain one.
        return 1 if primary.kind == "efa" and room.get(card) != 1 else 0

    return (primary, *(Interface(card, device(card), "efa-only") for card in cards if card))


def _efa_cards(network: Record) -> list[int]:
    most = network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 1)
    described = network.get("NetworkCards", [])
    if capable := [card for card in described if {"efa", "efa-only"} & set(card.get("InterfaceTypes", []))]:
        return sorted(card["NetworkCardIndex"] for card in capable)[:most]
    # Where the cards do not say: one card more than EFAs, as on p6-b300, means that the first has none.
    first = 1 if 1 < most < network.get("MaximumNetworkCards", 1) else 0
    return list(range(first, first + most))
