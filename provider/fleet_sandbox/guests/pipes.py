"""Reading and writing a command's pipes or terminal without blocking the loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from typing import Any


async def chunks(descriptor: int) -> AsyncIterator[bytes]:
    loop = asyncio.get_running_loop()
    os.set_blocking(descriptor, False)
    while True:
        await _ready(descriptor, loop.add_reader, loop.remove_reader)
        try:
            data = os.read(descriptor, 65536)
        except BlockingIOError:
            continue
        except OSError:  # How a terminal says that its last user has gone.
            return
        if not data:
            return
        yield data


async def write_all(descriptor: int, data: bytes) -> None:
    loop = asyncio.get_running_loop()
    os.set_blocking(descriptor, False)
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            await _ready(descriptor, loop.add_writer, loop.remove_writer)


async def _ready(descriptor: int, add: Callable[..., Any], remove: Callable[[int], Any]) -> None:
    ready = asyncio.Event()
    add(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        remove(descriptor)
