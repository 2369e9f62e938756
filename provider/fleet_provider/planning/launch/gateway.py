"""Decides whether one node must be the jump host of the rest, when public addresses are scarce."""

from collections.abc import Sequence

from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.nodes import Node

GATEWAY_WARNING = (
    "The Elastic IP quota has no room for every node, so only the first gets a public address, and is the "
    "jump host of the rest. Without a NAT gateway, those cannot reach the internet."
)
RAN_OUT_WARNING = (
    "The Elastic IP quota ran out during the launch, so some nodes have no public address, and another is "
    "their jump host. Without a NAT gateway, they cannot reach the internet."
)
PRIVATE_NOTE = (
    "the nodes get no public address and there is no `login.proxy_jump`: `up` needs a route to them, or "
    'readiness="cloud"'
)


def needs_gateway(room: int | None, count: int, peers: Sequence[Node]) -> bool:
    """Returns whether some nodes must go without a public address. Raises if no node can have one.

    `room` is the number of free addresses, or None if there is no limit.
    """
    if room is None or room >= count:
        return False
    if room or any(node.is_public and node.is_running for node in peers):
        return True
    raise CloudError(
        "quota",
        "AddressLimitExceeded",
        "These nodes have several network cards, so they need an Elastic IP, and the region's quota is used "
        "up. Release an address, raise the quota, or set aws.public_ips=False with a `login.proxy_jump`.",
    )
