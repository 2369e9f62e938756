"""The one background event loop on which all of a sandbox's guests live."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Loop:
    """Never runs a cloud's or a test's code on its own thread, so callers may hold locks while they wait."""

    def __init__(self) -> None:
        self.events = asyncio.new_event_loop()
        # Every running command and every delayed call holds a thread; they start only on demand.
        self.events.set_default_executor(ThreadPoolExecutor(max_workers=4096))
        self._tasks: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self.events.run_forever, daemon=True)
        self._thread.start()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """From another thread: run a function on the loop and wait for its result."""

        async def run() -> T:
            return function(*arguments)

        if self.events.is_closed():
            raise RuntimeError("The sandbox has been closed.")
        return asyncio.run_coroutine_threadsafe(run(), self.events).result()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """On the loop: start a task, and hold it until it ends."""
        task = self.events.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(_cancel_other_tasks(), self.events).result()
        self.events.call_soon_threadsafe(self.events.stop)
        self._thread.join()
        self.events.close()


async def _cancel_other_tasks() -> None:
    while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
