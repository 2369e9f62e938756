"""A Pulumi project whose commands are timed."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.bench import Bench
from benchmarks.timing import Run, timed
from tests.support.stack import Stack

PULUMI = ("pulumi", "--non-interactive", "--color=never")
UP = ("up", "--yes", "--skip-preview")


class Project(Stack):
    def __init__(self, bench: Bench, fleets: Mapping[str, Any], kind: str = "dynamic") -> None:
        folder = bench.folder()
        super().__init__(folder, project=folder.name, kind=kind)
        self.declare(**fleets)

    def run(self, *arguments: str, under: Sequence[str] = (), **options: Any) -> Run:
        return timed([*under, *PULUMI, *arguments], cwd=self.directory, **options)

    def idle_nodes(self) -> int:
        nodes = (node for fleet in self.fleets().values() for node in fleet["outputs"]["instances"])
        return sum(node["status"] == "idle" for node in nodes)
