"""Divides a node into equal blocks."""

import math
from collections.abc import Sequence
from typing import Literal

from fleet_provider.model.probe_result import Gpu


def count_blocks(asked: int | Literal["auto"] | None, cpus: int | None, gpus: int) -> int | None:
    """Returns the number of blocks, or None if they would not be equal. An unknown CPU count allows any."""
    most = math.gcd(cpus or 0, gpus)
    if asked == "auto":
        return most or 1
    return None if most % (asked or 1) else asked or 1


def first_vendors(cards: Sequence[Gpu]) -> list[Gpu]:
    """Returns the cards of the first vendor, which are all of them on most hosts."""
    return [card for card in cards if card.vendor == cards[0].vendor]


def cards_by_block(cards: Sequence[Gpu], blocks: int, expected: int) -> list[list[Gpu]]:
    """Gives each block a run of neighbouring cards, as those tend to share a switch.

    A lost card shifts no other. If the first vendor's cards divide evenly, another's do not move them.
    """
    first = first_vendors(cards)
    runs = [(cards, 0, max([expected, *(card.index + 1 for card in cards)]))]
    if len(first) < len(cards) and len(first) % blocks == 0:
        start = first[-1].index + 1
        runs = [(first, 0, start), (cards[len(first) :], start, runs[0][2] - start)]
    shares: list[list[Gpu]] = [[] for _ in range(blocks)]
    for run, start, length in runs:
        for card in run:
            shares[(card.index - start) * blocks // length].append(card)
    return shares
