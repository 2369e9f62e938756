"""Builds the parameters of RunInstances. Equal inputs give equal requests, as a replayed token needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fleet_provider.clouds.aws import tags
from fleet_provider.clouds.aws.api import Record
from fleet_provider.clouds.aws.firewall import groups_for
from fleet_provider.clouds.aws.images import Image
from fleet_provider.clouds.aws.interfaces import Interface
from fleet_provider.clouds.protocol import LaunchRequest
from fleet_provider.planning.launch.user_data import as_sent

_RESERVED_MARKETS = {
    "capacity-block": "capacity-block",
    "interruptible": "interruptible-capacity-reservation",
}


@dataclass(frozen=True)
class LaunchContext:
    """What was looked up for a launch."""

    image: Image
    subnet_id: str
    security_group_id: str
    interfaces: Sequence[Interface]
    shared_group_id: str | None = None
    """The id of the placement group, where it is another account's."""
    volume_type: Literal["gp3", "gp2"] = "gp3"


def parameters(launch: LaunchRequest, found: LaunchContext) -> Record:
    spot = launch.offer.market == "spot"
    tagged = ["instance", "volume", "network-interface", *(["spot-instances-request"] if spot else [])]
    request: Record = {
        # AWS may refuse a token that it has seen with other parameters, even if nothing was launched.
        "ClientToken": launch.token if found.volume_type == "gp3" else f"{launch.token}-{found.volume_type}",
        "ImageId": found.image.id,
        "InstanceType": launch.offer.machine.name,
        "MinCount": launch.at_least,
        "MaxCount": len(launch.nums),
        "UserData": as_sent(launch.user_data, "aws"),
        "BlockDeviceMappings": _disks(found.image, launch.prerequisites.disk_gb, found.volume_type),
        "NetworkInterfaces": _interfaces(launch, found),
        # Two hops, so that containers on a bridge can use the instance profile.
        "MetadataOptions": {
            "HttpTokens": "required",
            "HttpEndpoint": "enabled",
            "HttpPutResponseHopLimit": 2,
        },
        "TagSpecifications": tags.specifications(
            tagged,
            launch.ownership,
            launch.spec.tags,
            tags.of_nums(launch.nums) | {tags.LAUNCH: launch.token},
        ),
        **_capacity(launch),
    }
    if placement := _placement(launch, found):
        request["Placement"] = placement
    if profile := launch.spec.aws.instance_profile:
        request["IamInstanceProfile"] = {"Arn" if profile.startswith("arn:") else "Name": profile}
    return request


def _capacity(launch: LaunchRequest) -> Record:
    if reservation := launch.reservation:
        # By id, even for a member of a resource group: a launch that targets an id never falls back.
        target = {"CapacityReservationTarget": {"CapacityReservationId": reservation.id}}
        market = _RESERVED_MARKETS.get(reservation.kind)
        options = {"InstanceMarketOptions": {"MarketType": market}} if market else {}
        return {"CapacityReservationSpecification": target, **options}
    if launch.offer.market == "spot":
        one_time = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        return {"InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": one_time}}
    return {}


def _placement(launch: LaunchRequest, found: LaunchContext) -> Record:
    """Returns the `Placement` parameter. It has no zone, as the subnet fixes that."""
    placement = {}
    if found.shared_group_id:
        placement["GroupId"] = found.shared_group_id
    elif launch.placement_group:
        placement["GroupName"] = launch.placement_group
    if launch.reservation and launch.reservation.dedicated:
        placement["Tenancy"] = "dedicated"
    return placement


def _disks(image: Image, root_gb: int, volume_type: str) -> list[Record]:
    ours = {"Encrypted": True, "DeleteOnTermination": True}
    root = {
        "DeviceName": image.root_device,
        "Ebs": {**ours, "VolumeType": volume_type, "VolumeSize": root_gb},
    }
    return [root, *({"DeviceName": name, "Ebs": ours} for name in image.other_disks)]


def _interfaces(launch: LaunchRequest, found: LaunchContext) -> list[Record]:
    interfaces: list[Record] = [
        {
            "NetworkCardIndex": interface.card,
            "DeviceIndex": interface.device,
            "InterfaceType": interface.kind,
            "SubnetId": found.subnet_id,
            "Groups": groups_for(interface.kind, found.security_group_id, launch.spec),
            "DeleteOnTermination": True,
        }
        for interface in found.interfaces
    ]
    if len(interfaces) == 1:
        # Send False too, or the subnet's own setting decides.
        interfaces[0]["AssociatePublicIpAddress"] = launch.spec.aws.public_ips
    return interfaces
