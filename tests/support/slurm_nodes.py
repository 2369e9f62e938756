"""Drives the calls of schedulers/slurm/host.py on hosts, with no fleet and no Pulumi."""

import asyncio
from dataclasses import replace

from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.schedulers.slurm.config import SlurmConfig, SlurmNode, new_key
from fleet_provider.schedulers.slurm.host import SlurmHosts


class BareCluster:
    def __init__(self, cluster_id="slurm-1", patience=60):
        self.config = SlurmConfig(cluster_id, "lab", (), new_key())
        self.endpoints, self._patience = {}, patience

    def call(self, method, endpoint, *arguments):
        async def main():
            async with Connections(self._patience, {}) as connections:
                hosts = SlurmHosts(connections, self.config.id, self._patience, self._patience)
                return await getattr(hosts, method)(endpoint, *arguments)

        return asyncio.run(main())

    def install(self, name, endpoint, address, nccl=None):
        """The node joins at the next `configure`."""
        look = self.call("install", endpoint)
        self.endpoints[name] = endpoint
        node = SlurmNode(name, address, look.hardware, nccl or {})
        self.config = replace(self.config, nodes=(*self.config.nodes, node))
        return look

    def configure(self, **changes):
        """Returns the nodes on which a daemon was started. The changes are kept only if all goes well."""
        config = replace(self.config, **changes)
        names = [node.name for node in config.nodes]
        started = [name for name in names if self.call("configure", self.endpoints[name], config, name)]
        self.config = config
        return started

    def states(self):
        found = self.call("states", self.endpoints[self.config.nodes[0].name])
        return {name: each.state for name, each in found.items()}
