"""Cluster placement groups. One cannot span zones, so a fleet has one for each zone that it tries."""

from collections.abc import Mapping

from fleet_provider.clouds.aws import tags
from fleet_provider.clouds.aws.api import Api, Record, filters
from fleet_provider.clouds.backoff import with_backoff
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Stamp
from fleet_provider.model.resources import Fixture

UNKNOWN = "InvalidPlacementGroup.Unknown"


def describe(api: Api, region: str, matching: list[Record]) -> list[Record]:
    found = api.call(region, "ec2:DescribePlacementGroups", Filters=matching).get("PlacementGroups", [])
    return [group for group in found if group.get("State") != "deleted"]


def make(api: Api, stamp: Stamp, user_tags: Mapping[str, str], region: str, zone: str) -> Fixture:
    # By its tags first: an adopted group keeps the name that it got under the former id.
    if existing := describe(api, region, tags.stamp_filters(stamp) + filters({f"tag:{tags.ZONE}": zone})):
        return Fixture("aws", "placement", existing[0]["GroupName"], stamp, region)
    name = f"pulumi-fleet-{stamp.fleet}-{stamp.id}-{zone}"
    made = api.call_unless(
        "InvalidPlacementGroup.Duplicate",
        region,
        "ec2:CreatePlacementGroup",
        GroupName=name,
        Strategy="cluster",
        TagSpecifications=tags.specifications(["placement-group"], stamp, user_tags, {tags.ZONE: zone}),
    )
    if made is None and tags.read(named(api, region, name)).get(tags.ID) != stamp.id:
        raise CloudError(
            "conflict",
            "InvalidPlacementGroup.Duplicate",
            f"Another run has taken over placement group {name}.",
        )
    api.just_made(name, UNKNOWN)
    return Fixture("aws", "placement", name, stamp, region)


def named(api: Api, region: str, name: str) -> Record:
    """A group that is known to exist, though it may not be listed yet."""

    def look() -> Record:
        reply = api.attempt(region, "ec2:DescribePlacementGroups", Filters=filters({"group-name": name}))
        if not (found := reply.get("PlacementGroups")):
            raise CloudError("transient", UNKNOWN, f"Placement group {name} is not listed in {region}.")
        group: Record = found[0]
        return group

    return with_backoff(look)


def shared_id(api: Api, region: str, name: str) -> str | None:
    """The id of the group if it is another account's: those cannot be addressed by name."""
    found = describe(api, region, filters({"group-name": name}))
    if not found or any(f":{api.account().id}:" in group.get("GroupArn", "") for group in found):
        return None
    return found[0].get("GroupId")


def remove(api: Api, group: Fixture) -> None:
    api.delete(UNKNOWN, group.region, "ec2:DeletePlacementGroup", GroupName=group.id)
