"""Derives NCCL and Gloo variables from a node's hardware. Where we cannot tell, we set nothing."""

from collections.abc import Mapping, Sequence

from fleet_provider.model.probe_result import Inventory, RdmaDevice


def derive(inventory: Inventory, internal_ip: str | None) -> dict[str, str]:
    return _sockets(inventory, internal_ip) | _fabric([device for device in inventory.rdma if device.active])


def shared(per_node: Sequence[Mapping[str, str]], overrides: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that all nodes share, with the overrides. An empty override removes one."""
    first = per_node[0] if per_node else {}
    agreed = {
        name: value for name, value in first.items() if all(other.get(name) == value for other in per_node)
    }
    return {name: value for name, value in sorted({**agreed, **overrides}.items()) if value}


def _sockets(inventory: Inventory, internal_ip: str | None) -> dict[str, str]:
    name = next((address.interface for address in inventory.addresses if address.ip == internal_ip), None)
    if name is None:
        return {}
    # NCCL takes a name as a prefix unless "=" comes first, so eth1 would bring in eth10.
    is_prefix = any(
        address.interface != name and address.interface.startswith(name) for address in inventory.addresses
    )
    return {"NCCL_SOCKET_IFNAME": f"={name}" if is_prefix else name, "GLOO_SOCKET_IFNAME": name}


def _fabric(active: Sequence[RdmaDevice]) -> dict[str, str]:
    if any(device.driver == "efa" for device in active):
        # NCCL reaches EFA through libfabric, whose plugin tunes the rest for the instance type.
        return {"FI_PROVIDER": "efa"}
    usable = [device for device in active if device.link_layer in ("InfiniBand", "Ethernet")]
    if not usable:
        return {}
    # Slower cards serve storage or management, and a collective runs at the pace of its slowest link.
    best = max(map(_grade, usable))
    chosen = [device for device in usable if _grade(device) == best]
    settings = {"NCCL_IB_HCA": "=" + ",".join(device.name for device in chosen)}
    indexes = {device.gid_index for device in chosen}
    if len(indexes) == 1 and None not in indexes:
        settings["NCCL_IB_GID_INDEX"] = str(chosen[0].gid_index)
    return settings


def _grade(device: RdmaDevice) -> tuple[bool, int, bool]:
    """Ranks a card. An Ethernet card without an address comes last, however fast it is."""
    is_infiniband = device.link_layer == "InfiniBand"
    return is_infiniband or device.gid_index is not None, device.gbps or 0, is_infiniband
