"""Checks and sets a node's accounts. Each call is one round trip, is repeatable and raises HostError."""

from collections.abc import Mapping

from fleet_provider.hosts.scripts.compose import compose
from fleet_provider.hosts.scripts.run import run_script
from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.planning.nodes.account_scripts import Action, account_script
from fleet_provider.spec import User


async def check_accounts(
    connections: Connections, endpoint: Endpoint, users: Mapping[str, User], timeout: float
) -> list[str]:
    """Returns what would stop `apply_accounts`, and changes nothing."""
    raise NotImplementedError


async def apply_accounts(
    connections: Connections,
    endpoint: Endpoint,
    users: Mapping[str, User],
    timeout: float,
    claim_id: str | None = None,
) -> None:
    raise NotImplementedError
