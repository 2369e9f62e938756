"""Hands a job's log from the runner's thread to the caller's, line by line."""

import asyncio
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import suppress
from queue import SimpleQueue

from fleet_provider.actions.source import FleetSource
from fleet_provider.schedulers.protocol import LogSink
from pulumi_fleet._client.runner import Runner
from pulumi_fleet.results import LogLine

_LONGEST_LINE = 65_536
# A piece has up to 500 kB, and each rank may add one more before it waits.
_MOST_UNREAD = 4
Read = Callable[[FleetSource, LogSink], Awaitable[object]]
Piece = tuple[str | None, bytes]


class _Pieces:
    """Holds up the reading of the log while the caller does not take its lines."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[Piece | None] = SimpleQueue()
        self._room: asyncio.Future[None] | None = None

    def begin(self, job_id: str, ranks: int) -> None:
        self._loop = asyncio.get_running_loop()
        self.queue.put((None, b""))

    def write(self, node: str | None, data: bytes) -> Awaitable[object] | None:
        if data:
            self.queue.put((node, data))
        if self.queue.qsize() < _MOST_UNREAD:
            return None
        self._room = self._room or self._loop.create_future()
        return asyncio.shield(self._room)

    def take(self) -> Piece | None:
        """This alone runs in the caller's thread."""
        if piece := self.queue.get():
            with suppress(RuntimeError):  # The client is closed.
                self._loop.call_soon_threadsafe(self._resume)
        return piece

    def _resume(self) -> None:
        if self._room and self.queue.qsize() < _MOST_UNREAD:
            self._room.set_result(None)
            self._room = None


def log_lines(runner: Runner, read: Read, owner: object) -> Iterator[LogLine]:
    """Returns once the job is found, so that a wrong id raises here. `owner` is kept alive meanwhile."""
    pieces = _pieces(runner, read, owner)
    next(pieces)
    return _lines(pieces)


def _pieces(runner: Runner, read: Read, _owner: object) -> Generator[Piece, None, None]:
    sink = _Pieces()
    call = runner.start(lambda source: read(source, sink))
    try:
        call.outcome.add_done_callback(lambda _: sink.queue.put(None))
        yield from iter(sink.take, None)
        call.outcome.result()
    finally:
        call.cancel()


def _lines(pieces: Generator[Piece, None, None]) -> Iterator[LogLine]:
    """Splits at a carriage return too, with which a progress bar ends its lines."""
    unfinished: dict[str | None, bytes] = {}
    after_return: set[str | None] = set()
    for node, data in pieces:
        rest = data.removeprefix(b"\n") if node in after_return else data
        (after_return.add if data.endswith(b"\r") else after_return.discard)(node)
        lines = (unfinished.pop(node, b"") + rest).splitlines(keepends=True)
        if lines and not lines[-1].endswith((b"\n", b"\r")) and len(lines[-1]) < _LONGEST_LINE:
            unfinished[node] = lines.pop()
        yield from (_line(node, line) for line in lines)
    yield from (_line(node, line) for node, line in unfinished.items())


def _line(node: str | None, line: bytes) -> LogLine:
    return LogLine(node=node, text=line.rstrip(b"\r\n").decode(errors="replace"))
