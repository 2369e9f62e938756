"""Makes the real idle watchers of a sandbox look when the test says so, and shows their steps as calls.

For a service of a guest, and for nothing else, `sleep`, `flock` and `poweroff` first report to this server.
"""

import shlex
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

from fleet_sandbox.faults import Call
from fleet_sandbox.http import Response, Server
from tests.recovery.pausing import PATIENCE

# So short that the first look finds the period over. The watcher then sleeps 0.2 s between looks.
IDLE_DURATION = 0.001
_WRAPPER = """#!/bin/sh
[ -z "${{FLEET_SANDBOX_UNIT-}}" ] || case "$*" in {arguments})
    read -r pid <"$FLEET_SANDBOX_UNIT.pid" && curl -sf --noproxy '*' "{url}/$pid/{name}" || exit ;;
esac
exec {program} "$@"
"""
# The arguments with which each reports. File 4 is the folder of leases, which is locked only for an instant.
_PROGRAMS = {"sleep": "0.2 | 600", "flock": "*4", "poweroff": "*"}


class IdleWatchers:
    def __init__(self, sandbox):
        self._faults, self._server = sandbox.faults, Server(self, sandbox.faults)
        self._asleep, self._powering_off = {}, set()
        folder = sandbox.directory / "guests/bin"
        for name, arguments in _PROGRAMS.items():
            wrapper = folder / name
            program = wrapper.rename(folder / f"plain-{name}") if wrapper.exists() else shutil.which(name)
            words = {"url": self._server.url, "name": name, "program": shlex.quote(str(program))}
            wrapper.write_text(_WRAPPER.format(arguments=arguments, **words))
            wrapper.chmod(0o755)

    def close(self):
        self._server.close()
        for alarm in list(self._asleep.values()):
            alarm.set()

    def handle(self, request):
        _, pid, name = request.path.split("/")
        if name == "sleep":
            alarm = self._asleep[pid] = threading.Event()
            alarm.wait()
        else:
            if name == "poweroff":
                self._powering_off.add(pid)
            self._faults.on_call(Call("node", name, mutating=True))
        return Response(200)

    def look(self, guest):
        """Returns when the guest's watcher, if it has one, has looked once and acted on that."""
        for file in guest.directory.glob("units/*.pid"):
            with suppress(FileNotFoundError):
                pid = file.read_text().strip()
                if self._comes_to_rest(pid):
                    self._asleep.pop(pid).set()
                    self._comes_to_rest(pid)

    def _comes_to_rest(self, pid):
        """False if it ends instead."""
        deadline = time.monotonic() + 2 * PATIENCE
        while _is_alive(pid):
            if pid in self._asleep and pid not in self._powering_off:
                return True
            assert time.monotonic() < deadline, "the idle watcher hangs"
            time.sleep(0.05)
        return False


def _is_alive(pid):
    with suppress(OSError):
        return pid.isdecimal() and Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False
