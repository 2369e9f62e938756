"""Security groups and their rules."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network
from typing import Literal

from fleet_sandbox.aws import machines
from fleet_sandbox.aws.actions import FILTERS, PAGES, TAG_SPECIFICATIONS, Context, Document, action, under
from fleet_sandbox.aws.ec2.tags import requested_tags, tag_list
from fleet_sandbox.aws.errors import AwsError, invalid, missing
from fleet_sandbox.aws.lists import TAGS, filtered, find, page, select
from fleet_sandbox.aws.resources import Rule, SecurityGroup, new_id
from fleet_sandbox.aws.state import Scope

_TEXT = re.compile(r"[a-zA-Z0-9 ._\-:/()#,@\[\]+=&;{}!$*]{0,255}")
_FILTERS = {
    "group-id": "GroupId",
    "group-name": "GroupName",
    "vpc-id": "VpcId",
    "owner-id": "OwnerId",
    "description": "Description",
    "ip-permission.group-id": "IpPermissions.UserIdGroupPairs.GroupId",
    "egress.ip-permission.group-id": "IpPermissionsEgress.UserIdGroupPairs.GroupId",
    **TAGS,
}
_PEERS: dict[Literal["ipv4", "ipv6", "group"], tuple[str, str]] = {
    "ipv4": ("IpRanges", "CidrIp"),
    "ipv6": ("Ipv6Ranges", "CidrIpv6"),
    "group": ("UserIdGroupPairs", "GroupId"),
}
_RULES = "GroupId " + under(
    "IpPermissions",
    "IpProtocol FromPort ToPort IpRanges.CidrIp IpRanges.Description Ipv6Ranges.CidrIpv6 "
    "Ipv6Ranges.Description "
    "UserIdGroupPairs.GroupId UserIdGroupPairs.UserId UserIdGroupPairs.Description",
)


def groups_in(scope: Scope, vpc: str, ids: list[str] | None) -> tuple[str, ...]:
    """Check the groups for an interface. With none named, it gets the VPC's default group."""
    if not ids:
        return tuple(g.id for g in scope.security_groups.values() if g.vpc == vpc and g.name == "default")
    groups = select(scope.security_groups, "sg", ids)
    if foreign := [group.id for group in groups if group.vpc != vpc]:
        raise AwsError(
            "InvalidParameter", f"Security group {foreign[0]} and the subnet belong to different networks."
        )
    if len(groups) > 5:
        raise AwsError(
            "SecurityGroupsPerInterfaceLimitExceeded", "An interface takes at most 5 security groups."
        )
    return tuple(group.id for group in groups)


def _checked_text(text: str) -> str:
    if not _TEXT.fullmatch(text):
        raise invalid(f"'{text}' must be under 256 characters from a-zA-Z0-9. _-:/()#,@[]+=&;{{}}!$*")
    return text


@action("CreateSecurityGroup", "GroupName Description VpcId", TAG_SPECIFICATIONS)
def create(context: Context, request: Document) -> Document:
    scope, name = context.scope, _checked_text(request["GroupName"])
    if not name or not _checked_text(request["Description"]):
        raise missing("GroupDescription" if name else "GroupName")
    if name.startswith("sg-"):
        raise invalid("Group names may not be in the format sg-*")
    wanted = request.get("VpcId") or next((vpc.id for vpc in scope.vpcs.values() if vpc.default), None)
    if wanted is None:
        raise AwsError("VPCIdNotSpecified", "No default VPC for this user")
    vpc = find(scope.vpcs, "vpc", wanted).id
    tags = requested_tags(request, "security-group")["security-group"]
    if any(
        group.vpc == vpc and group.name.lower() == name.lower() for group in scope.security_groups.values()
    ):
        raise AwsError(
            "InvalidGroup.Duplicate", f"The security group '{name}' already exists for VPC '{vpc}'"
        )
    group = SecurityGroup(id=new_id("sg"), name=name, vpc=vpc, description=request["Description"], tags=tags)
    scope.security_groups[group.id] = group
    return {"GroupId": group.id, "Tags": tag_list(group)}


def _permissions(rules: tuple[Rule, ...], account: str) -> list[Document]:
    merged: dict[object, Document] = {}
    for rule in rules:
        ports = {"IpProtocol": rule.protocol, "FromPort": rule.from_port, "ToPort": rule.to_port}
        entry = merged.setdefault(
            tuple(ports.values()), {**ports, **{name: [] for name, _ in _PEERS.values()}}
        )
        name, key = _PEERS[rule.kind]
        owner = {"UserId": account} if rule.kind == "group" else {}
        entry[name].append({key: rule.peer, "Description": rule.description, **owner})
    return [{**entry, "PrefixListIds": []} for entry in merged.values()]


