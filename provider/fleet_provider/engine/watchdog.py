"""Ends this process when the engine has gone.

Nothing would save what we made after that. We do not roll back either, as a rerun may be taking it over.
"""

import os
import socket
import threading
import time
from functools import cache

_PAUSE = 0.2


@cache
def exit_with_engine(address: str) -> None:
    threading.Thread(target=_watch, args=[address], name="watchdog", daemon=True).start()


def _watch(address: str) -> None:
    # Our parent is a shell that outlives the engine, so we watch the engine's port instead.
    host, _, port = address.rpartition(":")
    while True:
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=1).close()
        except ConnectionRefusedError:
            os._exit(1)
        except OSError:
            pass  # The machine is busy, or we are out of file descriptors.
        time.sleep(_PAUSE)
