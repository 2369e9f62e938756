"""Calls Ray's HTTP API on the head's loopback, through SSH, so that this machine needs no Ray."""

import asyncio
import base64
import json
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import asyncssh
from asyncssh import SSHReader

from fleet_provider.errors import CouldNotAsk
from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.hosts.ssh.tunnels import reach

_ALIVE = "limit=10000&filter_keys=state&filter_predicates=%3D&filter_values=ALIVE"
_CLOSE, _LONG, _VERY_LONG = 8, 126, 127


class Dashboard:
    """A client of the dashboard. It raises CouldNotAsk for every failure."""

    def __init__(self, connections: Connections, head: Endpoint, port: int, token: str, limit: float) -> None:
        self._connections, self._head, self._port = connections, head, port
        self._token, self._limit = token, limit

    async def nodes(self) -> dict[str, str]:
        """Returns the address of each live node, by Ray's id for it."""
        async with self._request("GET", f"/api/v0/nodes?{_ALIVE}") as body:
            listed = (await self._json(body))["data"]["result"]["result"]
            return {node["node_id"]: node["node_ip"] for node in listed}

    async def jobs(self) -> list[dict[str, Any]]:
        async with self._request("GET", "/api/jobs/") as body:
            return [{**entry, "status": entry["status"]} for entry in await self._json(body)]

    async def job(self, job_id: str) -> dict[str, Any]:
        async with self._request("GET", _path(job_id)) as body:
            return dict(await self._json(body))

    async def stop(self, job_id: str) -> None:
        async with self._request("POST", f"{_path(job_id)}/stop"):
            pass

    async def log(self, job_id: str) -> str:
        async with self._request("GET", f"{_path(job_id)}/logs") as body:
            return str((await self._json(body))["logs"])

    async def follow(self, job_id: str) -> AsyncIterator[bytes]:
        """Yields the log from its start until the job ends. Ray sends WebSocket frames, and expects none."""
        key = base64.b64encode(secrets.token_bytes(16)).decode()
        upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
        upgrade |= {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": key}
        async with self._request("GET", f"{_path(job_id)}/logs/tail", upgrade) as frames:
            while True:
                kind, size = await frames.readexactly(2)
                if size in (_LONG, _VERY_LONG):
                    size = int.from_bytes(await frames.readexactly(2 if size == _LONG else 8))
                data = await frames.readexactly(size) if size else b""
                if kind & 15 == _CLOSE:
                    return
                if kind & 15 < _CLOSE:
                    yield data

    async def _json(self, body: SSHReader[bytes]) -> Any:
        data = bytearray()
        while not body.at_eof():
            async with asyncio.timeout(self._limit):
                data += await body.read(2**18)
        return json.loads(data)

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, upgrade: Mapping[str, str] | None = None
    ) -> AsyncIterator[SSHReader[bytes]]:
        # An answer to HTTP/1.0 is never chunked, and ends with the connection.
        lines = [
            f"{method} {path} HTTP/{'1.1' if upgrade else '1.0'}",
            "Host: localhost",
            "Content-Length: 0",
        ]
        headers = {"Authorization": f"Bearer {self._token}", **(upgrade or {})}
        lines += [f"{name}: {value}" for name, value in headers.items()]
        where = f"Ray's dashboard on {self._head.label}"
        try:
            reader, writer = await reach(self._connections, self._head, self._port)
        except HostError as error:
            raise CouldNotAsk(str(error)) from None
        try:
            writer.write("\r\n".join([*lines, "", ""]).encode())
            async with asyncio.timeout(self._limit):
                code = int((await reader.readuntil(b"\r\n\r\n")).split()[1])
                if code not in (101, 200):
                    said = (await reader.read(4000)).decode(errors="replace").strip().rpartition("\n")[2]
                    raise CouldNotAsk(f"{where} answered {code}: {printable(said)}")
            yield reader
        except TimeoutError:
            raise CouldNotAsk(f"{where} gave no answer in {self._limit:g} s.") from None
        except (OSError, EOFError, asyncssh.Error):
            raise CouldNotAsk(f"The connection to {where} was lost.") from None
        except (ValueError, LookupError, TypeError):
            raise CouldNotAsk(f"{where} gave an answer that this version cannot read.") from None
        finally:
            writer.close()


def _path(job_id: str) -> str:
    return f"/api/jobs/{quote(job_id, safe='')}"
