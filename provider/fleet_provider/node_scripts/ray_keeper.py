"""Runs Ray on one node, and holds the node's lease while an unfinished job uses it.

It runs on the nodes, under Ray's own Python, and lasts as long as Ray does. Only the head can reach the
dashboard, so it passes on what it hears: a connection to its beacon gets one byte, for the node that asks.
A node that gets no answer keeps the last one.
"""

from __future__ import annotations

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
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

# A node that is NEEDED must stay up, as it has a job's driver or is the head. Its GPUs are free.
IDLE, BUSY, NEEDED = b"0", b"1", b"2"
ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
CLIENT_PORT = 10001
# These follow the agent's default port, which we leave to a Ray that someone starts by hand.
SPARE_PORTS = range(52366, 53366)
NO_ANSWER = (OSError, ValueError, LookupError, TypeError, http.client.HTTPException)


class Lease:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._held = -1
        self._files: dict[str, str] = {}

    def hold(self, files: dict[str, str]) -> None:
        """Takes the lease. Call it repeatedly, as a launcher may remove the folder before it is locked."""
        with suppress(OSError):
            if not self._is_held():
                self.release()
                self._held = self._open()
                fcntl.flock(self._held, fcntl.LOCK_EX)
            if files != self._files:
                self._write(files)

    def release(self) -> None:
        if self._held >= 0:
            with suppress(OSError):
                self._write({})
            os.close(self._held)
            self._held, self._files = -1, {}

    def _is_held(self) -> bool:
        with suppress(OSError):
            return self._held >= 0 and os.path.samestat(os.fstat(self._held), self._path.lstat())
        return False

    def _write(self, files: dict[str, str]) -> None:
        for name in {"new", "lease", "jobs"} - files.keys():
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=self._held)
        for name, text in files.items():
            new = os.open("new", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=self._held)
            with os.fdopen(new, "w") as file:
                file.write(text)
            os.rename("new", name, src_dir_fd=self._held, dst_dir_fd=self._held)
        self._files = files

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


class Use(NamedTuple):
    """What the unfinished jobs use."""

    own: bytes
    by_address: dict[str, bytes]
    otherwise: bytes
    """The answer for an address that Ray does not list."""
    jobs: str = ""
    """A line of JSON for each job, which every login can read."""


class Dashboard:
    def __init__(self, settings: dict[str, Any], token: str) -> None:
        self._settings, self._token = settings, token
        self._used: dict[str, set[str]] = {}
        """Node ids by job id. A job keeps a node until it ends, as its data and its next task go there."""

    def use(self) -> Use:
        jobs = [job for job in self._get("/api/jobs/") if job["status"] not in ENDED]
        self._used = {
            job["job_id"]: self._used.get(job["job_id"], set()) for job in jobs if job.get("job_id")
        }
        if not jobs:
            return Use(IDLE, {}, IDLE)
        try:
            nodes, work = self._list("nodes", "ALIVE"), list(self._work())
        except NO_ANSWER:
            return Use(BUSY, {}, BUSY, "".join(self._line(job, []) for job in jobs))
        for job_id, node_id, reserves in work:
            if reserves and job_id in self._used:
                self._used[job_id].add(node_id)
        busy = {node_id for _, node_id, reserves in work if reserves}.union(*self._used.values())
        needed, lines = {node_id for _, node_id, _ in work}, []
        for job in jobs:
            own = [node for node in nodes if self._has(job, node)]
            needed.update(node["node_id"] for node in own)
            lines.append(self._line(job, [node["node_name"] for node in own]))
        answers = {**dict.fromkeys(needed, NEEDED), **dict.fromkeys(busy, BUSY)}
        is_busy = any(node["is_head_node"] and node["node_id"] in busy for node in nodes)
        by_address = {node["node_ip"]: answers.get(node["node_id"], IDLE) for node in nodes}
        return Use(BUSY if is_busy else NEEDED, by_address, BUSY, "".join(lines))

    def _work(self) -> Iterator[tuple[str, str, bool]]:
        """Yields a job's id, a node's id, and whether resources are reserved there."""
        # An actor's tasks use what the actor has reserved.
        for task in self._list("tasks", "RUNNING"):
            yield task["job_id"], task["node_id"], task["type"] == "NORMAL_TASK"
        for actor in self._list("actors", "ALIVE", "&detail=1"):
            yield actor["job_id"], actor["node_id"], any((actor["required_resources"] or {}).values())
        for group in self._list("placement_groups", "CREATED", "&detail=1"):
            yield from ((group["creator_job_id"], bundle["node_id"], True) for bundle in group["bundles"])

    def _has(self, job: dict[str, Any], node: dict[str, Any]) -> bool:
        ids = {job.get("driver_node_id"), *self._used.get(job.get("job_id", ""), ())}
        return node["node_id"] in ids or node["node_ip"] == (job.get("driver_info") or {}).get(
            "node_ip_address"
        )

    def _line(self, job: dict[str, Any], nodes: list[str]) -> str:
        shown = {name: job.get(name) for name in ("submission_id", "job_id", "status", "start_time")}
        shown["metadata"] = {"user": str((job.get("metadata") or {}).get("user", ""))[:64]}
        shown["entrypoint"] = str(job.get("entrypoint") or "")[:1500]
        shown["nodes"] = sorted(nodes) or [self._settings["name"]]
        return json.dumps({**shown, "cluster": self._settings["cluster"]}) + "\n"

    def _list(self, kind: str, state: str, more: str = "") -> list[dict[str, Any]]:
        query = f"limit=10000&filter_keys=state&filter_predicates=%3D&filter_values={state}{more}"
        found = self._get(f"/api/v0/{kind}?{query}")["data"]["result"]
        if len(found["result"]) >= 10000 or found.get("partial_failure_warning"):
            raise ValueError("The list is not complete.")
        return list(found["result"])

    def _get(self, path: str) -> Any:
        dashboard = http.client.HTTPConnection("localhost", self._settings["dashboard_port"], timeout=20)
        with closing(dashboard):
            dashboard.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
            return json.load(dashboard.getresponse())