@action("DescribeSecurityGroups", "GroupIds", FILTERS, PAGES)
def describe(context: Context, request: Document) -> Document:
    views = [
        {
            "GroupId": group.id,
            "GroupName": group.name,
            "Description": group.description,
            "VpcId": group.vpc,
            "OwnerId": context.caller.account,
            "IpPermissions": _permissions(group.ingress, context.caller.account),
            "IpPermissionsEgress": _permissions(group.egress, context.caller.account),
            "Tags": tag_list(group),
        }
        for group in select(context.visible(context.scope.security_groups), "sg", request.get("GroupIds"))
    ]
    groups, token = page(context, request, filtered(views, request, _FILTERS), "GroupId")
    return {"SecurityGroups": groups, "NextToken": token}


def _target(scope: Scope, request: Document) -> SecurityGroup:
    if "GroupId" not in request:
        raise missing("GroupId")
    return find(scope.security_groups, "sg", request["GroupId"])


@action("DeleteSecurityGroup", "GroupId")
def delete(context: Context, request: Document) -> Document:
    scope = context.scope
    group = _target(scope, request)
    if group.name == "default":
        raise AwsError("CannotDelete", f"The default group {group.id} cannot be deleted by a user")
    attached = any(group.id in interface.groups for interface in scope.interfaces())
    others = [other for other in scope.security_groups.values() if other is not group]
    if attached or any(rule.peer == group.id for other in others for rule in other.ingress + other.egress):
        raise AwsError("DependencyViolation", f"resource {group.id} has a dependent object")
    del scope.security_groups[group.id]
    return {"Return": True, "GroupId": group.id}


def _ports(permission: Document) -> tuple[str, int | None, int | None]:
    given = permission.get("IpProtocol", "").lower()
    protocol = {"6": "tcp", "17": "udp", "1": "icmp"}.get(given, given)
    low, high = permission.get("FromPort"), permission.get("ToPort")
    if protocol == "-1":
        return protocol, None, None
    if protocol not in ("tcp", "udp", "icmp"):
        raise invalid(f"Invalid value '{given}' for IP protocol")
    if low is None or high is None or (protocol != "icmp" and not 0 <= low <= high <= 65535):
        raise invalid(f"Invalid port range {low}-{high} for {protocol}")
    return protocol, low, high


def _peer(scope: Scope, group: SecurityGroup, kind: str, peer: str, owner: str | None) -> str:
    if kind == "group":
        if find(scope.security_groups, "sg", peer).vpc != group.vpc or owner not in (None, scope.account.id):
            raise AwsError(
                "InvalidGroup.NotFound", "You have specified two resources that belong to different networks."
            )
        return peer
    try:
        network = (IPv4Network if kind == "ipv4" else IPv6Network)(peer, strict=False)
    except ValueError:
        network = None
    if network is None or "/" not in peer:
        raise invalid(f"CIDR block {peer} is malformed")
    return str(network)


def _rules(scope: Scope, group: SecurityGroup, request: Document) -> Iterator[Rule]:
    if not request.get("IpPermissions"):
        raise missing("IpPermissions")
    for permission in request["IpPermissions"]:
        for kind, (name, key) in _PEERS.items():
            for entry in permission.get(name, []):
                peer = _peer(scope, group, kind, entry.get(key, ""), entry.get("UserId"))
                yield Rule(
                    *_ports(permission), kind, peer, _checked_text(entry.get("Description", "")) or None
                )


def _authorized(present: tuple[Rule, ...], rules: list[Rule]) -> tuple[Rule, ...]:
    if len(set(rules)) < len(rules):
        raise invalid("The same permission must not appear multiple times")
    if twice := [rule for rule in rules if rule in present]:
        raise AwsError(
            "InvalidPermission.Duplicate", f"the specified rule for peer {twice[0].peer} already exists"
        )
    if len(present) + len(rules) > 60:
        raise AwsError(
            "RulesPerSecurityGroupLimitExceeded", "A group takes at most 60 rules in each direction."
        )
    return (*present, *rules)


def _revoked(present: tuple[Rule, ...], rules: list[Rule]) -> tuple[Rule, ...]:
    if any(rule not in present for rule in rules):
        raise AwsError(
            "InvalidPermission.NotFound", "The specified rule does not exist in this security group."
        )
    return tuple(rule for rule in present if rule not in rules)


@action("AuthorizeSecurityGroupIngress", _RULES)
@action("AuthorizeSecurityGroupEgress", _RULES)
@action("RevokeSecurityGroupIngress", _RULES)
@action("RevokeSecurityGroupEgress", _RULES)
def change_rules(context: Context, request: Document) -> Document:
    group = _target(context.scope, request)
    rules = list(_rules(context.scope, group, request))
    change = _authorized if context.action.startswith("Authorize") else _revoked
    if context.action.endswith("Egress"):
        group.egress = change(group.egress, rules)
    else:
        group.ingress = change(group.ingress, rules)
    for instance in context.scope.live():
        if group.id in instance.security_groups:
            machines.rewire(context.state, instance)
    return {"Return": True}
