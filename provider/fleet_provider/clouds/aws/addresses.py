"""Elastic IPs, for machines with several interfaces: AWS gives those no public address by itself."""

from collections.abc import Mapping

from fleet_provider.clouds.aws import catalog, machines, tags
from fleet_provider.clouds.aws.api import Api, Record, filters
from fleet_provider.clouds.aws.errors import may_have_acted
from fleet_provider.clouds.backoff import with_backoff
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.resources import Machine, SupportResource

_NOT_FOUND = "InvalidAllocationID.NotFound"
_WRONG_GROUP = "InvalidAddress.NotFound"
_QUOTA_CODE = "L-0263D0A3"
_DEFAULT_QUOTA = 5
_LOOKS_AFTER_SILENCE = 3


def describe(api: Api, region: str, matching: list[Record]) -> list[Record]:
    return api.pages(region, "ec2:DescribeAddresses", "Addresses", Filters=matching)


def room(api: Api, region: str) -> tuple[int, tuple[str, ...]]:
    """Returns how many more addresses can be allocated, and any warning about that figure."""
    warnings: tuple[str, ...] = ()
    try:
        reply = api.once(
            ("address quota", region),
            lambda: api.call(
                region, "servicequotas:GetServiceQuota", ServiceCode="ec2", QuotaCode=_QUOTA_CODE
            ),
        )
        quota = int(reply["Quota"]["Value"])
    except CloudError as error:
        quota = _DEFAULT_QUOTA
        warnings = (
            f"Could not read the Elastic IP quota of {region} ({error.code}), so AWS's default of {quota} "
            "is assumed. Allow servicequotas:GetServiceQuota if yours is higher.",
        )
    # Addresses that the account brought along, or that a service manages, are outside the quota.
    used = sum(
        address.get("PublicIpv4Pool", "amazon") == "amazon" and not address.get("ServiceManaged")
        for address in describe(api, region, [])
    )
    return max(0, quota - used), warnings


def assign_public_ip(api: Api, machine: Machine, user_tags: Mapping[str, str]) -> SupportResource | None:
    instance = machines.describe_one(api, machine)
    if instance.get("PublicIpAddress"):
        return None
    allocation = _allocate(api, machine, user_tags)
    api.call(
        machine.region,
        "ec2:AssociateAddress",
        AllocationId=allocation,
        NetworkInterfaceId=_primary_interface(instance),
    )
    return SupportResource(
        "aws", "address", allocation, machine.ownership, machine.region, machine_id=machine.id
    )


def remove(api: Api, address: SupportResource) -> None:
    region, group = address.region, {}
    for found in describe(api, region, filters({"allocation-id": address.id})):
        group = _group_parameter(region, found.get("NetworkBorderGroup", region))
        if association := found.get("AssociationId"):
            gone = "InvalidAssociationID.NotFound"
            api.call_unless(gone, region, "ec2:DisassociateAddress", AssociationId=association)
    try:
        api.delete(_NOT_FOUND, region, "ec2:ReleaseAddress", AllocationId=address.id, **group)
    except CloudError as error:
        if error.code != _WRONG_GROUP:
            raise
        # It is not gone: the list has not yet shown us its border group. The caller tries again.
        raise CloudError("in-use", error.code, error.message) from None


def _group_parameter(region: str, border_group: str) -> dict[str, str]:
    return {} if border_group == region else {"NetworkBorderGroup": border_group}


def _allocate(api: Api, machine: Machine, user_tags: Mapping[str, str]) -> str:
    """AllocateAddress takes no token, so after a failure we look for its result before asking again."""
    ours = tags.ownership_filters(machine.ownership) + filters({f"tag:{tags.MACHINE}": machine.id})
    tagged = tags.specifications(["elastic-ip"], machine.ownership, user_tags, {tags.MACHINE: machine.id})
    group = _group_parameter(machine.region, catalog.border_group(api, machine.region, machine.zone))
    doubts: list[CloudError] = []

    def find_or_allocate() -> str:
        if found := api.attempt(machine.region, "ec2:DescribeAddresses", Filters=ours).get("Addresses"):
            return str(found[0]["AllocationId"])
        if doubts:
            raise doubts.pop()
        try:
            reply = api.attempt(
                machine.region, "ec2:AllocateAddress", Domain="vpc", TagSpecifications=tagged, **group
            )
        except CloudError as error:
            if may_have_acted(error):
                doubts.extend([error] * _LOOKS_AFTER_SILENCE)
            raise
        return str(reply["AllocationId"])

    allocation = with_backoff(find_or_allocate)
    api.just_made(allocation, _NOT_FOUND)
    return allocation


def _primary_interface(instance: Record) -> str:
    for interface in instance.get("NetworkInterfaces", []):
        attachment = interface.get("Attachment", {})
        if attachment.get("DeviceIndex") == 0 and attachment.get("NetworkCardIndex", 0) == 0:
            return str(interface["NetworkInterfaceId"])
    raise CloudError(
        "request",
        "IncorrectInstanceState",
        f"{instance['InstanceId']} is {instance['State']['Name']} and has no interface to take an address.",
    )
