"""Checks a RunInstances request, and turns it into the instance that each launched one is a copy of."""

import base64
import gzip
import zlib
from contextlib import suppress

from fleet_sandbox.aws.actions import Context, Document
from fleet_sandbox.aws.catalogue import InstanceType
from fleet_sandbox.aws.ec2 import attachments
from fleet_sandbox.aws.ec2.offerings import spot_price
from fleet_sandbox.aws.ec2.placement_groups import group_named
from fleet_sandbox.aws.ec2.reservations import targeted
from fleet_sandbox.aws.errors import AwsError, conflict, invalid, missing, unmodelled
from fleet_sandbox.aws.lists import find
from fleet_sandbox.aws.resources import Instance, PlacementGroup, Subnet
from fleet_sandbox.aws.state import Scope

_METADATA = {
    "HttpTokens": "optional",
    "HttpEndpoint": "enabled",
    "HttpPutResponseHopLimit": 1,
    "InstanceMetadataTags": "disabled",
}


def blueprint(context: Context, request: Document) -> Instance:
    scope = context.scope
    if "ImageId" not in request:
        raise missing("ImageId")
    image = find(scope.images, "ami", request["ImageId"])
    machine = context.state.types.get(request.get("InstanceType", "m1.small"))
    if machine is None:
        raise invalid(f"Invalid value '{request.get('InstanceType')}' for InstanceType.")
    if machine.architecture != image.architecture:
        raise invalid(
            f"The architecture '{machine.architecture}' of the specified instance type does not match "
            f"the architecture '{image.architecture}' of the specified AMI."
        )
    wanted = attachments.interface_requests(request)
    group = _group(context, request.get("Placement", {}), machine)
    subnet = _subnet(context, request, machine, group)
    if group and _group_zone(context, group) not in (None, subnet.zone_id):
        raise invalid(f"The placement group '{group.name}' is in another Availability Zone.")
    tenancy = request.get("Placement", {}).get("Tenancy", "default")
    if tenancy == "host":
        raise unmodelled("Dedicated Hosts")
    instance = Instance(
        id="",
        account=scope.account.id,
        region=context.region,
        zone=scope.zones[subnet.zone_id],
        zone_id=subnet.zone_id,
        vpc=subnet.vpc,
        machine=machine,
        image=image,
        image_id=request["ImageId"],
        interfaces=attachments.interfaces(scope, wanted, machine, subnet),
        wants_public_ip=attachments.wants_public_ip(wanted, subnet),
        disks=attachments.disks(request, image),
        metadata_options=_metadata(request),
        user_data=_user_data(request.get("UserData", "")),
        tenancy=tenancy,
        lifecycle=_market(
            request.get("InstanceMarketOptions", {}), spot_price(machine, scope, subnet.zone_id)
        ),
        placement_group=group.name if group else None,
        placement_group_id=group.id if group else None,
        reservation_request=request.get("CapacityReservationSpecification", {}),
        instance_profile=_profile(context, request.get("IamInstanceProfile", {})),
        shutdown_behavior=request.get("InstanceInitiatedShutdownBehavior", "stop"),
        ebs_optimized=request.get("EbsOptimized", False),
        protected=request.get("DisableApiTermination", False),
        client_token=request.get("ClientToken", ""),
        console_polls_left=context.state.world.console_polls,
    )
    _check_sold(scope, instance)
    return instance


def _check_sold(scope: Scope, instance: Instance) -> None:
    if instance.lifecycle == "spot" and not scope.account.spot_role:
        raise AwsError(
            "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
            "The provided credentials do not have permission to create the service-linked role for EC2 "
            "Spot Instances.",
        )
    if not instance.machine.on_demand and "CapacityReservationTarget" not in instance.reservation_request:
        raise AwsError("Unsupported", "The requested configuration is currently not supported.")
    local = scope.region.local_zone(instance.zone_id)
    if local and not local.gp3 and any(disk.type == "gp3" for disk in instance.disks):
        raise AwsError(
            "VolumeTypeNotAvailableInZone", f"The volume type gp3 is not available in {local.name}."
        )


def fixed_zone(scope: Scope, request: Document) -> str | None:
    """The id of the zone that the request names, itself or through a subnet."""
    placement = request.get("Placement", {})
    if "AvailabilityZone" in placement and "AvailabilityZoneId" in placement:
        raise conflict("Specify either AvailabilityZone or AvailabilityZoneId, but not both")
    named = placement.get("AvailabilityZone", placement.get("AvailabilityZoneId"))
    by_name = "AvailabilityZone" in placement
    zone = next((key for key, name in scope.zones.items() if named == (name if by_name else key)), None)
    if named is not None and zone is None:
        raise invalid(f"Invalid availability zone: [{named}]")
    if subnet_id := attachments.interface_requests(request)[0].get("SubnetId"):
        subnet = find(scope.subnets, "subnet", subnet_id)
        if zone not in (None, subnet.zone_id):
            raise invalid(f"The subnet '{subnet_id}' is not in the availability zone {named}")
        return subnet.zone_id
    return zone


