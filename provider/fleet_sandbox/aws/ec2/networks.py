"""VPCs, subnets and route tables, which only a world makes."""

from fleet_sandbox.aws.actions import FILTERS, PAGES, Context, Document, action
from fleet_sandbox.aws.ec2.tags import tag_list
from fleet_sandbox.aws.lists import TAGS, filtered, page, select
from fleet_sandbox.aws.resources import Subnet, Vpc, fixed_id

_VPC_FILTERS = {
    "vpc-id": "VpcId",
    "is-default": "IsDefault",
    "isDefault": "IsDefault",
    "state": "State",
    "cidr": "CidrBlock",
    **TAGS,
}
_SUBNET_FILTERS = {
    "subnet-id": "SubnetId",
    "vpc-id": "VpcId",
    "availability-zone": "AvailabilityZone",
    "availability-zone-id": "AvailabilityZoneId",
    "default-for-az": "DefaultForAz",
    "map-public-ip-on-launch": "MapPublicIpOnLaunch",
    "state": "State",
    **TAGS,
}
_ROUTE_FILTERS = {
    "route-table-id": "RouteTableId",
    "vpc-id": "VpcId",
    "association.subnet-id": "Associations.SubnetId",
    "association.main": "Associations.Main",
}


@action("DescribeVpcs", "VpcIds", FILTERS, PAGES)
def describe_vpcs(context: Context, request: Document) -> Document:
    views = [
        {
            "VpcId": vpc.id,
            "CidrBlock": str(vpc.cidr),
            "IsDefault": vpc.default,
            "State": "available",
            "InstanceTenancy": "default",
            "OwnerId": context.caller.account,
            "Tags": tag_list(vpc),
        }
        for vpc in select(context.scope.vpcs, "vpc", request.get("VpcIds"))
    ]
    vpcs, token = page(context, request, filtered(views, request, _VPC_FILTERS), "VpcId")
    return {"Vpcs": vpcs, "NextToken": token}


@action("DescribeSubnets", "SubnetIds", FILTERS, PAGES)
def describe_subnets(context: Context, request: Document) -> Document:
    scope = context.scope
    views = [
        {
            "SubnetId": subnet.id,
            "VpcId": subnet.vpc,
            "CidrBlock": str(subnet.cidr),
            "AvailabilityZone": scope.zones[subnet.zone_id],
            "AvailabilityZoneId": subnet.zone_id,
            "AvailableIpAddressCount": scope.free_address_count(subnet),
            "DefaultForAz": subnet.default,
            "MapPublicIpOnLaunch": subnet.public_ips,
            "State": "available",
            "OwnerId": context.caller.account,
            "Tags": tag_list(subnet),
        }
        for subnet in select(scope.subnets, "subnet", request.get("SubnetIds"))
    ]
    subnets, token = page(context, request, filtered(views, request, _SUBNET_FILTERS), "SubnetId")
    return {"Subnets": subnets, "NextToken": token}


def _table(vpc: Vpc, route: str, subnets: list[Subnet]) -> Document:
    """A default VPC's subnets use its main table without being associated with it, as on AWS."""
    table = fixed_id("rtb", vpc.id, route)
    routes = [{"DestinationCidrBlock": str(vpc.cidr), "GatewayId": "local", "State": "active"}]
    if route != "none":
        key, prefix = ("GatewayId", "igw") if route == "internet" else ("NatGatewayId", "nat")
        routes.append({"DestinationCidrBlock": "0.0.0.0/0", key: fixed_id(prefix, vpc.id), "State": "active"})
    members = [s.id for s in subnets if s.route == route] if route != "none" and not vpc.default else [None]
    associations = [
        {
            "RouteTableAssociationId": fixed_id("rtbassoc", table, member or ""),
            "RouteTableId": table,
            "SubnetId": member,
            "Main": member is None,
        }
        for member in members
    ]
    return {"RouteTableId": table, "VpcId": vpc.id, "Routes": routes, "Associations": associations}


@action("DescribeRouteTables", "RouteTableIds", FILTERS, PAGES)
def describe_route_tables(context: Context, request: Document) -> Document:
    tables = {}
    for vpc in context.scope.vpcs.values():
        subnets = [subnet for subnet in context.scope.subnets.values() if subnet.vpc == vpc.id]
        for route in {"internet" if vpc.default else "none", *(subnet.route for subnet in subnets)}:
            table = _table(vpc, route, subnets)
            tables[table["RouteTableId"]] = table
    views = filtered(select(tables, "rtb", request.get("RouteTableIds")), request, _ROUTE_FILTERS)
    found, token = page(context, request, views, "RouteTableId", (5, 100))
    return {"RouteTables": found, "NextToken": token}
