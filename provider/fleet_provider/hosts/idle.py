"""Puts an idle rule on a cloud node. An SSH fleet's hosts never get one."""

from fleet_provider.hosts.connections import Connections
from fleet_provider.hosts.endpoint import Endpoint
from fleet_provider.hosts.scripts import compose
from fleet_provider.hosts.session import run_script
from fleet_provider.planning.capacity import Backend
from fleet_provider.planning.idle_scripts import FOLDER, installer
from fleet_provider.planning.idling import IdleRule


async def install_idle_rule(
    connections: Connections, endpoint: Endpoint, backend: Backend, rule: IdleRule | None, timeout: float
) -> None:
    """None removes the rule. Safe to repeat; raises HostError."""
    data = {"installer": installer(backend, rule), "wanted": "yes" if rule else ""}
    script = compose(["idle"], [f"install_idle_rule {FOLDER}"], data, read_only=False)
    await run_script(connections, endpoint, script, timeout)