def _subnet(
    context: Context, request: Document, machine: InstanceType, group: PlacementGroup | None
) -> Subnet:
    scope = context.scope
    offered = context.state.offered(machine, scope)
    reserved = [b.zone_id for b in targeted(context, request.get("CapacityReservationSpecification", {}))]
    choices = (
        fixed_zone(scope, request),
        *reserved,
        group and _group_zone(context, group),
        *offered,
        *scope.zones,
    )
    zone = next(choice for choice in choices if isinstance(choice, str))
    if zone not in offered:
        raise AwsError(
            "Unsupported",
            f"Your requested instance type ({machine.name}) is not supported in your requested "
            f"Availability Zone ({scope.zones[zone]}).",
        )
    if subnet_id := attachments.interface_requests(request)[0].get("SubnetId"):
        return scope.subnets[subnet_id]
    for subnet in scope.subnets.values():
        if subnet.default and subnet.zone_id == zone:
            return subnet
    raise AwsError("VPCIdNotSpecified", "No default VPC for this user.")


def _group(context: Context, placement: Document, machine: InstanceType) -> PlacementGroup | None:
    if placement.get("GroupName") and "GroupId" in placement:
        raise conflict("Specify either GroupName or GroupId, but not both")
    if "GroupId" in placement:
        group = find(context.state.placement_groups_for(context.scope), "pg", placement["GroupId"])
    elif placement.get("GroupName"):
        group = group_named(context.scope.placement_groups.values(), placement["GroupName"])
    else:
        return None
    if not machine.cluster:
        raise conflict(f"Cluster placement groups are not supported by the '{machine.name}' instance type.")
    return group


def _group_zone(context: Context, group: PlacementGroup) -> str | None:
    state = context.state
    occupied = any(instance.placement_group_id == group.id for instance in state.instances())
    return (
        group.zone_id
        if occupied or not group.client_made or state.world.switches.emptied_group_keeps_zone
        else None
    )


def _market(options: Document, price: float | None) -> str | None:
    market, spot = options.get("MarketType", "on-demand"), options.get("SpotOptions", {})
    if spot and market != "spot":
        raise conflict("SpotOptions need the market type spot")
    persistent = spot.get("SpotInstanceType") == "persistent"
    if persistent == (spot.get("InstanceInterruptionBehavior", "terminate") == "terminate"):
        raise conflict("A one-time request must terminate when interrupted, and a persistent one must not")
    if persistent:
        raise unmodelled("persistent spot requests")
    try:
        too_low = float(spot.get("MaxPrice", "inf")) < (price or 0)
    except ValueError:
        raise invalid(f"Invalid value '{spot['MaxPrice']}' for MaxPrice") from None
    if too_low:
        raise AwsError(
            "SpotMaxPriceTooLow",
            f"Your Spot request price is lower than the minimum required price of {price}.",
        )
    return None if market == "on-demand" else str(market)


def _metadata(request: Document) -> Document:
    options = {**_METADATA, **request.get("MetadataOptions", {})}
    if not 1 <= options["HttpPutResponseHopLimit"] <= 64:
        raise invalid("HttpPutResponseHopLimit must be between 1 and 64")
    return options


def _user_data(encoded: str) -> str:
    try:
        raw = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise invalid("Invalid BASE64 encoding of user data.") from None
    if len(raw) > 16384:
        raise invalid("User data is limited to 16384 bytes")
    with suppress(OSError, EOFError, zlib.error):
        raw = gzip.decompress(raw)  # cloud-init unpacks it; EC2 does not look inside
    return raw.decode(errors="replace")


def _profile(context: Context, wanted: Document) -> str | None:
    if not wanted:
        return None
    if len(wanted) > 1:
        raise conflict("Specify either iamInstanceProfile.name or iamInstanceProfile.arn, but not both")
    prefix = f"arn:aws:iam::{context.caller.account}:instance-profile/"
    arn: str = wanted.get("Arn") or prefix + wanted.get("Name", "")
    profile = context.state.profiles.get((context.caller.account, arn.removeprefix(prefix)))
    if profile is None or profile.unknown_for > 0:
        if profile:
            profile.unknown_for -= 1
        raise invalid(
            f"Value ({wanted.get('Name', arn)}) for parameter iamInstanceProfile is invalid. Invalid "
            "IAM Instance Profile"
        )
    if profile.roleless_for > 0:
        profile.roleless_for -= 1
        raise invalid(f"Instance Profile {arn} has no associated IAM Roles")
    return arn
