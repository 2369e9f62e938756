"""Placement groups."""

from collections.abc import Iterable

from fleet_sandbox.aws.actions import FILTERS, TAG_SPECIFICATIONS, Context, Document, action
from fleet_sandbox.aws.ec2.tags import requested_tags, tag_list
from fleet_sandbox.aws.errors import AwsError, invalid, missing, unmodelled
from fleet_sandbox.aws.lists import TAGS, filtered, select
from fleet_sandbox.aws.resources import PlacementGroup, new_id

_FILTERS = {
    "group-name": "GroupName",
    "group-arn": "GroupArn",
    "state": "State",
    "strategy": "Strategy",
    **TAGS,
}


def group_named(groups: Iterable[PlacementGroup], name: str) -> PlacementGroup:
    for group in groups:
        if group.name == name:
            return group
    raise AwsError("InvalidPlacementGroup.Unknown", f"The placement group '{name}' is unknown.")


def _view(group: PlacementGroup) -> Document:
    return {
        "GroupName": group.name,
        "GroupId": group.id,
        "GroupArn": group.arn,
        "State": "available",
        "Strategy": group.strategy,
        "Tags": tag_list(group),
    }


@action("CreatePlacementGroup", "GroupName Strategy", TAG_SPECIFICATIONS)
def create(context: Context, request: Document) -> Document:
    groups, name = context.scope.placement_groups, request.get("GroupName")
    if not name or "Strategy" not in request:
        raise missing("Strategy" if name else "GroupName")
    if request["Strategy"] != "cluster":
        raise unmodelled(f"the strategy {request['Strategy']}")
    if len(name) > 255 or not name.isascii():
        raise invalid("A placement group's name takes at most 255 ASCII characters")
    tags = requested_tags(request, "placement-group")["placement-group"]
    if any(group.name == name for group in groups.values()):
        raise AwsError("InvalidPlacementGroup.Duplicate", f"The placement group '{name}' already exists.")
    if len(groups) >= 500:
        raise AwsError("PlacementGroupLimitExceeded", "A region holds at most 500 placement groups.")
    group = PlacementGroup(
        id=new_id("pg"), name=name, arn=context.scope.arn(f"placement-group/{name}"), tags=tags
    )
    groups[group.id] = group
    return {"PlacementGroup": _view(group)}


@action("DescribePlacementGroups", "GroupNames GroupIds", FILTERS)
def describe(context: Context, request: Document) -> Document:
    known = context.visible(context.state.placement_groups_for(context.scope))
    own = context.visible(context.scope.placement_groups).values()
    named = [group_named(own, name).id for name in request.get("GroupNames", [])]
    groups = select(known, "pg", named + request.get("GroupIds", []))
    return {"PlacementGroups": filtered(map(_view, groups), request, _FILTERS)}


@action("DeletePlacementGroup", "GroupName")
def delete(context: Context, request: Document) -> Document:
    state = context.state
    group = group_named(context.scope.placement_groups.values(), request["GroupName"])
    members = [instance for instance in state.instances() if instance.placement_group_id == group.id]
    if not state.world.switches.shutting_down_blocks_group:
        members = [instance for instance in members if instance.state != "shutting-down"]
    if members or any(b.group is group and b.state == "active" for b in state.bookings.values()):
        raise AwsError(
            "InvalidPlacementGroup.InUse",
            f"The placement group '{group.name}' is in use and may not be deleted.",
        )
    del context.scope.placement_groups[group.id]
    return {}
