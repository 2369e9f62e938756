"""RunInstances."""

from collections import Counter
from dataclasses import replace

from fleet_sandbox.aws import machines
from fleet_sandbox.aws.actions import TAG_SPECIFICATIONS, Context, Document, action, under
from fleet_sandbox.aws.ec2.blueprint import blueprint, fixed_zone
from fleet_sandbox.aws.ec2.capacity import allot
from fleet_sandbox.aws.ec2.instances import instance_view
from fleet_sandbox.aws.ec2.tags import requested_tags
from fleet_sandbox.aws.errors import AwsError, dry_run, invalid
from fleet_sandbox.aws.resources import Instance, new_id
from fleet_sandbox.aws.state import Scope


@action(
    "RunInstances",
    "ImageId InstanceType MinCount MaxCount ClientToken UserData SubnetId SecurityGroupIds EbsOptimized",
    "InstanceInitiatedShutdownBehavior DisableApiTermination IamInstanceProfile.Name IamInstanceProfile.Arn",
    under("Placement", "AvailabilityZone AvailabilityZoneId GroupName GroupId Tenancy"),
    under("NetworkInterfaces", "NetworkCardIndex DeviceIndex InterfaceType SubnetId Groups Description"),
    under("NetworkInterfaces", "AssociatePublicIpAddress DeleteOnTermination"),
    "BlockDeviceMappings.DeviceName",
    under("BlockDeviceMappings.Ebs", "VolumeSize VolumeType Encrypted DeleteOnTermination Iops Throughput"),
    under("MetadataOptions", "HttpTokens HttpEndpoint HttpPutResponseHopLimit InstanceMetadataTags"),
    "InstanceMarketOptions.MarketType CapacityReservationSpecification.CapacityReservationPreference",
    under("InstanceMarketOptions.SpotOptions", "SpotInstanceType InstanceInterruptionBehavior MaxPrice"),
    under(
        "CapacityReservationSpecification.CapacityReservationTarget",
        "CapacityReservationId CapacityReservationResourceGroupArn",
    ),
    TAG_SPECIFICATIONS,
)
def run_instances(context: Context, request: Document) -> Document:
    scope, token = context.scope, request.get("ClientToken", "")
    if len(token) > 64 or not token.isascii():
        raise invalid("A client token takes at most 64 ASCII characters")
    key = (token, fixed_zone(scope, request))
    launched = _replay(context, request, *scope.tokens[key]) if key in scope.tokens else []
    if not launched:
        if token and context.state.world.switches.failed_launch_uses_token and not request.get("DryRun"):
            scope.tokens[key] = (request, [])
        launched = _launch(context, request)
        if token:
            scope.tokens[key] = (request, launched)
    return {
        "ReservationId": launched[0].launch_id,
        "OwnerId": scope.account.id,
        "Instances": [instance_view(scope, instance) for instance in launched],
    }


def _replay(context: Context, request: Document, first: Document, launched: list[Instance]) -> list[Instance]:
    if request != first:
        raise AwsError(
            "IdempotentParameterMismatch",
            "Arguments on this idempotent request are inconsistent with arguments used in previous "
            "request(s).",
        )
    gone = any(instance.state == "terminated" for instance in launched)
    if gone and context.state.world.switches.terminated_replay == "error":
        raise AwsError(
            "IdempotentInstanceTerminated",
            "The request has the client token of an instance that was terminated.",
        )
    return launched


def _launch(context: Context, request: Document) -> list[Instance]:
    scope, least, most = context.scope, request["MinCount"], request["MaxCount"]
    if not 1 <= least <= most:
        raise invalid("MinCount must be at least 1, and no more than MaxCount")
    model = blueprint(context, request)
    spot_request = ["spot-instances-request"] if model.lifecycle == "spot" else []
    tags = requested_tags(request, "instance", "volume", "network-interface", *spot_request)
    if request.get("DryRun"):
        raise dry_run()
    most = min(most, _addressable(scope, model, least))
    places = allot(context, model, least, most)
    if model.placement_group_id:
        context.state.placement_groups_for(scope)[model.placement_group_id].zone_id = model.zone_id
    launched = _copies(scope, model, places, tags)
    if model.lifecycle == "spot" and not context.state.world.switches.spot_launch_indexes:
        launched = [replace(instance, launch_index=0) for instance in launched]
    if context.fault and context.suffers("kill-pending"):
        reason = (
            context.fault.code or "Server.InternalError",
            context.fault.message or "Internal error on launch",
        )
        launched[-1].doom = reason
    for instance in launched:
        scope.instances[instance.id] = instance
        machines.power_on(context.state, instance)
    return launched


def _addressable(scope: Scope, model: Instance, least: int) -> int:
    """How many such instances the subnets have addresses for."""
    needs = Counter(interface.subnet for interface in model.interfaces if interface.type != "efa-only")
    count, subnet = min((scope.free_address_count(scope.subnets[s]) // each, s) for s, each in needs.items())
    if count < least:
        raise AwsError(
            "InsufficientFreeAddressesInSubnet",
            f"There are not enough free addresses in subnet '{subnet}' to satisfy the requested "
            "number of instances.",
        )
    return count


def _copies(
    scope: Scope, model: Instance, places: list[str | None], tags: dict[str, dict[str, str]]
) -> list[Instance]:
    free = {
        subnet: scope.free_addresses(scope.subnets[subnet]) for subnet in {n.subnet for n in model.interfaces}
    }
    launch_id = new_id("r")
    return [
        replace(
            model,
            id=new_id("i"),
            tags=dict(tags["instance"]),
            launch_id=launch_id,
            launch_index=index,
            reservation=place,
            disks=[replace(disk, id=new_id("vol"), tags=dict(tags["volume"])) for disk in model.disks],
            interfaces=[
                replace(
                    interface,
                    id=new_id("eni"),
                    tags=dict(tags["network-interface"]),
                    private_ip=None if interface.type == "efa-only" else next(free[interface.subnet]),
                )
                for interface in model.interfaces
            ],
        )
        for index, place in enumerate(places)
    ]
