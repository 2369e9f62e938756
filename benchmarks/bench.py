"""What the rows share: their sizes, a folder, the hosts, and an environment with no real account in it."""

import os
import resource
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from benchmarks.rack import Rack
from fleet_sandbox import Sandbox
from fleet_sandbox.environment import isolated_environment

PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class Bench:
    rounds: int
    small: bool
    peers: Path
    directory: Path
    rack: Rack

    def size(self, full: int) -> int:
        return max(full // 10, 2) if self.small else full

    def folder(self) -> Path:
        return Path(mkdtemp(dir=self.directory))


@contextmanager
def open_bench(rounds: int, small: bool, peers: Path) -> Iterator[Bench]:
    # This process holds a port for each host.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16384), most_files))
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="fleet-bench-")))
        rack = stack.enter_context(Rack(directory / "rack"))
        # Allow cached bytecode, as users have it. Drop proxies, which would let calls leave the sandbox.
        base = {
            name: value
            for name, value in os.environ.items()
            if name != "PYTHONDONTWRITEBYTECODE" and not name.lower().endswith("_proxy")
        }
        own = {"HOME": str(directory), "PULUMI_FLEET_SSH_CONFIG": str(rack.config)}
        stack.enter_context(_environment(isolated_environment(base, directory) | own))
        yield Bench(rounds, small, peers, directory, rack)


@contextmanager
def slow_sandbox(aws: Mapping[str, Any], boot_seconds: float = 0) -> Iterator[Sandbox]:
    """Starts a sandbox whose AWS takes 100 ms a call, and throttles as EC2 does."""
    world = {
        "rack": {"hosts": []},
        "aws": {**aws, "switches": {"throttling": True}},
        "boot_seconds": boot_seconds,
        "faults": [{"service": "aws", "effect": "delay", "seconds": 0.1}],
    }
    with Sandbox(world) as sandbox, _environment(sandbox.environment()):
        yield sandbox


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
