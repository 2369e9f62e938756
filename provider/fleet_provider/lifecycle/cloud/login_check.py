"""Checks that we could log in to nodes that do not exist yet."""

from dataclasses import replace

from fleet_provider.hosts.ssh.config import ANY_ADDRESS
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.lifecycle.ssh_access import node_endpoint, open_ssh
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import Keys
from fleet_provider.spec import CloudSpec


async def check_login(spec: CloudSpec, keys: Keys) -> None:
    """Raises if the private key cannot be loaded, or if the jump host does not let us in."""
    login = node_endpoint(spec, keys.generated, Node(0, spec.possible_backends[0], "new-nodes", 22), None)
    async with open_ssh(spec, {}) as ssh:
        from fleet_provider.hosts.ssh.keyring import Keyring

        route = await ssh.connections.route(replace(login, hostname=ANY_ADDRESS))
        await Keyring().check(replace(route, endpoint=login), spec.timeouts.connect)
        if login.jump:
            try:
                async with ssh.connections.link(login.jump):
                    pass
            except HostError as error:
                raise HostError(error.kind, f"The new nodes' jump host cannot be used. {error}") from None
