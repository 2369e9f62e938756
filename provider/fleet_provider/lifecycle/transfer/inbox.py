"""Lets a generator read a stream as if it could wait: it yields whenever it needs the next chunk."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")
Reading = Generator[None, bytes, T]

_MOST_SKIPPED = 1_000_000


class Inbox:
    def __init__(self) -> None:
        self._data, self._at = b"", 0

    def exactly(self, size: int) -> Reading[bytes]:
        while len(self._data) - self._at < size:
            yield from self._more()
        self._at += size
        return self._data[self._at - size : self._at]

    def up_to(self, size: int) -> Reading[memoryview]:
        if self._at == len(self._data):
            yield from self._more()
        view = memoryview(self._data)[self._at : self._at + size]
        self._at += len(view)
        return view

    def until(self, end: bytes) -> Reading[bytes]:
        """Returns what comes before `end`, and passes over both."""
        while (found := self._data.find(end, self._at)) < 0:
            if len(self._data) - self._at > _MOST_SKIPPED:
                raise ValueError("it has over 1 MB of other output")
            yield from self._more()
        data, self._at = self._data[self._at : found], found + len(end)
        return data

    def _more(self) -> Reading[None]:
        chunk = yield
        self._data, self._at = self._data[self._at :] + chunk, 0
