"""Chooses the address by which the other hosts reach each SSH host."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_interface, ip_network
from types import MappingProxyType

from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import Address, Inventory
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import some
from fleet_provider.spec import SshHost, SshSpec

_BRIDGES = re.compile(r"docker|br-[0-9a-f]{12}|virbr|veth|cni|flannel|cali|cilium|kube|podman|lx[cd]br|weave")
# Carrier-grade NAT space, which overlay networks use. Python does not count it as private.
_SHARED_SPACE = ip_network("100.64.0.0/10")
_REMEDY = "Set ssh_config.network to a range that holds an address of each host, or give each an internal_ip."
_MOST_LISTED = 8

Addresses = Mapping[SshHost, tuple[Address, ...]]


@dataclass(frozen=True)
class Addressing:
    network: str | None
    ips: Mapping[SshHost, str | None]
    problems: tuple[str, ...] = ()


def choose_addresses(
    spec: SshSpec,
    seen: Mapping[SshHost, Inventory],
    settled: str | None = None,
    staying: Mapping[SshHost, str | None] = MappingProxyType({}),
) -> Addressing:
    """Picks each host's IP. `staying` has the IPs of the fleet's other hosts, and `settled` their network."""
    own = {host: inventory.addresses for host, inventory in seen.items()}
    holders = Counter(ip for addresses in own.values() for ip in {address.ip for address in addresses})
    holders.update(filter(None, staying.values()))
    must_share = spec.placement == "cluster" and len(spec.hosts) > 1

    def is_poor(address: Address) -> bool:
        return holders[address.ip] > 1 or bool(_BRIDGES.match(address.interface))

    if any(host.internal_ip for host in seen):
        chosen = _as_given(own)
    elif network := spec.ssh_config.network:
        ips = _inside(network, {host: tuple(sorted(own[host], key=is_poor)) for host in own})
        chosen = Addressing(network, ips, _outsiders(ips, own, f"ssh_config.network ({network})"))
    else:
        usable = {
            host: tuple(address for address in own[host] if _is_private(address.ip) and not is_poor(address))
            for host in own
        }
        chosen = _as_found(usable, settled if staying else _first_shared(usable), must_share)
        if must_share:
            chosen = replace(chosen, problems=_unshared(chosen, own, staying))
    if must_share:
        return replace(chosen, problems=(*chosen.problems, *_repeats({**staying, **chosen.ips})))
    return chosen


def with_current_ip(record: FleetRecord[SshSpec], node: Node, inventory: Inventory) -> Node:
    """Follows a host whose internal address has changed. The node never keeps one that the host has lost."""
    spec, known = record.spec, node.internal_ip or node.lost_ip
    if not inventory.addresses:
        return node
    if not _lacks(inventory.addresses, known):
        return replace(node, internal_ip=known, lost_ip=None)
    if any(host.internal_ip for host in spec.hosts):
        return replace(node, internal_ip=None, lost_ip=known)
    usable = [address for address in inventory.addresses if not _BRIDGES.match(address.interface)]
    usable.sort(key=lambda address: address.interface != node.nccl.get("GLOO_SOCKET_IFNAME"))
    ip = _first_inside(record.network, usable) if record.network else None
    if spec.ssh_config.network or (spec.placement == "cluster" and len(spec.hosts) > 1):
        return replace(node, internal_ip=ip, lost_ip=None if ip else known)
    ip = ip or next((address.ip for address in usable if _is_private(address.ip)), None)
    return replace(node, internal_ip=ip, lost_ip=None)


def _lacks(addresses: Sequence[Address], ip: str | None) -> bool:
    own = {ip_address(address.ip) for address in addresses}
    if not ip or not own:
        return False
    wanted = ip_address(ip)
    # The probe lists no local IPv6 address, and none at all on a host without the `ip` command.
    is_unseen = wanted.is_link_local or wanted.is_loopback or all(address.version == 4 for address in own)
    return wanted not in own and not (wanted.version == 6 and is_unseen)


def _as_given(own: Addresses) -> Addressing:
    problems = tuple(
        f"{host.label} does not have the internal_ip {host.internal_ip}; it has {_listed(addresses)}."
        for host, addresses in own.items()
        if _lacks(addresses, host.internal_ip)
    )
    return Addressing(None, {host: host.internal_ip for host in own}, problems)


def _as_found(usable: Addresses, network: str | None, must_share: bool) -> Addressing:
    ips = _inside(network, usable) if network else dict.fromkeys(usable)
    if not must_share:
        ips = {host: ip or next((address.ip for address in usable[host]), None) for host, ip in ips.items()}
    return Addressing(network, ips)


def _inside(network: str, addresses: Addresses) -> dict[SshHost, str | None]:
    return {host: _first_inside(network, own) for host, own in addresses.items()}


def _first_inside(network: str, addresses: Iterable[Address]) -> str | None:
    wanted = ip_network(network, strict=False)
    return next((address.ip for address in addresses if ip_address(address.ip) in wanted), None)


def _first_shared(usable: Addresses) -> str | None:
    # Sorted, so that the order of the list does not matter.
    candidates = dict.fromkeys(
        ip_interface(f"{address.ip}/{address.prefix}").network
        for host in sorted(usable, key=lambda host: host.key)
        for address in usable[host]
    )
    for network in sorted(candidates, key=lambda network: network.version):
        if all(any(ip_address(address.ip) in network for address in own) for own in usable.values()):
            return str(network)
    return None


def _outsiders(ips: Mapping[SshHost, str | None], own: Addresses, place: str) -> tuple[str, ...]:
    return tuple(
        f"{host.label} has no address of its own in {place}; it has {_listed(own[host])}. {_REMEDY}"
        for host, ip in ips.items()
        if ip is None
    )


def _unshared(chosen: Addressing, own: Addresses, staying: Mapping[SshHost, str | None]) -> tuple[str, ...]:
    if chosen.network:
        return _outsiders(chosen.ips, own, f"{chosen.network}, which the fleet's other hosts use")
    found = [f"{host.label} uses {ip or 'none'}" for host, ip in staying.items()]
    found += [f"{host.label} has {_listed(addresses)}" for host, addresses in own.items()]
    return (
        f"The hosts of a cluster share no private network ({'; '.join(found[:_MOST_LISTED])}). Container "
        f"bridges do not count, nor does an address that two hosts have. {_REMEDY}",
    )


def _repeats(ips: Mapping[SshHost, str | None]) -> Iterator[str]:
    holders = defaultdict(list)
    for host, ip in ips.items():
        holders[ip].append(host.label)
    for ip, labels in holders.items():
        if ip and len(labels) > 1:
            yield f"Several hosts of a cluster would have the internal IP {ip}: {some(labels)}. {_REMEDY}"


def _is_private(ip: str) -> bool:
    address = ip_address(ip)
    return (address.is_private or address in _SHARED_SPACE) and not address.is_link_local


def _listed(addresses: tuple[Address, ...]) -> str:
    return ", ".join(f"{address.ip}/{address.prefix}" for address in addresses) or "none"
