"""The VPC, subnet and extra security groups that a fleet uses. They are the user's; we only read them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fleet_provider.clouds.aws.api import Action, Api, Record, filters
from fleet_provider.clouds.threads import both
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.wording import counted
from fleet_provider.spec import AwsOptions, CloudSpec

_Route = Literal["internet", "nat", "none"]


@dataclass(frozen=True)
class Subnet:
    id: str
    zone: str
    is_default: bool
    free_addresses: int
    route: _Route | None
    """Where its default route leads. None if we may not read that."""


def vpc(api: Api, options: AwsOptions, region: str) -> str:
    def find() -> str:
        if options.subnet_ids:
            return _vpc_of_subnets(options, _named_subnets(api, options, region))
        wanted = {"vpc-id": options.vpc_id} if options.vpc_id else {"is-default": "true"}
        if found := api.pages(region, "ec2:DescribeVpcs", "Vpcs", Filters=filters(wanted)):
            return str(found[0]["VpcId"])
        if options.vpc_id:
            raise _missing("InvalidVpcID.NotFound", [options.vpc_id], region, "vpc_id")
        remedy = "Set `aws.vpc_id` or `aws.subnet_ids`."
        raise CloudError("region", "VPCIdNotSpecified", f"{region} has no default VPC. {remedy}")

    return api.once(("vpc", region, options.vpc_id, options.subnet_ids), find)


def subnets_in(api: Api, options: AwsOptions, region: str, zone: str) -> list[Subnet]:
    """Returns the subnets that the options allow in the zone, or raises if there is none."""
    key = ("subnets", region, options.vpc_id, options.subnet_ids)
    subnets = api.once(key, lambda: _subnets(api, options, region))
    if in_zone := [subnet for subnet in subnets if subnet.zone == zone]:
        return in_zone
    source = "`aws.subnet_ids`" if options.subnet_ids else vpc(api, options, region)
    covered = ", ".join(sorted({subnet.zone for subnet in subnets})) or "no zone"
    raise CloudError("not-offered", "NoSubnetInZone", f"{source} covers {covered}. Add a subnet in {zone}.")


def best_subnet(choices: Sequence[Subnet], spec: CloudSpec, count: int) -> Subnet:
    """Chooses a subnet for `count` new nodes: by its route, then by its room."""
    route = "internet" if spec.aws.public_ips else "nat"
    # A cluster cannot move to another subnet when it grows.
    wanted = max(count, spec.nodes.max or 0, 1) if spec.placement == "cluster" else max(count, 1)

    def rank(subnet: Subnet) -> tuple[object, ...]:
        return subnet.route != route, -min(subnet.free_addresses, wanted), not subnet.is_default, subnet.id

    return min(choices, key=rank)


def recounted(api: Api, region: str, subnets: Sequence[Subnet]) -> list[Subnet]:
    """Returns the subnets with the addresses that are free now."""
    matching = filters({"subnet-id": [subnet.id for subnet in subnets]})
    found = api.pages(region, "ec2:DescribeSubnets", "Subnets", Filters=matching)
    free = {subnet["SubnetId"]: subnet.get("AvailableIpAddressCount", 0) for subnet in found}
    return [replace(subnet, free_addresses=free.get(subnet.id, 0)) for subnet in subnets]


def room_warnings(chosen: Subnet, spec: CloudSpec) -> tuple[str, ...]:
    if chosen.free_addresses >= spec.nodes.target:
        return ()
    return (
        f"{chosen.id} has room for {counted(chosen.free_addresses, 'more node')}. "
        f"For more, name a larger subnet of {chosen.zone} in `aws.subnet_ids`.",
    )


def route_warnings(chosen: Subnet, options: AwsOptions) -> tuple[str, ...]:
    if options.public_ips and chosen.route in ("nat", "none"):
        return (
            f"{chosen.id} has no route to an internet gateway, so public addresses will not answer. "
            "Choose a public subnet, or set `aws.public_ips` to false.",
        )
    if not options.public_ips and chosen.route in ("internet", "none"):
        return (
            f"{chosen.id} has no NAT route, so nodes without a public address cannot reach the internet.",
        )
    return ()


def check_groups(api: Api, options: AwsOptions, region: str) -> None:
    if not (ids := options.security_group_ids):
        return
    found = _by_id(api, region, "ec2:DescribeSecurityGroups", "SecurityGroups", "group-id", ids)
    if missing := set(ids) - {group["GroupId"] for group in found}:
        raise _missing("InvalidGroup.NotFound", sorted(missing), region, "security_group_ids")
    ours = vpc(api, options, region)
    for group in found:
        if group["VpcId"] != ours:
            raise CloudError(
                "request",
                "InvalidParameter",
                f"{group['GroupId']} is in {group['VpcId']}, and the nodes would be in {ours}. "
                "Set `aws.vpc_id` or `aws.subnet_ids` to match.",
            )


def _subnets(api: Api, options: AwsOptions, region: str) -> list[Subnet]:
    in_vpc = filters({"vpc-id": vpc(api, options, region)})

    def candidates() -> list[Record]:
        if options.subnet_ids:
            return _named_subnets(api, options, region)
        return api.pages(region, "ec2:DescribeSubnets", "Subnets", Filters=in_vpc)

    def route_tables() -> list[Record]:
        try:
            return api.pages(region, "ec2:DescribeRouteTables", "RouteTables", Filters=in_vpc)
        except CloudError as error:
            if error.kind != "permission":
                raise
            return []

    found, tables = both(candidates, route_tables)
    return [
        Subnet(
            id=subnet["SubnetId"],
            zone=subnet["AvailabilityZone"],
            is_default=subnet.get("DefaultForAz", False),
            free_addresses=subnet.get("AvailableIpAddressCount", 0),
            route=_route(subnet["SubnetId"], tables),
        )
        for subnet in found
        if not subnet.get("Ipv6Native")
    ]


def _named_subnets(api: Api, options: AwsOptions, region: str) -> list[Record]:
    found = _by_id(api, region, "ec2:DescribeSubnets", "Subnets", "subnet-id", options.subnet_ids)
    if missing := set(options.subnet_ids) - {subnet["SubnetId"] for subnet in found}:
        raise _missing("InvalidSubnetID.NotFound", sorted(missing), region, "subnet_ids")
    return found


def _vpc_of_subnets(options: AwsOptions, subnets: list[Record]) -> str:
    vpcs = sorted({subnet["VpcId"] for subnet in subnets} | ({options.vpc_id} if options.vpc_id else set()))
    if len(vpcs) > 1:
        raise CloudError(
            "request",
            "InvalidParameter",
            f"`aws.subnet_ids` and `aws.vpc_id` span {' and '.join(vpcs)}. Choose subnets of one VPC.",
        )
    return str(vpcs[0])


def _route(subnet_id: str, tables: list[Record]) -> _Route | None:
    def associated(key: str, value: object) -> list[Record]:
        return [
            table for table in tables if any(to.get(key) == value for to in table.get("Associations", []))
        ]

    table = next(iter(associated("SubnetId", subnet_id) or associated("Main", True)), None)
    if table is None:
        return None
    for route in table.get("Routes", []):
        if route.get("DestinationCidrBlock") == "0.0.0.0/0" and route.get("State") != "blackhole":
            return "internet" if route.get("GatewayId", "").startswith("igw-") else "nat"
    return "none"


def _by_id(api: Api, region: str, action: Action, key: str, field: str, ids: tuple[str, ...]) -> list[Record]:
    """Looks ids up by a filter, so that one error can name all that are missing."""
    matching = filters({field: list(ids)})
    return api.once((action, region, ids), lambda: api.pages(region, action, key, Filters=matching))


def _missing(code: str, ids: list[str], region: str, option: str) -> CloudError:
    remedy = f"Correct `aws.{option}`, or set `regions` to where it is."
    return CloudError("request", code, f"This account has no {', '.join(ids)} in {region}. {remedy}")
