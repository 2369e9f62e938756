"""Derives NCCL and Gloo variables from a node's hardware. Where we cannot tell, we set nothing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleet_provider.model.probe_result import Inventory, RdmaDevice

_MNNVL = "NCCL_MNNVL_ENABLE"
# The superchips whose NVLink can span nodes.
_MNNVL_MODELS = re.compile(r"\b(GH|GB|VR)[0-9]00\b")


def derive(inventory: Inventory, internal_ip: str | None) -> dict[str, str]:
    active = [device for device in inventory.rdma if device.active]
    return _sockets(inventory, internal_ip) | _fabric(active) | _nvlink(inventory)


def binding(per_node: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Returns the variables that every rank must have if one has them."""
    return {_MNNVL: "0"} if any(_MNNVL in settings for settings in per_node) else {}


def shared(per_node: Sequence[Mapping[str, str]], overrides: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that all nodes share, with the overrides. An empty override removes one."""
    first = per_node[0] if per_node else {}
    agreed = {
        name: value for name, value in first.items() if all(other.get(name) == value for other in per_node)
    }
    return {
        name: value for name, value in sorted({**agreed, **binding(per_node), **overrides}.items()) if value
    }


def _sockets(inventory: Inventory, internal_ip: str | None) -> dict[str, str]:
    name = next((address.interface for address in inventory.addresses if address.ip == internal_ip), None)
    # No other node is reached through the loopback interface, even where that has the address.
    if name is None or name == "lo":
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
    # NCCL finds each card's GID by itself, among the addresses of one IP version. That is 4 by default.
    on_ipv4, on_ipv6 = ([device for device in chosen if version in device.ip_versions] for version in (4, 6))
    if len(on_ipv6) > len(on_ipv4):
        return _rails(on_ipv6) | {"NCCL_IB_ADDR_FAMILY": "AF_INET6"}
    return _rails(on_ipv4 or chosen)


def _rails(devices: Sequence[RdmaDevice]) -> dict[str, str]:
    return {"NCCL_IB_HCA": "=" + ",".join(device.name for device in devices)}


def _grade(device: RdmaDevice) -> tuple[bool, int, bool]:
    """Ranks a card. An Ethernet card without an address comes last, however fast it is."""
    is_infiniband = device.link_layer == "InfiniBand"
    return is_infiniband or bool(device.ip_versions), device.gbps or 0, is_infiniband


def _nvlink(inventory: Inventory) -> dict[str, str]:
    """NCCL ends with an error where it finds NVLink between nodes and IMEX does not work."""
    spans_nodes = any(_MNNVL_MODELS.search(gpu.name) for gpu in inventory.gpus)
    return {_MNNVL: "0"} if spans_nodes and not inventory.may_use_mnnvl else {}
