"""Runs Ray on one node, and holds the node's lease while the cluster has an unfinished job.

It runs on the nodes, under Ray's own Python, and lasts as long as Ray does. Only the head can reach the
dashboard, so it passes on what it hears: a connection to its beacon gets one byte, for busy or idle.
A node that gets no answer keeps the last one.
"""

import errno
import fcntl
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

BUSY, IDLE = b"1", b"0"
ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


class Lease:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._held = -1

    def hold(self) -> None:
        """Takes the lease. Call it repeatedly, as a launcher may remove the folder before it is locked."""
        with suppress(OSError):
            if self._held >= 0 and os.path.samestat(os.fstat(self._held), self._path.lstat()):
                return
        self.release()
        with suppress(OSError):
            self._held = self._open()
            fcntl.flock(self._held, fcntl.LOCK_EX)

    def release(self) -> None:
        if self._held >= 0:
            os.close(self._held)
            self._held = -1

    def _open(self) -> int:
        """Makes and opens the lease's folder. Every login can write here, so no link is followed."""
        folder = os.open(self._path.parents[2], os.O_RDONLY)
        for name in self._path.parts[-3:]:
            parent = folder
            try:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
                folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            finally:
                os.close(parent)
        return folder


class Keeper:
    def __init__(self, folder: Path) -> None:
        self._settings = json.loads((folder / "settings.json").read_text())
        self._token = (folder / "token").read_text()
        self._beacon = (self._settings["head"], self._settings["beacon_port"])
        self._answer = IDLE

    def run(self, lease: Lease, temp: str) -> None:
        is_head = self._settings["is_head"]
        if is_head:
            self._start_beacon()
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", f"--temp-dir={temp}"]
        ray = subprocess.Popen([*start, *self._settings["options"]])
        os.umask(0)
        while ray.poll() is None:
            began = time.monotonic()
            with suppress(OSError, ValueError, KeyError, TypeError, http.client.HTTPException):
                self._answer = self._ask_ray() if is_head else self._ask_head()
            if self._answer == BUSY:
                lease.hold()
            else:
                lease.release()
            # A long list of jobs is costly for the dashboard.
            time.sleep(min(max(1, 5 * (time.monotonic() - began)), 10))
        print(f"Ray exited with {ray.returncode}.", flush=True)

    def _ask_ray(self) -> bytes:
        dashboard = http.client.HTTPConnection("localhost", self._settings["dashboard_port"], timeout=20)
        with closing(dashboard):
            dashboard.request("GET", "/api/jobs/", headers={"Authorization": f"Bearer {self._token}"})
            jobs = json.load(dashboard.getresponse())
        return BUSY if any(job["status"] not in ENDED for job in jobs) else IDLE

    def _ask_head(self) -> bytes:
        with socket.create_connection(self._beacon, timeout=5) as head:
            return head.recv(1) or self._answer

    def _start_beacon(self) -> None:
        family = socket.AF_INET6 if ":" in self._beacon[0] else socket.AF_INET
        try:
            server = socket.create_server(self._beacon, family=family, backlog=2048)
        except OSError as error:
            address, port = self._beacon
            remedy = " Choose another `port`." * (error.errno == errno.EADDRINUSE)
            sys.exit(f"Cannot listen on port {port} of {address}: {os.strerror(error.errno or 0)}.{remedy}")

        def serve() -> None:
            while True:
                with suppress(OSError), server.accept()[0] as worker:
                    worker.send(self._answer)

        threading.Thread(target=serve, daemon=True).start()


if __name__ == "__main__":
    Keeper(Path(sys.argv[1])).run(Lease(Path(sys.argv[2])), sys.argv[3])
    # End ourselves, and whatever Ray left in our process group.
    os.killpg(0, signal.SIGKILL)
