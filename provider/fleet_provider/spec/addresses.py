"""Validates host names, users, networks and keys. What passes cannot inject a command or an option."""

import base64
import binascii
import ipaddress
import re
from typing import Annotated

from pydantic import BeforeValidator

from .scalars import Word, matching, text

# Besides the classic ranges: shared address space (Tailscale, cloud pods), loopback, link-local and ULA.
_PRIVATE = tuple(
    ipaddress.ip_network(network)
    for network in (
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "198.18.0.0/15"),
        *("127.0.0.0/8", "169.254.0.0/16", "fc00::/7", "fe80::/10", "::1/128"),
    )
)
_HOSTNAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
_IPV6 = re.compile(r"[0-9A-Fa-f:.]{2,45}(%[A-Za-z0-9_.-]{1,32})?")
_PUBLIC_KEY = re.compile(r"((?:ssh|ecdsa|sk)-[a-z0-9@.-]+)[ \t]+([A-Za-z0-9+/]+=*)(?:[ \t]+[^\r\n]*)?")


def _hostname(value: object) -> str:
    name = text(value).strip()
    if _HOSTNAME.fullmatch(name):
        return name
    address = name[1:-1] if name.startswith("[") and name.endswith("]") else name
    if _IPV6.fullmatch(address):
        try:
            return str(ipaddress.IPv6Address(address))
        except ValueError:
            pass
    raise ValueError("must be one host name or IP address, with no spaces, shell characters or leading dash")


def split_destination(value: object) -> dict[str, object]:
    """Splits `user@host:port`. An IPv6 address takes brackets when it has a port."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("must be `user@host:port` (user and port are optional) or a mapping with `hostname`")
    user, at, address = text(value).strip().rpartition("@")
    host, port = address, None
    if address.count(":") == 1 or "]:" in address:
        host, _, port = address.rpartition(":")
    return {"hostname": host, "port": port, "user": user if at else None}


def _network(value: object) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    try:
        return ipaddress.ip_network(text(value).strip(), strict=False)
    except ValueError:
        raise ValueError("must be an address range such as 10.0.0.0/16") from None


def _is_private(network: ipaddress.IPv4Network | ipaddress.IPv6Network) -> bool:
    return any(network[0] in private and network[-1] in private for private in _PRIVATE)


def _private_network(value: object) -> str:
    network = _network(value)
    if not _is_private(network):
        raise ValueError("must be a private network, such as 10.0.0.0/16")
    return str(network)


def _private_ip(value: object) -> str:
    try:
        address = ipaddress.ip_address(_hostname(value))
    except ValueError:
        raise ValueError("must be an IP address such as 10.0.0.5") from None
    if not any(address in private for private in _PRIVATE):
        raise ValueError("must be a private address, such as 10.0.0.5")
    return str(address)


def _source_range(value: object) -> str:
    network = _network(value)
    if network.version != 4:
        raise ValueError("must be an IPv4 range such as 203.0.113.0/24")
    if ipaddress.ip_interface(text(value).strip()).ip != network[0]:
        raise ValueError(f"is ambiguous: write {network} for the whole range, or /32 for the one address")
    return str(network)


def _public_key(value: object) -> str:
    line = text(value).strip()
    if match := _PUBLIC_KEY.fullmatch(line):
        # The encoded key starts with its own type, after the length of that name.
        prefix = len(match[1]).to_bytes(4) + match[1].encode()
        try:
            blob = base64.b64decode(match[2], validate=True)
        except binascii.Error:
            blob = b""
        if blob.startswith(prefix) and len(blob) > len(prefix):
            return line
    raise ValueError("must be one OpenSSH public key line, such as `ssh-ed25519 AAAA...` from a .pub file")


def _key_path(value: object) -> str:
    path = text(value)
    if "PRIVATE KEY" in path or "\n" in path.strip():
        raise ValueError("must be the path of a key file; give the key itself as `private_key`")
    if not path.strip():
        raise ValueError("must be the path of a key file; leave it out to use the SSH config or agent")
    return path.strip()


_user = matching(
    r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}", "a login name, with no spaces, shell characters or leading dash"
)
# A host that has joined a Windows domain knows its users as DOMAIN\name.
_ssh_user = matching(
    r"(?:[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}\\)?[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}",
    "a login name, with no spaces, shell characters or leading dash",
)

Hostname = Annotated[Word[str], BeforeValidator(_hostname)]
User = Annotated[Word[str], BeforeValidator(_user)]
SshUser = Annotated[Word[str], BeforeValidator(_ssh_user)]
PrivateNetwork = Annotated[str, BeforeValidator(_private_network)]
PrivateIp = Annotated[str, BeforeValidator(_private_ip)]
SourceRange = Annotated[str, BeforeValidator(_source_range)]
PublicKey = Annotated[str, BeforeValidator(_public_key)]
KeyPath = Annotated[Word[str], BeforeValidator(_key_path)]
