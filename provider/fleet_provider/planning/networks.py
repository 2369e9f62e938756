"""Which of its addresses each SSH host gives the others."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address, ip_interface, ip_network

from fleet_provider.planning.hardware import Address, Inventory
from fleet_provider.spec import SshHost, SshSpec

_BRIDGES = re.compile(r"docker|br-[0-9a-f]{12}|virbr|veth|cni|flannel|cali|cilium|kube|podman|lx[cd]br|weave")
# Carrier-grade NAT space, which overlay networks use. Python does not count it as private.
_SHARED_SPACE = ip_network("100.64.0.0/10")


@dataclass(frozen=True)
class Addressing:
    network: str | None
    ips: Mapping[SshHost, str | None]
    problems: tuple[str, ...] = ()


def choose_addresses(
    spec: SshSpec, seen: Mapping[SshHost, Inventory], settled: str | None = None
) -> Addressing:
    """`settled` is the network that the fleet's other hosts use already."""
    if any(host.internal_ip for host in seen):
        return _as_given(seen)
    if network := spec.ssh_config.network:
        return _inside(network, {host: one.addresses for host, one in seen.items()}, "ssh_config.network")
    usable = _usable(seen)
    must_share = spec.placement == "cluster" and len(spec.hosts) > 1
    if network := settled or _first_shared(usable):
        shared = _inside(network, usable, "which the fleet's other hosts share")
        if must_share or not shared.problems:
            return shared
    ips = {host: addresses[0].ip if addresses else None for host, addresses in usable.items()}
    if not must_share:
        return Addressing(settled, ips)
    found = "; ".join(f"{host.label} has {_listed(usable[host])}" for host in list(usable)[:8])
    remedy = "Set ssh_config.network to a range that holds an address of each, or give each an internal_ip."
    return Addressing(None, ips, (f"The hosts of a cluster share no private network ({found}). {remedy}",))


def _as_given(seen: Mapping[SshHost, Inventory]) -> Addressing:
    problems = tuple(
        f"{host.label} does not have the internal_ip {host.internal_ip}; it has {_listed(one.addresses)}."
        for host, one in seen.items()
        # The probe lists IPv4 addresses only.
        if one.addresses and host.internal_ip and ":" not in host.internal_ip
        if host.internal_ip not in {address.ip for address in one.addresses}
    )
    return Addressing(None, {host: host.internal_ip for host in seen}, problems)


def _inside(network: str, addresses: Mapping[SshHost, tuple[Address, ...]], source: str) -> Addressing:
    wanted = ip_network(network, strict=False)
    ips: dict[SshHost, str | None] = {}
    for host, own in addresses.items():
        bridges_last = sorted(own, key=lambda address: bool(_BRIDGES.match(address.interface)))
        ips[host] = next((one.ip for one in bridges_last if ip_address(one.ip) in wanted), None)
    problems = tuple(
        f"{host.label} has no address in {network} ({source}); it has {_listed(addresses[host])}."
        for host, ip in ips.items()
        if ip is None
    )
    return Addressing(network, ips, problems)


def _usable(seen: Mapping[SshHost, Inventory]) -> dict[SshHost, tuple[Address, ...]]:
    holders = Counter(ip for one in seen.values() for ip in {address.ip for address in one.addresses})
    return {
        host: tuple(
            address
            for address in one.addresses
            if _is_private(address.ip) and holders[address.ip] == 1 and not _BRIDGES.match(address.interface)
        )
        for host, one in seen.items()
    }


def _first_shared(usable: Mapping[SshHost, tuple[Address, ...]]) -> str | None:
    # By the host that sorts first, so that the order of the list does not matter.
    first = min(usable, key=lambda host: host.key, default=None)
    for address in usable[first] if first else ():
        network = ip_interface(f"{address.ip}/{address.prefix}").network
        if all(any(ip_address(one.ip) in network for one in own) for own in usable.values()):
            return str(network)
    return None


def _is_private(ip: str) -> bool:
    address = ip_address(ip)
    return (address.is_private or address in _SHARED_SPACE) and not address.is_link_local


def _listed(addresses: tuple[Address, ...]) -> str:
    return ", ".join(f"{address.ip}/{address.prefix}" for address in addresses) or "none"
