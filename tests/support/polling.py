"""Waits for a condition, and fails the test if it does not come true in 30 seconds."""

import asyncio
import time


def _pauses():
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        yield 0.02
    raise AssertionError("the condition never came true")


def eventually(look):
    """Returns the first true value of `look()`."""
    pauses = _pauses()
    while not (seen := look()):
        time.sleep(next(pauses))
    return seen


async def until(look):
    """Does what `eventually` does, on an event loop. `look` may be a coroutine function."""
    pauses = _pauses()
    while not (seen := await look() if asyncio.iscoroutinefunction(look) else look()):
        pause = next(pauses)
        await asyncio.sleep(pause)
    return seen
