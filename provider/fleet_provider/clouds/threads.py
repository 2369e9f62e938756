"""Runs an adapter's blocking calls in parallel, in batches, or only once."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class ParallelMap:
    """Calls a function on each item. Returns all the results in order, or raises the first error."""

    threads: int

    def __call__(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        listed = list(items)
        if len(listed) <= 1:
            return [work(item) for item in listed]
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(work, listed))


def both(first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
    """Makes two calls in parallel. Returns both results, or raises the first error."""
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(second)
        return first(), other.result()


def batches(items: Sequence[T], size: int) -> Iterator[list[T]]:
    for start in range(0, len(items), size):
        yield list(items[start : start + size])


class Memo:
    """Keeps answers, not failures. Threads that ask for the same key share one call."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._values: dict[Hashable, Any] = {}

    def get(self, key: Hashable, fetch: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = fetch()
            return cast(T, self._values[key])
