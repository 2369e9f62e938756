"""Tags and their limits."""

from collections.abc import Mapping

from fleet_sandbox.aws.actions import Context, Document, action
from fleet_sandbox.aws.errors import AwsError, invalid
from fleet_sandbox.aws.lists import find
from fleet_sandbox.aws.resources import Resource


def tag_list(resource: Resource) -> list[Document] | None:
    return [{"Key": key, "Value": value} for key, value in resource.tags.items()] or None


def requested_tags(request: Document, *kinds: str) -> dict[str, dict[str, str]]:
    """The tags that a creating request gives to each kind of resource that it makes."""
    tags: dict[str, dict[str, str]] = {kind: {} for kind in kinds}
    for specification in request.get("TagSpecifications", []):
        kind = specification.get("ResourceType")
        if kind not in tags:
            raise invalid(f"'{kind}' is not a valid taggable resource type for this operation.")
        if tags[kind]:
            raise invalid(f"The same resource type may not be specified more than once: {kind}")
        if not specification.get("Tags"):
            raise invalid("Tag specification must have at least one tag")
        tags[kind] = _merged({}, specification["Tags"])
    return tags


def _merged(existing: Mapping[str, str], tags: list[Document]) -> dict[str, str]:
    added = {tag.get("Key", ""): tag.get("Value", "") for tag in tags}
    if len(added) < len(tags):
        raise invalid("Duplicate tag key specified")
    for key, value in added.items():
        if not 1 <= len(key) <= 128 or len(value) > 256:
            raise invalid(f"Tag '{key}': a key takes 1 to 128 characters, and a value at most 256")
        if key.lower().startswith("aws:"):
            raise invalid("Tag keys starting with 'aws:' are reserved for internal use")
    merged = {**existing, **added}
    if len(merged) > 50:
        raise AwsError("TagLimitExceeded", "The maximum number of Tags for a resource has been reached.")
    return merged


def _resource(context: Context, wanted: str) -> Resource:
    scope = context.scope
    kinds: dict[str, Mapping[str, Resource]] = {
        "i": scope.instances,
        "vol": {**{disk.id: disk for instance in scope.live() for disk in instance.disks}, **scope.volumes},
        "snap": scope.snapshots,
        "eni": {interface.id: interface for instance in scope.live() for interface in instance.interfaces},
        "sg": scope.security_groups,
        "pg": scope.placement_groups,
        "eipalloc": scope.addresses,
        "subnet": scope.subnets,
        "vpc": scope.vpcs,
        "cr": {
            k: b for k, b in context.state.bookings_for(scope).items() if b.spec.owner == scope.account.id
        },
    }
    prefix = wanted.partition("-")[0]
    if prefix not in kinds:
        raise AwsError("InvalidID", f"The ID '{wanted}' is not valid")
    return find(kinds[prefix], prefix, wanted)


def _resources(context: Context, request: Document) -> list[Resource]:
    if len(request["Resources"]) > 1000:
        raise invalid("A call takes at most 1000 resource IDs")
    return [_resource(context, wanted) for wanted in request["Resources"]]


@action("CreateTags", "Resources Tags.Key Tags.Value")
def create_tags(context: Context, request: Document) -> Document:
    changes = [
        (resource, _merged(resource.tags, request["Tags"])) for resource in _resources(context, request)
    ]
    for resource, tags in changes:
        resource.tags = tags
    return {}


@action("DeleteTags", "Resources Tags.Key Tags.Value")
def delete_tags(context: Context, request: Document) -> Document:
    for resource in _resources(context, request):
        for tag in request.get("Tags") or tag_list(resource) or []:
            key = tag.get("Key", "")
            if key in resource.tags and tag.get("Value") in (None, resource.tags[key]):
                del resource.tags[key]
    return {}
