"""Elastic IP addresses."""

from fleet_sandbox.aws import machines
from fleet_sandbox.aws.actions import FILTERS, TAG_SPECIFICATIONS, Context, Document, action
from fleet_sandbox.aws.ec2.instances import find_interface
from fleet_sandbox.aws.ec2.tags import requested_tags, tag_list
from fleet_sandbox.aws.errors import AwsError, conflict, invalid, missing
from fleet_sandbox.aws.lists import TAGS, filtered, find, select
from fleet_sandbox.aws.resources import Address, Instance, Interface, new_id
from fleet_sandbox.aws.state import Scope

QUOTA = "L-0263D0A3"
_FILTERS = {
    "allocation-id": "AllocationId",
    "association-id": "AssociationId",
    "domain": "Domain",
    "instance-id": "InstanceId",
    "network-interface-id": "NetworkInterfaceId",
    "public-ip": "PublicIp",
    **TAGS,
}


@action("AllocateAddress", "Domain NetworkBorderGroup", TAG_SPECIFICATIONS)
def allocate(context: Context, request: Document) -> Document:
    if request.get("Domain", "vpc") != "vpc":
        raise invalid("Domain must be vpc")
    scope, group = context.scope, request.get("NetworkBorderGroup", context.region)
    if group not in map(scope.region.border_group, scope.zones):
        raise invalid(f"Invalid value '{group}' for NetworkBorderGroup")
    tags = requested_tags(request, "elastic-ip")["elastic-ip"]
    exceeded = AwsError("AddressLimitExceeded", "The maximum number of addresses has been reached.")
    context.fail_on("no-quota", exceeded)
    if len(context.scope.addresses) >= context.state.quota(QUOTA, context.region):
        raise exceeded
    address = Address(
        id=new_id("eipalloc"), public_ip=context.state.guests.new_public_ip(), border_group=group, tags=tags
    )
    context.scope.addresses[address.id] = address
    return {"AllocationId": address.id, "PublicIp": address.public_ip, "Domain": "vpc"}


@action("DescribeAddresses", "AllocationIds", FILTERS)
def describe(context: Context, request: Document) -> Document:
    private_ips = {n.id: n.private_ip for instance in context.scope.live() for n in instance.interfaces}
    views = [
        {
            "AllocationId": address.id,
            "PublicIp": address.public_ip,
            "Domain": "vpc",
            "NetworkBorderGroup": address.border_group,
            "AssociationId": address.association,
            "InstanceId": address.instance,
            "NetworkInterfaceId": address.interface,
            "PrivateIpAddress": private_ips.get(address.interface or ""),
            "Tags": tag_list(address),
        }
        for address in select(
            context.visible(context.scope.addresses), "eipalloc", request.get("AllocationIds")
        )
    ]
    return {"Addresses": filtered(views, request, _FILTERS)}


def _address(scope: Scope, request: Document) -> Address:
    if "AllocationId" not in request:
        raise missing("AllocationId")
    return find(scope.addresses, "eipalloc", request["AllocationId"])


def _destination(scope: Scope, request: Document) -> tuple[Instance, Interface]:
    if ("InstanceId" in request) == ("NetworkInterfaceId" in request):
        raise conflict("Specify either an instance ID or a network interface ID")
    if "NetworkInterfaceId" in request:
        return find_interface(scope, request["NetworkInterfaceId"])
    instance = find(scope.instances, "i", request["InstanceId"])
    if len(instance.interfaces) > 1:
        raise AwsError(
            "InvalidInstanceID", f"There are multiple interfaces attached to instance '{instance.id}'."
        )
    return instance, instance.interfaces[0]


@action("AssociateAddress", "AllocationId InstanceId NetworkInterfaceId AllowReassociation")
def associate(context: Context, request: Document) -> Document:
    scope = context.scope
    address = _address(scope, request)
    instance, interface = _destination(scope, request)
    if instance.state not in ("running", "stopped"):
        raise AwsError(
            "IncorrectInstanceState",
            f"The {instance.state} instance '{instance.id}' is not in a valid state.",
        )
    if interface.private_ip is None:
        raise invalid(f"The interface {interface.id} is efa-only and has no IP address")
    if not any(subnet.vpc == instance.vpc and subnet.route != "none" for subnet in scope.subnets.values()):
        raise AwsError(
            "Gateway.NotAttached", f"Network {instance.vpc} is not attached to any internet gateway"
        )
    if address.border_group != scope.region.border_group(instance.zone_id):
        raise AwsError("OperationNotPermitted", "Cannot associate addresses across network border groups")
    if address.interface == interface.id:
        return {"AssociationId": address.association}
    if address.association and not request.get("AllowReassociation", True):
        raise AwsError("Resource.AlreadyAssociated", f"resource {address.id} is already associated")
    for other in scope.addresses.values():
        if other is address or other.interface == interface.id:
            machines.detach_address(context.state, scope, other)
    address.association, address.instance, address.interface = new_id("eipassoc"), instance.id, interface.id
    interface.elastic_ip = address.public_ip
    machines.rewire(context.state, instance)
    return {"AssociationId": address.association}


@action("DisassociateAddress", "AssociationId")
def disassociate(context: Context, request: Document) -> Document:
    if "AssociationId" not in request:
        raise missing("AssociationId")
    for address in context.scope.addresses.values():
        if address.association == request["AssociationId"]:
            machines.detach_address(context.state, context.scope, address)
            return {}
    raise AwsError(
        "InvalidAssociationID.NotFound", f"The association ID '{request['AssociationId']}' does not exist"
    )


@action("ReleaseAddress", "AllocationId NetworkBorderGroup")
def release(context: Context, request: Document) -> Document:
    address = _address(context.scope, request)
    if request.get("NetworkBorderGroup", context.region) != address.border_group:
        raise AwsError("InvalidAddress.NotFound", f"Address {address.public_ip} not found.")
    if address.association:
        raise AwsError("InvalidIPAddress.InUse", f"Address {address.public_ip} is in use.")
    del context.scope.addresses[address.id]
    return {}
