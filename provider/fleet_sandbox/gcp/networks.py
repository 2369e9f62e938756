"""Networks, subnets, and the rules for a VM's interfaces."""

from collections.abc import Iterator
from itertools import islice

from fleet_sandbox.gcp.errors import Json, invalid, not_found, not_modelled
from fleet_sandbox.gcp.names import identity, link, resolve
from fleet_sandbox.gcp.state import Context, Nic, State
from fleet_sandbox.gcp.world import GcpWorld, MachineType, Network, Subnet

_FIELD = "resource.instanceProperties.networkInterfaces"


def networks_of(world: GcpWorld) -> dict[str, Network]:
    return {
        f"projects/{project}/global/networks/{network.name}": network
        for network in world.networks
        for project in network.projects or world.projects
    }


def _subnet_path(network_path: str, subnet: Subnet) -> str:
    return f"{network_path.partition('/global/')[0]}/regions/{subnet.region}/subnetworks/{subnet.name}"


def _subnets_of(world: GcpWorld) -> dict[str, tuple[str, Subnet]]:
    return {
        _subnet_path(path, subnet): (path, subnet)
        for path, network in networks_of(world).items()
        for subnet in network.subnets
    }


def describe_networks(context: Context) -> Iterator[Json]:
    for path, network in networks_of(context.world).items():
        profile = f"projects/{context.project}/global/networkProfiles/{network.roce_zone}-vpc-roce"
        profile += "-metal" if network.roce_metal else ""
        yield {
            **identity("network", path),
            "autoCreateSubnetworks": network.auto,
            "mtu": network.mtu,
            "subnetworks": [link(_subnet_path(path, subnet)) for subnet in network.subnets],
            "networkProfile": link(profile) if network.roce_zone else None,
        }


def describe_subnets(context: Context) -> Iterator[Json]:
    networks = networks_of(context.world)
    for path, (network, subnet) in _subnets_of(context.world).items():
        ipv4 = {
            "ipCidrRange": str(subnet.cidr),
            "gatewayAddress": str(subnet.cidr[1]),
            "stackType": "IPV4_ONLY",
        }
        yield {
            **identity("subnetwork", path),
            "network": link(network),
            "region": link(path.partition("/subnetworks/")[0]),
            "purpose": "PRIVATE",
            **({"stackType": "IPV6_ONLY"} if networks[network].roce_metal else ipv4),
        }


def free_addresses(state: State, subnet_path: str, wanted: int) -> list[str]:
    """Google keeps two addresses at each end. Projects share loopback, so they share the pool too."""
    cidr = _subnets_of(state.world)[subnet_path][1].cidr
    taken = {nic.ip for vm in state.instances.values() for nic in vm.nics}
    usable = (str(cidr[offset]) for offset in range(2, cidr.num_addresses - 2))
    return list(islice((address for address in usable if address not in taken), wanted))


def read_nics(context: Context, requested: list[Json], machine: MachineType) -> list[Nic]:
    if not requested:
        raise invalid(_FIELD, "", "At least one network interface is required.")
    nics = [_read_nic(context, nic, f"{_FIELD}[{index}]", machine) for index, nic in enumerate(requested)]
    ordinary = [nic for nic in nics if nic.type != "MRDMA"]
    rdma = [nic for nic in nics if nic.type == "MRDMA"]
    limit = min(10, max(2, machine.cpus))
    if len(nics) > limit:
        raise invalid(_FIELD, len(nics), f"{machine.name} supports at most {limit} network interfaces.")
    if len({nic.network for nic in ordinary}) < len(ordinary):
        raise invalid(_FIELD, "", "Networks must be distinct for NICs attached to a VM.")
    apart = ordinary if machine.is_metal else nics
    if len({nic.subnetwork for nic in apart}) < len(apart):
        raise invalid(_FIELD, "", "Subnetworks must be distinct for NICs attached to a VM.")
    if rdma and (len(rdma) != machine.rdma_nics or len({nic.network for nic in rdma}) > 1):
        raise invalid(
            _FIELD, len(rdma), f"{machine.name} takes {machine.rdma_nics} MRDMA NICs, in one network."
        )
    host_nic = "IDPF" if machine.is_metal else "GVNIC"
    if rdma and [nic.type for nic in nics[:2]] != [host_nic] * 2:
        raise invalid(_FIELD, "", f"MRDMA NICs must follow two {host_nic} NICs.")
    if any(nic.access_config is not None for nic in nics[1:]):
        raise not_modelled("an external address on any NIC but the first")
    return nics


def _read_nic(context: Context, nic: Json, field: str, machine: MachineType) -> Nic:
    network_path, subnet_path = _locate(context, nic, field)
    context.require_access(subnet_path.split("/")[1], "subnetworks.use")
    network = networks_of(context.world)[network_path]
    roce_zone = network.roce_zone
    nic_type = nic.get("nicType", "GVNIC" if machine.gvnic_only else None)
    if (nic_type == "MRDMA") != bool(roce_zone):
        raise invalid(f"{field}.nicType", nic_type, "MRDMA NICs, and no others, attach to a RoCE network.")
    if roce_zone not in (None, context.place):
        why = f"Network profile '{roce_zone}-vpc-roce' does not allow VMs in zone '{context.place}'."
        raise invalid(f"{field}.network", link(network_path), why)
    if roce_zone and network.roce_metal != machine.is_metal:
        why = "Bare metal instances, and no others, attach to a network with the profile vpc-roce-metal."
        raise invalid(f"{field}.network", link(network_path), why)
    if (nic.get("stackType") == "IPV6_ONLY") != network.roce_metal:
        raise invalid(f"{field}.stackType", nic.get("stackType", ""), "The subnetwork does not support it.")
    if not roce_zone and (nic_type == "IDPF") != machine.is_metal:
        raise invalid(f"{field}.nicType", nic_type, "Bare metal instances, and no others, use IDPF.")
    if machine.gvnic_only and nic_type == "VIRTIO_NET":
        raise invalid(f"{field}.nicType", nic_type, f"{machine.name} requires GVNIC.")
    access = nic.get("accessConfigs", [])
    if len(access) > 1:
        raise invalid(f"{field}.accessConfigs", len(access), "At most one access config is supported.")
    return Nic(network_path, subnet_path, nic_type, access[0] if access else None, network.roce_metal)


def _locate(context: Context, nic: Json, field: str) -> tuple[str, str]:
    region = context.world.zones[context.place]
    network_path = resolve(nic.get("network", "global/networks/default"), context.project)
    if "subnetwork" not in nic:
        if not (network := networks_of(context.world).get(network_path)):
            raise not_found(network_path)
        local = [subnet for subnet in network.subnets if subnet.region == region]
        if not (network.auto and local):
            raise invalid(field, network_path, "Subnetwork should be specified for custom subnetmode network")
        return network_path, _subnet_path(network_path, local[0])
    subnet_path = resolve(nic["subnetwork"], context.project)
    if not (found := _subnets_of(context.world).get(subnet_path)):
        raise invalid(
            f"{field}.subnetwork", nic["subnetwork"], "The referenced subnetwork resource cannot be found."
        )
    parent, subnet = found
    if subnet.region != region:
        why = f"Scope of the specified subnetwork doesn't match the scope of the instance: '{region}'."
        raise invalid(f"{field}.subnetwork", nic["subnetwork"], why)
    if "network" in nic and parent != network_path:
        raise invalid(
            f"{field}.subnetwork", nic["subnetwork"], "The subnetwork does not belong to the network."
        )
    return parent, subnet_path
