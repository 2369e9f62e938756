"""Ends this process when the engine has gone.

Nothing would save what we made after that, and a rerun may be taking it over. So there is no rollback either.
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
    # Our parent is a shell that outlives the engine, so only the engine's port tells.
    host, _, port = address.rpartition(":")
    while True:
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=1).close()
        except ConnectionRefusedError:
            os._exit(1)
        except OSError:
            pass  # A busy machine, or no file to spare.
        time.sleep(_PAUSE)
