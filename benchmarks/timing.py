"""Times commands, and takes samples of them."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    seconds: float
    output: str


def timed(command: Sequence[str | Path], *, check: bool = True, **options: Any) -> Run:
    """Times a whole process, from its start to its end."""
    began = time.perf_counter()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    seconds = time.perf_counter() - began
    if check and done.returncode:
        sys.exit(f"{command[0]} exited with {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return Run(seconds, done.stdout)


def alternate(rounds: int, sides: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
    """Runs the sides in turn, forwards and then backwards, so that a change in load favours none."""
    samples: dict[str, list[T]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            samples[name].append(sides[name]())
    return samples


def medians(samples: Mapping[str, Sequence[Run]]) -> dict[str, float]:
    """Returns each side's median, and prints every sample so that the spread can be judged."""
    for name, runs in samples.items():
        print(f"  {name}: {' '.join(f'{run.seconds:.3f}' for run in runs)}", file=sys.stderr)
    return {name: median(run.seconds for run in runs) for name, runs in samples.items()}


def require(holds: bool, problem: str) -> None:
    """Exits if a sample did not do its work, as it would otherwise look quick."""
    if not holds:
        sys.exit(f"The benchmark is void: {problem}")
