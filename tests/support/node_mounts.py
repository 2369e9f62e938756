"""Calls the operations on a node's mounts, each on a connection of its own."""

import asyncio

import pytest

from fleet_provider.hosts.mounts import MountError, apply_mounts, check_mounts, remove_mounts
from fleet_provider.hosts.operations import Hosts
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.model.mounts import NodeMount

FLEET = "00000000000000aa"


def volume(path, serial="vol01", **fields):
    return NodeMount(path, "volume", serial, **fields)


def nfs(path, source="nfs://files.lab/export", **fields):
    return NodeMount(path, "nfs", source, **fields)


def leave_unsent_file(guest):
    """Writes rclone's note of a file that waits for its upload, for the guest's one bucket."""
    (key,) = [entry.parent.name for entry in guest.root.glob("etc/pulumi-fleet/mounts/*/path")] or ["key"]
    note = guest.root / "var/cache/pulumi-fleet" / key / "vfsMeta/model.pt"
    note.parent.mkdir(parents=True)
    note.write_text('{\n\t"Dirty": true\n}\n')
    return note


class MountedNode:
    def __init__(self, endpoint, patience=60):
        self.endpoint, self.patience = endpoint, patience

    def check(self, *mounts, may_install=False):
        return self.call(check_mounts, mounts, self.patience, may_install=may_install)

    def apply(self, *mounts, fleet=FLEET, patience=None, may_install=True):
        return self.call(apply_mounts, fleet, mounts, patience or self.patience, may_install=may_install)

    def remove(self, fleet=FLEET):
        self.call(remove_mounts, fleet, self.patience)

    def refusal(self, *mounts, **options):
        with pytest.raises(MountError) as caught:
            self.apply(*mounts, **options)
        return str(caught.value)

    def probe(self, timeout=None):
        return self.call(lambda links, node: Hosts(links, timeout or self.patience).look(node))

    def states(self, timeout=None):
        return {mount.path: mount.state for mount in self.probe(timeout).mounts}

    def run(self, command):
        async def run(connections, endpoint):
            async with connections.link(endpoint) as link:
                done = await link.connection.run(command)
            assert done.exit_status == 0, done.stdout + done.stderr
            return done.stdout.strip()

        return self.call(run)

    def call(self, operation, *arguments, **options):
        async def main():
            async with Connections(self.patience, {}) as connections:
                return await operation(connections, self.endpoint, *arguments, **options)

        return asyncio.run(main())
