"""Works out how to reach an endpoint, by filling in its gaps from the SSH config."""

import os
import re
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from fleet_provider.hosts.ssh.config import Settings, SshConfig
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.hosts.ssh.home import existing, local_user
from fleet_provider.spec.exported_route import ExportedRoute

_MOST_JUMPS = 8
_HOP = re.compile(
    r"(?P<uri>ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<v6>.+)\]|(?P<name>[^:/]+))(?::(?P<port>[0-9]{1,5}))?/?"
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
    """The key files that the config names. A keyless jump host gets its node's."""
    default_files: tuple[str, ...]
    """OpenSSH's default key files, if no key is named anywhere."""
    certificate_files: tuple[str, ...]
    agent: str | None
    known_hosts_files: tuple[str, ...]
    known_hosts_text: str = field(compare=False, repr=False)
    control_path: str | None
    settings: Settings = field(compare=False, repr=False)

    @property
    def label(self) -> str:
        return self.endpoint.label

    @property
    def pin_name(self) -> str:
        return pin_name(self.endpoint)

    @property
    def host_key_alias(self) -> str | None:
        return self.settings.get("hostkeyalias")


def pin_name(endpoint: Endpoint) -> str:
    """Returns the name under which a host key is pinned. It does not depend on a user's SSH config."""
    return endpoint.label.lower()


def find_route(config: SshConfig, endpoint: Endpoint, exported: ExportedRoute | None = None) -> Route:
    """Returns the route. `exported` is a teammate's, and counts where this user's config is silent."""
    return _route(config, endpoint, exported, None, 0)


def as_exported(route: Route) -> ExportedRoute:
    """Returns what another computer needs of a route."""
    is_alias = route.hostname.lower() != route.endpoint.hostname.lower()
    is_default_user = route.user == local_user() and not (is_alias or route.endpoint.user)
    return ExportedRoute(
        name=route.endpoint.hostname,
        named_port=route.endpoint.port,
        hostname=route.hostname,
        port=route.port,
        user=None if is_default_user else route.user,
        jump=as_exported(route.jump) if route.jump else None,
    )


def _route(
    config: SshConfig, endpoint: Endpoint, exported: ExportedRoute | None, node_key: str | None, depth: int
) -> Route:
    if depth > _MOST_JUMPS:
        message = f"The jump hosts before {endpoint.label} form a loop. Give it `ProxyJump none`."
        raise HostError("jump", message)
    settings = config.settings(endpoint)
    jump = endpoint.jump or _configured_jump(settings)
    if exported and settings.hostname.lower() in (endpoint.hostname.lower(), exported.hostname.lower()):
        settings, jump = _fill_in(config, endpoint, settings, exported)
    proxy = None if jump else settings.get("proxycommand")
    listed = settings.files("identityfile")
    has_key = bool(endpoint.identity_file or endpoint.private_key)
    paths = settings.paths("identityfile") if settings.names_keys else ()
    named = tuple(file for path in paths for file in existing(path) or [path])
    if node_key and not (has_key or (named and listed)):
        named = (node_key, *named)
    jump_route = None
    if jump:
        before = exported.jump if exported and exported.jump and exported.jump.name == jump.hostname else None
        try:
            jump_route = _route(config, jump, before, endpoint.identity_file or node_key, depth + 1)
        except HostError as error:
            raise error if error.kind == "jump" else jump_failed(endpoint, jump, str(error)) from None
    return Route(
        endpoint=endpoint,
        hostname=settings.hostname,
        port=settings.port,
        user=settings.user,
        jump=jump_route,
        proxy_command=settings.expand(proxy) if proxy else None,
        gateway=proxy or f"{settings.hostname}:{settings.port}",
        identity_files=named,
        default_files=() if settings.names_keys or has_key else listed,
        certificate_files=settings.files("certificatefile"),
        agent=_agent(settings),
        known_hosts_files=(
            *settings.listed_files("userknownhostsfile"),
            *settings.listed_files("globalknownhostsfile"),
        ),
        known_hosts_text="" if endpoint.host_keys else settings.host_key_lines(),
        control_path=settings.get("controlpath"),
        settings=settings,
    )


def jump_failed(endpoint: Endpoint, jump: Endpoint, cause: str) -> HostError:
    return HostError("jump", f"The jump host {jump.label}, on the way to {endpoint.label}, failed. {cause}")


def _fill_in(
    config: SshConfig, endpoint: Endpoint, own: Settings, exported: ExportedRoute
) -> tuple[Settings, Endpoint | None]:
    """Returns the settings and the jump host, with the exported ones in place of `ssh`'s defaults."""
    if own.hostname.lower() != exported.hostname.lower():
        # The config does not know the alias, but may have a user or a key for the host's real name.
        user = endpoint.user or (own.user if own.user != local_user() else None)
        port = endpoint.port or (own.port if own.port != 22 else None)
        own = config.settings(replace(endpoint, hostname=exported.hostname, user=user, port=port))
    filled = {}
    if own.port == 22 and not endpoint.port:
        filled["port"] = (str(exported.port),)
    if own.user == local_user() and exported.user and not endpoint.user:
        filled["user"] = (exported.user,)
    settings = replace(own, values={**own.values, **filled})
    jump = endpoint.jump or _configured_jump(settings)
    if (hop := exported.jump) and not (jump or settings.get("proxycommand")):
        # Who had one name on both hosts had a personal account, so a teammate's own name counts on both too.
        is_personal = hop.user == exported.user and settings.user != (exported.user or local_user())
        jump = Endpoint(hop.name, hop.named_port, settings.user if is_personal else None)
    return settings, jump


def _configured_jump(settings: Settings) -> Endpoint | None:
    chain = settings.get("proxyjump")
    jump = None
    for hop in settings.expand(chain).split(",") if chain else ():
        if not (match := _HOP.fullmatch(hop)):
            raise HostError("jump", f"The ProxyJump of {settings.alias}, {hop!r}, is not [user@]host[:port].")
        port = int(match["port"]) if match["port"] else None
        user = unquote(match["user"]) if match["uri"] and match["user"] else match["user"]
        jump = Endpoint(match["v6"] or match["name"], port, user, jump=jump)
    return jump


def _agent(settings: Settings) -> str | None:
    named = settings.values.get("identityagent", ("SSH_AUTH_SOCK",))[0]
    if named == "SSH_AUTH_SOCK" or re.fullmatch(r"\$\w+", named):
        return os.environ.get(named.removeprefix("$")) or None
    return None if named == "none" else next(iter(existing(named) or settings.files("identityagent")), None)
