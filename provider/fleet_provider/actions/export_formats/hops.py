"""Resolves each node's login in full, so that another tool needs neither the state nor our SSH config."""

import os
from dataclasses import dataclass
from pathlib import Path

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.home import key_path
from fleet_provider.hosts.ssh.routes import Route
from fleet_provider.hosts.ssh.trust import Trust
from fleet_provider.lifecycle.concurrency import every
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import Spec


@dataclass(frozen=True)
class Hop:
    """How to log in to one node or jump host."""

    alias: str
    hostname: str
    port: int
    user: str
    identity_files: tuple[str, ...]
    certificate_files: tuple[str, ...]
    known_hosts: tuple[str, ...]
    """Its host keys, as known_hosts lines for its alias."""
    jump: "Hop | None"
    proxy_command: str | None
    control_path: str | None


@dataclass(frozen=True)
class ExportedFleet:
    """A fleet's running nodes."""

    record: FleetRecord[Spec]
    logins: tuple[tuple[Node, Hop], ...]
    hops: tuple[Hop, ...]
    """The nodes and their jump hosts."""


class KeyFiles:
    """Chooses a path beside `output` for each private key in the state. Without it, keys are withheld."""

    def __init__(self, output: Path | None) -> None:
        self._output = output
        self.paths: dict[str, Path] = {}
        """The path of each key, by the key's text."""
        self.withheld = False

    def path_of(self, key: str) -> str | None:
        if self._output is None:
            self.withheld = True
            return None
        suffix = f".key{len(self.paths) + 1}" if self.paths else ".key"
        return str(self.paths.setdefault(key, Path(f"{self._output.absolute()}{suffix}")))


async def resolve_logins(record: FleetRecord[Spec], keys: KeyFiles) -> ExportedFleet:
    trust, logins = Trust(record.pins), endpoints(record)
    nodes = [node for node in record.nodes if node.is_running and node.num in logins]
    async with open_ssh(record.spec, record.pins) as ssh:
        routes = await every([node.num for node in nodes], lambda num: ssh.connections.route(logins[num]))
    aliases = {routes[node.num]: record.name_of(node) for node in nodes}
    hops: dict[Route, Hop] = {}

    def hop_of(route: Route, alias: str | None = None) -> Hop:
        if alias is None and route in hops:
            return hops[route]
        jump = hop_of(route.jump) if route.jump else None
        alias = alias or aliases.setdefault(route, f"{record.name}-jump{len(aliases) - len(nodes) + 1}")
        hops[route] = Hop(
            alias,
            route.hostname,
            route.port,
            route.user,
            _identity_files(route, keys),
            tuple(map(_config_path, route.certificate_files)),
            _known_hosts(trust, route, alias),
            jump,
            route.proxy_command,
            route.control_path and _config_path(route.control_path),
        )
        return hops[route]

    found = tuple((node, hop_of(routes[node.num], record.name_of(node))) for node in nodes)
    return ExportedFleet(record, found, tuple(dict.fromkeys([*hops.values(), *(hop for _, hop in found)])))


def _identity_files(route: Route, keys: KeyFiles) -> tuple[str, ...]:
    """Returns the key files, in the order in which our own logins try them."""
    given = route.endpoint
    own = keys.path_of(given.private_key) if given.private_key else given.identity_file
    others = [os.environ.get("PULUMI_FLEET_IDENTITY_FILE"), *route.identity_files]
    paths = [own, *(path for path in others if path and key_path(path).exists())]
    return tuple(dict.fromkeys(_config_path(path) for path in paths if path))


def _config_path(path: str) -> str:
    """Returns the absolute path. Refuses `${NAME}`, which OpenSSH would expand and has no way to escape."""
    file = key_path(path)
    whole = path if str(file).startswith("~") else str(file.absolute())
    if not whole.isprintable() or "${" in whole:
        raise FleetError(f"The path {whole!r} cannot be written into an SSH config. Use another.")
    return whole


def _known_hosts(trust: Trust, route: Route, alias: str) -> tuple[str, ...]:
    expected = trust.expect(route)
    if expected.source is None and not expected.keys:
        return ()
    return tuple(expected.known_hosts_lines(alias))
