"""Turns security group rules into values that can be compared."""

from collections.abc import Iterable
from typing import NamedTuple

from fleet_provider.clouds.aws.api import Record
from fleet_provider.spec import CloudSpec

_SSH = 22
_ALL = "-1"
_DEFAULT_QUOTA = 60
# The lists of a permission, and the field that names the peer in each.
_PEER_FIELDS = {
    "IpRanges": "CidrIp",
    "Ipv6Ranges": "CidrIpv6",
    "PrefixListIds": "PrefixListId",
    "UserIdGroupPairs": "GroupId",
}


class Rule(NamedTuple):
    protocol: str
    ports: tuple[int, ...]
    """First and last, or empty for a protocol without ports."""
    peer_list: str
    peer: str


def within(group_id: str) -> Rule:
    return Rule(_ALL, (), "UserIdGroupPairs", group_id)


def ingress(spec: CloudSpec, group_id: str) -> set[Rule]:
    spans = [(_SSH, _SSH), *((span.first, span.last) for span in spec.ports)]
    opened = {Rule("tcp", span, "IpRanges", source) for span in spans for source in spec.source_ranges}
    return opened | {within(group_id)}


def quota_warnings(spec: CloudSpec) -> tuple[str, ...]:
    """Warns of more rules than the default quota. It is no error, as the account's may be higher."""
    if (count := len(ingress(spec, ""))) <= _DEFAULT_QUOTA:
        return ()
    return (
        f"`ports` and `source_ranges` make {count} security group rules, and AWS allows {_DEFAULT_QUOTA} by "
        "default. Write ports as ranges, or raise that quota first.",
    )


def parse(permissions: Iterable[Record]) -> set[Rule]:
    return {
        Rule(permission["IpProtocol"], _ports(permission), peer_list, peer[field])
        for permission in permissions
        for peer_list, field in _PEER_FIELDS.items()
        for peer in permission.get(peer_list, [])
    }


def permission(rule: Rule) -> Record:
    ports = dict(zip(("FromPort", "ToPort"), rule.ports, strict=False))
    return {"IpProtocol": rule.protocol, **ports, rule.peer_list: [{_PEER_FIELDS[rule.peer_list]: rule.peer}]}


def _ports(permission: Record) -> tuple[int, ...]:
    if permission["IpProtocol"] == _ALL or "FromPort" not in permission:
        return ()
    return permission["FromPort"], permission["ToPort"]
