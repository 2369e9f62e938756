"""A fleet's hold on an SSH host."""

from dataclasses import dataclass

from fleet_provider.planning.identity import Progress, Stamp


@dataclass(frozen=True)
class Claim:
    stamp: Stamp
    progress: Progress
    num: int
    host: str
    """The name under which the fleet reaches this host."""
    peers: tuple[str, ...] = ()
    """Only version 0.1 fills and uses this. It cannot read a claim without it."""
