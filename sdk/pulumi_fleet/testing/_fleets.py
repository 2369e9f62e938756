"""Makes up the record of a healthy, idle fleet, and the probes of its nodes. Nothing in them is random."""

import base64
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from ipaddress import ip_address, ip_network
from itertools import count

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.offers import find_offers
from fleet_provider.model.capacity import Accelerators
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Claim, Progress, digest
from fleet_provider.model.nodes import Node
from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.probe_result import Address, Gpu, Inventory, ProbeResult
from fleet_provider.model.record import FleetRecord, Keys
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.launch.mounts import Disks, required_backend, volume_faults
from fleet_provider.planning.launch.user_data import user_data
from fleet_provider.planning.nodes.blocks import count_blocks
from fleet_provider.planning.nodes.hardware import with_probe
from fleet_provider.planning.nodes.ssh_hosts import new_nodes
from fleet_provider.spec import CloudSpec, Spec, SshHost, SshSpec
from pulumi_fleet.testing._clouds import MockClouds

# The ranges that RFC 5737 and RFC 3849 set aside for documentation.
_PUBLIC, _INTERNAL, _OF_HOSTS, _IPV6 = "203.0.113", "192.0.2", "198.51.100", "2001:db8"
_KEY = "-----{} OPENSSH PRIVATE KEY-----\n"
_KEYS = Keys(
    f"{_KEY.format('BEGIN')}{base64.b64encode(b'A mock.').decode()}\n{_KEY.format('END')}",
    f"ssh-ed25519 {'A' * 68}",
)


def ssh_fleet(
    desired: DesiredFleet[SshSpec], gpus: Mapping[str, Accelerators | None]
) -> FleetObservation[Spec]:
    spec, fleet_id = desired.spec, digest(desired.owner.key, desired.name)
    addresses, probes = _host_addresses(spec, fleet_id), {}
    for num, host in enumerate(spec.hosts):
        parts = host.blocks if isinstance(host.blocks, int) else 1
        cards = gpus.get(host.hostname, Accelerators("nvidia", "H100", 8 if 8 % parts == 0 else parts, 80))
        cpus = math.lcm(16 * cards.count if cards else 16, parts)
        claim = Claim(desired.ownership(fleet_id), Progress(True, 0, ""), num, host.label)
        probes[host] = ProbeResult(_inventory(cpus, 8 * cpus, 2000, addresses[host], cards), claim)
    found = new_nodes(spec, probes, {host: host.port or 22 for host in probes})
    _require(desired.name, list(found.problems))
    nodes = tuple(replace(found.nodes[host], num=num) for num, host in enumerate(probes))
    record = FleetRecord[Spec](desired, fleet_id, fleet_id, nodes, network=found.network)
    return FleetObservation(record, dict(enumerate(probes.values())))


async def cloud_fleet(desired: DesiredFleet[CloudSpec], volumes: Disks) -> FleetObservation[Spec]:
    """`volumes` has the program's own. Any other that the fleet mounts is taken to be in the right place."""
    spec, fleet_id = desired.spec, digest(desired.owner.key, desired.name)
    disks = {name: volumes[name] for name in spec.volume_ids if name in volumes}
    _require(desired.name, list(volume_faults(spec, disks)))
    known = [disks[name].zone if name in disks else zone_in(name) for name in spec.volume_ids]
    backend, zones = required_backend(spec), tuple(filter(None, known))[:1]
    place = {
        "backends": (backend,) if backend else spec.backends,
        "availability_zones": zones or spec.availability_zones,
    }
    searched = spec.model_copy(update={"mounts": {}, **place})
    search = await find_offers(MockClouds(searched, desired.config), searched)
    search.require_offers()
    offer, reservation = search.shortlist.offers[0], next(iter(search.reserved), None)
    user_data(spec, _KEYS.login, offer.backend, range(spec.nodes.target or 1))
    machine, is_public, nodes, probes = offer.machine, spec.options(offer.backend).public_ips, [], {}
    gpu_count = machine.gpus.count if machine.gpus else 0
    places = zip(
        range(spec.nodes.target), _addresses(_PUBLIC, fleet_id), _addresses(_INTERNAL, fleet_id), strict=False
    )
    for num, public, internal in places:
        disk_gb = spec.resources.disk.size.min or spec.resources.disk.size.max or 100
        probes[num] = ProbeResult(
            _inventory(machine.cpus, machine.memory_gb, disk_gb, internal, machine.gpus)
        )
        node = Node(
            num,
            offer.backend,
            public if is_public else internal,
            22,
            internal,
            cpus=machine.cpus,
            memory_gb=machine.memory_gb,
            gpu_name=machine.gpus.name if machine.gpus else None,
            gpu_count=gpu_count,
            blocks=count_blocks(spec.blocks, machine.cpus, gpu_count) or 1,
            instance_id=f"i-0{digest(fleet_id, str(num))}"
            if offer.backend == "aws"
            else f"{desired.name}-{num}",
            offer=offer,
            reservation=reservation.id if reservation else None,
            is_public=is_public,
        )
        nodes.append(with_probe(node, probes[num]))
    firewall = f"sg-0{fleet_id}" if offer.backend == "aws" else desired.name
    record = FleetRecord[Spec](desired, fleet_id, fleet_id, tuple(nodes), scopes=search.scopes, keys=_KEYS)
    return FleetObservation(
        replace(record, reservation=reservation, firewalls=((offer.backend, firewall),)), probes
    )


def zone_in(volume_id: str) -> str | None:
    found = re.search(r"/zones/([^/]+)/", volume_id)
    return found[1] if found else None


def _require(fleet: str, problems: list[str]) -> None:
    if problems:
        raise FleetError(bulleted(f"Cannot create {fleet}:", problems))


def _inventory(cpus: int, memory_gb: float, disk_gb: float, ip: str, cards: Accelerators | None) -> Inventory:
    gpus: tuple[Gpu, ...] = ()
    if cards:
        card = Gpu(0, "amd" if cards.vendor == "amd" else "nvidia", cards.name, None, used_mib=0)
        card = replace(card, memory_mib=int((cards.memory_gb or 0) * 1024))
        gpus = tuple(replace(card, index=index) for index in range(cards.count))
    address = Address("eth0", ip, 64 if ":" in ip else 24)
    return Inventory(cpus, memory_gb, disk_gb, (address,), gpus=gpus, gpu_tool="ok" if gpus else "absent")


def _host_addresses(spec: SshSpec, fleet_id: str) -> dict[SshHost, str]:
    """Keeps to the addresses and the network that the spec names. All hosts are in one subnet."""
    given = {host.internal_ip for host in spec.hosts}
    if network := spec.ssh_config.network:
        pool: Iterator[str] = map(str, ip_network(network).hosts())
    else:
        pool = _addresses(_OF_HOSTS, fleet_id, skip=254 * (len(spec.hosts) > 254))
    free = (ip for ip in pool if ip not in given)
    return {host: host.internal_ip or next(free, f"{_OF_HOSTS}.1") for host in spec.hosts}


def _addresses(prefix: str, fleet_id: str, skip: int = 0) -> Iterator[str]:
    """Each fleet starts at a place of its own. When the range is used up, it goes on in IPv6."""
    start = int(fleet_id[:4], 16)
    for step in count(skip):
        spare = f"{_IPV6}:{prefix.partition('.')[0]}:{fleet_id[:4]}::{step:x}"
        yield f"{prefix}.{(start + step) % 254 + 1}" if step < 254 else str(ip_address(spare))
