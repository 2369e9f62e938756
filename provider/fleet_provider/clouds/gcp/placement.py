"""Makes, lists and removes the fleet's compact placement policies, one for each zone that it tries.

A policy's description cannot change, so a policy belongs to whoever owns its fleet's anchor now.
"""

from contextlib import suppress
from dataclasses import replace

from fleet_provider.clouds.gcp.api import Api, time_of
from fleet_provider.clouds.gcp.errors import NotFound
from fleet_provider.clouds.gcp.firewall import Firewalls, anchor_name
from fleet_provider.clouds.gcp.paths import name_of
from fleet_provider.clouds.gcp.tags import PREFIX, Description, describe, name_taken, read_own_description
from fleet_provider.model.capacity import MachineType, Offer
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Ownership, digest
from fleet_provider.model.resources import SupportResource
from fleet_provider.spec import CloudSpec


def check_size(spec: CloudSpec, machine: MachineType) -> None:
    """A policy holds one NVLink domain, and a fleet has one policy in a zone."""
    if 0 < machine.nvlink_domain < spec.nodes.target:
        why = (
            f"A fleet of {machine.name} is one NVLink domain, of at most {machine.nvlink_domain} nodes. "
            "Declare a fleet for each domain."
        )
        raise CloudError("request", "NvlinkDomainExceeded", why)


def make(api: Api, firewalls: Firewalls, ownership: Ownership, offer: Offer) -> SupportResource:
    # The name is the resource's id, so it must differ between regions. The zone's own name may not fit.
    name = f"{PREFIX}{ownership.fleet}-{digest(offer.zone)[:8]}"
    machine = offer.machine
    topology = (
        f"1x{machine.nvlink_domain * machine.gpus.count}" if machine.nvlink_domain and machine.gpus else None
    )
    policy = {
        "name": name,
        "description": describe(Description(ownership, api.project)),
        "group_placement_policy": {"collocation": "COLLOCATED", "gpu_topology": topology},
    }
    if not api.insert(
        "ResourcePolicies.insert", {"region": offer.region, "resource_policy_resource": policy}
    ):
        found = api.get("ResourcePolicies.get", region=offer.region, resource_policy=name)
        description = read_own_description(found, ownership.fleet, api.project_names)
        if (
            description is None
            or (firewalls.anchor_description(ownership.fleet) or description).ownership.id != ownership.id
        ):
            raise name_taken(name, description)
    return SupportResource("gcp", "placement", name, ownership, offer.region)


def find(api: Api, fleet: str | None) -> tuple[SupportResource, ...]:
    """Returns each policy with the ownership that it was made with."""
    listed = api.everywhere(
        "ResourcePolicies.aggregated_list", "resource_policies", filter=f"name eq {PREFIX}.*"
    )
    return tuple(
        SupportResource(
            "gcp",
            "placement",
            policy.name,
            description.ownership,
            name_of(policy.region),
            created_at=time_of(policy.creation_timestamp),
        )
        for policy in listed
        if (description := read_own_description(policy, fleet, api.project_names))
    )


def with_current_ownership(
    policies: tuple[SupportResource, ...], rules: tuple[SupportResource, ...]
) -> tuple[SupportResource, ...]:
    """Gives each policy the ownership of its fleet's anchor, if that is among the rules."""
    ownerships = {
        rule.ownership.fleet: rule.ownership for rule in rules if rule.id == anchor_name(rule.ownership.fleet)
    }
    return tuple(
        replace(policy, ownership=ownerships.get(policy.ownership.fleet, policy.ownership))
        for policy in policies
    )


def remove(api: Api, firewalls: Firewalls, policy: SupportResource) -> None:
    """Leaves the policy alone if its fleet now has another id, as names are used again."""
    anchor = firewalls.anchor_description(policy.ownership.fleet)
    if anchor is None or anchor.ownership.id == policy.ownership.id:
        with suppress(NotFound):
            api.write("ResourcePolicies.delete", {"region": policy.region, "resource_policy": policy.id})
