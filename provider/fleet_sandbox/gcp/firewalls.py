"""Firewall rules. Ingress is denied unless a rule allows it."""

import re
from collections.abc import Iterator
from ipaddress import ip_network

from fleet_sandbox.gcp.errors import Json, already_exists, invalid, not_found
from fleet_sandbox.gcp.names import check_name, check_tags, identity, link, resolve
from fleet_sandbox.gcp.networks import networks_of
from fleet_sandbox.gcp.operations import begin
from fleet_sandbox.gcp.state import Context, Firewall, Instance, Operation, State

_WITH_PORTS = ("tcp", "udp", "sctp")
_WITHOUT_PORTS = ("all", "icmp", "esp", "ah", "ipip")


def describe_all(context: Context) -> Iterator[Json]:
    return map(_describe, context.state.firewalls.values())


def insert(context: Context) -> Operation:
    rule = _read(context, context.body)
    if rule.path in context.state.firewalls:
        raise already_exists(rule.path)
    rule.id = next(context.state.ids)
    context.state.firewalls[rule.path] = rule
    return begin(context, "insert", rule.path, targetId=rule.id)


def patch(context: Context) -> Operation:
    old = context.find(context.state.firewalls)
    rule = _read(context, _describe(old) | context.body)
    if (rule.name, rule.network) != (old.name, old.network):
        raise invalid("resource", rule.name, "The name and network of a firewall rule cannot be changed.")
    rule.id, rule.created = old.id, old.created
    context.state.firewalls[rule.path] = rule
    return begin(context, "patch", rule.path, targetId=rule.id)


def delete(context: Context) -> Operation:
    rule = context.find(context.state.firewalls)

    def finish() -> None:
        if (present := context.state.firewalls.get(rule.path)) and present.id == rule.id:
            del context.state.firewalls[rule.path]

    return begin(context, "delete", rule.path, finish, targetId=rule.id)


def rules_admitting_ssh(state: State, vm: Instance) -> list[Firewall]:
    return [
        rule
        for rule in state.firewalls.values()
        if not rule.disabled
        and rule.network == vm.nics[0].network
        and (not rule.target_tags or set(rule.target_tags) & set(vm.tags))
        and any(map(_covers_ssh, rule.allowed))
    ]


def _covers_ssh(allowed: Json) -> bool:
    spans = [_span(ports) for ports in allowed.get("ports", ["0-65535"])]
    return allowed["IPProtocol"] in ("tcp", "all") and any(22 in span for span in spans)


def _span(ports: str) -> range:
    """Empty for a malformed one."""
    match = re.fullmatch("([0-9]{1,5})(?:-([0-9]{1,5}))?", ports)
    return range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)


def _read(context: Context, body: Json) -> Firewall:
    network = resolve(body.get("network", "global/networks/default"), context.project)
    if network not in networks_of(context.world):
        raise not_found(network)
    if not network.startswith(f"projects/{context.project}/"):
        raise invalid(
            "resource.network", network, "Cross-project references for this resource are not allowed."
        )
    if networks_of(context.world)[network].roce_zone:
        raise invalid("resource.network", network, "VPC firewall rules are not supported in a RoCE network.")
    if not 0 <= (priority := body.get("priority", 1000)) <= 65535:
        raise invalid("resource.priority", priority, "Must be between 0 and 65535")
    source_tags = check_tags(body.get("sourceTags", []), "resource.sourceTags")
    return Firewall(
        project=context.project,
        name=check_name(body.get("name", ""), "resource.name"),
        network=network,
        allowed=_check_allowed(body.get("allowed", [])),
        # A rule with no source at all is open to everyone.
        source_ranges=_check_ranges(body.get("sourceRanges", [] if source_tags else ["0.0.0.0/0"])),
        source_tags=source_tags,
        target_tags=check_tags(body.get("targetTags", []), "resource.targetTags"),
        priority=priority,
        disabled=body.get("disabled", False),
        description=body.get("description", ""),
    )


def _check_ranges(ranges: list[str]) -> list[str]:
    try:
        versions = {ip_network(text, strict=False).version for text in ranges}
    except ValueError:
        raise invalid("resource.sourceRanges", ranges, "Must be a CIDR address range.") from None
    if len(versions) > 1:
        raise invalid(
            "resource.sourceRanges", ranges, "Mixture of IPv4 and IPv6 in the same rule is not allowed."
        )
    return ranges


def _check_allowed(allowed: list[Json]) -> list[Json]:
    if not allowed:
        raise invalid("resource.allowed", "", "Exactly one of 'allowed' and 'denied' must be specified.")
    for entry in allowed:
        protocol = entry.get("IPProtocol", "")
        if protocol not in (known := _WITH_PORTS + _WITHOUT_PORTS):
            raise invalid(
                "resource.allowed.IPProtocol", protocol, f"The sandbox models only {', '.join(known)}."
            )
        for ports in entry.get("ports", []):
            if protocol not in _WITH_PORTS:
                raise invalid(
                    "resource.allowed.ports", ports, "Ports may only be specified for TCP, UDP or SCTP."
                )
            if not _span(ports) or _span(ports)[-1] > 65535:
                raise invalid(
                    "resource.allowed.ports", ports, "Must be a port or a range of ports, up to 65535."
                )
    return allowed


def _describe(rule: Firewall) -> Json:
    return {
        **identity("firewall", rule.path),
        "id": rule.id,
        "creationTimestamp": rule.created,
        "description": rule.description,
        "network": link(rule.network),
        "direction": "INGRESS",
        "priority": rule.priority,
        "disabled": rule.disabled,
        "allowed": rule.allowed,
        "sourceRanges": rule.source_ranges,
        "sourceTags": rule.source_tags,
        "targetTags": rule.target_tags,
    }
