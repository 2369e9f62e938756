"""Cluster placement groups. One cannot span zones, so a fleet has one for each zone that it tries."""

from collections.abc import Mapping

from fleet_provider.clouds.aws import tags
from fleet_provider.clouds.aws.api import Api, Record, filters
from fleet_provider.clouds.backoff import with_backoff
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Ownership
from fleet_provider.model.resources import SupportResource

UNKNOWN = "InvalidPlacementGroup.Unknown"


def describe(api: Api, region: str, matching: list[Record]) -> list[Record]:
    found = api.call(region, "ec2:DescribePlacementGroups", Filters=matching).get("PlacementGroups", [])
    return [group for group in found if group.get("State") != "deleted"]


def make(
    api: Api, ownership: Ownership, user_tags: Mapping[str, str], region: str, zone: str
) -> SupportResource:
    # Look by tags first, as an adopted group keeps the name that it got under the former id.
    if existing := describe(
        api, region, tags.ownership_filters(ownership) + filters({f"tag:{tags.ZONE}": zone})
    ):
        return SupportResource("aws", "placement", existing[0]["GroupName"], ownership, region)
    name = f"pulumi-fleet-{ownership.fleet}-{ownership.id}-{zone}"
    made = api.call_unless(
        "InvalidPlacementGroup.Duplicate",
        region,
        "ec2:CreatePlacementGroup",
        GroupName=name,
        Strategy="cluster",
        TagSpecifications=tags.specifications(["placement-group"], ownership, user_tags, {tags.ZONE: zone}),
    )
    if made is None and tags.read(named(api, region, name)).get(tags.ID) != ownership.id:
        raise CloudError(
            "conflict",
            "InvalidPlacementGroup.Duplicate",
            f"Another run has taken over placement group {name}.",
        )
    api.just_made(name, UNKNOWN)
    return SupportResource("aws", "placement", name, ownership, region)


def named(api: Api, region: str, name: str) -> Record:
    """Describes a group that is known to exist, and waits if it is not listed yet."""

    def look() -> Record:
        reply = api.attempt(region, "ec2:DescribePlacementGroups", Filters=filters({"group-name": name}))
        if not (found := reply.get("PlacementGroups")):
            raise CloudError("transient", UNKNOWN, f"Placement group {name} is not listed in {region}.")
        group: Record = found[0]
        return group

    return with_backoff(look)


def shared_id(api: Api, region: str, name: str) -> str | None:
    """Returns the group's id if it is another account's, as such a group cannot be addressed by name."""
    found = describe(api, region, filters({"group-name": name}))
    if not found or any(f":{api.account().id}:" in group.get("GroupArn", "") for group in found):
        return None
    return found[0].get("GroupId")


def remove(api: Api, group: SupportResource) -> None:
    api.delete(UNKNOWN, group.region, "ec2:DeletePlacementGroup", GroupName=group.id)
