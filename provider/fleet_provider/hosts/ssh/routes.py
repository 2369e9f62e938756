"""Works out how to reach an endpoint, by filling in its gaps from the SSH config."""

import os
import re
from dataclasses import dataclass

from fleet_provider.hosts.ssh.config import Settings, SshConfig
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError

_MOST_JUMPS = 8
_HOP = re.compile(
    r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<v6>.+)\]|(?P<name>[^:]+))(?::(?P<port>[0-9]{1,5}))?"
)


@dataclass(frozen=True)
class Route:
    endpoint: Endpoint
    hostname: str
    port: int
    user: str
    jump: "Route | None"
    proxy_command: str | None
    gateway: str
    """Pending logins are limited for each value of this: the address, or the proxy command."""
    identity_files: tuple[str, ...]
    certificate_files: tuple[str, ...]
    identities_only: bool
    agent: str | None
    known_hosts_files: tuple[str, ...]
    host_key_alias: str | None

    @property
    def label(self) -> str:
        return self.endpoint.label

    @property
    def pin_name(self) -> str:
        return pin_name(self.endpoint)


def pin_name(endpoint: Endpoint) -> str:
    """Returns the name under which a host key is pinned. It does not depend on a user's SSH config."""
    return endpoint.label.lower()


def find_route(config: SshConfig, endpoint: Endpoint, depth: int = 0) -> Route:
    if depth > _MOST_JUMPS:
        message = f"The jump hosts before {endpoint.label} form a loop. Give it `ProxyJump none`."
        raise HostError("jump", message)
    settings = config.settings(endpoint)
    jump = endpoint.jump or _configured_jump(settings)
    proxy = settings.first("proxycommand")
    if jump or (proxy and proxy.lower() == "none"):
        proxy = None
    return Route(
        endpoint=endpoint,
        hostname=settings.hostname,
        port=settings.port,
        user=settings.user,
        jump=find_route(config, jump, depth + 1) if jump else None,
        proxy_command=settings.command(proxy) if proxy else None,
        gateway=proxy or f"{settings.hostname}:{settings.port}",
        identity_files=settings.paths("identityfile"),
        certificate_files=settings.paths("certificatefile"),
        identities_only=(settings.first("identitiesonly") or "").lower() in ("yes", "true"),
        agent=_agent(settings),
        known_hosts_files=(
            *settings.paths("userknownhostsfile", ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"]),
            *settings.paths("globalknownhostsfile", ["/etc/ssh/ssh_known_hosts"]),
        ),
        host_key_alias=settings.first("hostkeyalias"),
    )


def _configured_jump(settings: Settings) -> Endpoint | None:
    chain = settings.first("proxyjump")
    if chain is None or chain.lower() == "none":
        return None
    jump = None
    for hop in settings.expand(chain).split(","):
        if not (match := _HOP.fullmatch(hop)):
            raise HostError("jump", f"The ProxyJump of {settings.alias}, {hop!r}, is not [user@]host[:port].")
        port = int(match["port"]) if match["port"] else None
        jump = Endpoint(match["v6"] or match["name"], port, match["user"], jump=jump)
    return jump


def _agent(settings: Settings) -> str | None:
    if settings.first("identityagent") in (None, "SSH_AUTH_SOCK"):
        return os.environ.get("SSH_AUTH_SOCK") or None
    return next(iter(settings.paths("identityagent")), None)