class Keeper:
    def __init__(self, folder: Path) -> None:
        self._settings = json.loads((folder / "settings.json").read_text())
        self._dashboard = Dashboard(self._settings, (folder / "token").read_text())
        self._beacon = (self._settings["head"], self._settings["beacon_port"])
        self._use = Use(IDLE, {}, IDLE)

    def run(self, lease: Lease, temp: str) -> None:
        is_head = self._settings["is_head"]
        if is_head:
            self._start_beacon()
        # Ray's defaults for these are fixed ports, on which a second Ray of the node would collide.
        claims = {"--dashboard-agent-listen-port": claim_port()}
        if is_head:
            claims["--ray-client-server-port"] = claim_port(CLIENT_PORT)
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", f"--temp-dir={temp}"]
        # The last of two like options wins, so the user's own come last.
        ports = [f"{option}={port}" for option, (port, _) in claims.items() if port != CLIENT_PORT]
        ray = subprocess.Popen([*start, *ports, *self._settings["options"]])
        os.umask(0)
        while ray.poll() is None:
            began = time.monotonic()
            with suppress(*NO_ANSWER):
                self._use = self._dashboard.use() if is_head else Use(self._ask_head(), {}, IDLE)
            if self._use.own == IDLE:
                lease.release()
            else:
                lease.hold(self._lease_files())
            # Long lists are costly for the dashboard.
            time.sleep(min(max(1, 5 * (time.monotonic() - began)), 10))
        print(f"Ray exited with {ray.returncode}.", flush=True)

    def _lease_files(self) -> dict[str, str]:
        files = {}
        if self._use.own == NEEDED:
            # The block after the last does not exist, so this lease is work that takes no GPU: see ledger.sh.
            files["lease"] = "1 {0} ,{0}, 0\n".format(self._settings["blocks"])
        return {**files, "jobs": self._use.jobs} if self._use.jobs else files

    def _ask_head(self) -> bytes:
        with socket.create_connection(self._beacon, 5, (self._settings["address"], 0)) as head:
            return head.recv(1) or self._use.own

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
                with suppress(OSError):
                    worker, (address, *_) = server.accept()
                    with worker:
                        worker.send(self._use.by_address.get(address, self._use.otherwise))

        threading.Thread(target=serve, daemon=True).start()


def claim_port(*preferred: int) -> tuple[int, socket.socket]:
    """Returns a free port, and a socket that keeps other keepers off it until Ray listens there."""
    claim = socket.socket(socket.AF_UNIX)
    for port in (*preferred, *SPARE_PORTS):
        with suppress(OSError):
            socket.create_server(("", port)).close()
            claim.bind(f"\0pulumi-fleet-ray-{port}")
            return port, claim
    sys.exit(f"No port from {SPARE_PORTS[0]} to {SPARE_PORTS[-1]} is free for Ray's agent.")


if __name__ == "__main__":
    Keeper(Path(sys.argv[1])).run(Lease(Path(sys.argv[2])), sys.argv[3])
    # End ourselves, and whatever Ray left in our process group.
    os.killpg(0, signal.SIGKILL)
