import asyncio
from dataclasses import replace

import asyncssh
import pytest

from fleet_provider.hosts.operations import Hosts
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.model.identity import Claim, Ownership, Progress

PATIENCE = 30


def endpoint(host, **fields):
    key = host.root.parents[1] / "keys/default"
    return replace(Endpoint(host.hostname, host.port, host.user, str(key)), **fields)


def claim(number, finished=False, owner="acme/ml/dev/lab"):
    return Claim(Ownership("lab", f"{number:016x}", "key", owner), Progress(finished, 100, "spec"), 0, "a")


class Run:
    """Calls each operation of Hosts on connections of its own, and keeps the last for inspection."""

    def __init__(self, pins=(), connect_timeout=PATIENCE, probe_timeout=PATIENCE):
        self._pins, self._connect_timeout, self._probe_timeout = dict(pins), connect_timeout, probe_timeout

    def __call__(self, work):
        async def main():
            async with Connections(self._connect_timeout, self._pins) as self.connections:
                return await work(Hosts(self.connections, self._probe_timeout))

        return asyncio.run(main())

    def __getattr__(self, operation):
        return lambda *args, **kwargs: self(lambda hosts: getattr(hosts, operation)(*args, **kwargs))


run = Run()


def failure(kind, operation, *args):
    with pytest.raises(HostError) as caught:
        operation(*args)
    assert caught.value.kind == kind, caught.value
    return str(caught.value)


def fingerprint(key_line):
    return asyncssh.import_public_key(key_line).get_fingerprint()


def files(folder):
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
    }
