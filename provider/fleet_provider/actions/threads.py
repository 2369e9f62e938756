"""Keeps blocking reads, such as runs of the `pulumi` command, off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


async def read_in_thread(call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Runs a call that changes no fleet. Unlike `in_thread`, it does not make Ctrl-C wait for the call."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[work], daemon=True).start()
    return await asyncio.wrap_future(future)
