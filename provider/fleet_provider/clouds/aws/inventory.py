"""Finds every resource that carries our tags, and changes those tags."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from fleet_provider.clouds.aws import addresses, firewall, placement, power, tags
from fleet_provider.clouds.aws import machines as aws_machines
from fleet_provider.clouds.aws.api import Api, Record, each
from fleet_provider.clouds.threads import batches
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Ownership
from fleet_provider.model.resources import CloudResources, Machine, SupportResource

_RESOURCES_PER_CALL = 500  # AWS takes 1,000 and advises fewer.
_Change = Callable[[str, list[str]], object]


def find(api: Api, regions: Sequence[str], fleet: str | None) -> CloudResources:
    reads = [
        partial(read, api, region, fleet)
        for region in dict.fromkeys(regions)
        for read in (_machines, _addresses, _groups, _firewalls)
    ]
    return sum(each(lambda read: read(), reads), CloudResources())


def set_ownership(api: Api, held: CloudResources, ownership: Ownership) -> None:
    _change_all(api, held, partial(write, api, tags.of_ownership(ownership)))


def retag(api: Api, held: CloudResources, wanted: Mapping[str, str], dropped: Sequence[str]) -> None:
    written = tags.users(wanted)
    unwanted = [key for key in tags.users(dict.fromkeys(dropped, "")) if key not in written]
    if "Name" in unwanted and held.ownerships:
        unwanted.remove("Name")
        written["Name"] = held.ownerships[0].fleet

    def change(region: str, ids: list[str]) -> None:
        # Removing comes first, to make room under the limit of 50.
        if unwanted:
            api.call(region, "ec2:DeleteTags", Resources=ids, Tags=[{"Key": key} for key in unwanted])
        if written:
            write(api, written, region, ids)

    if written or unwanted:
        _change_all(api, held, change)


def mark_prepared(api: Api, machines: Sequence[Machine]) -> None:
    for region, found in aws_machines.by_region(machines).items():
        for ids in batches([machine.id for machine in found], _RESOURCES_PER_CALL):
            _change_what_is_left(partial(write, api, {tags.PREPARED: "true"}), region, ids)


def write(api: Api, values: Mapping[str, str], region: str, ids: list[str]) -> None:
    api.call(region, "ec2:CreateTags", Resources=ids, Tags=tags.listed(values))


def _machines(api: Api, region: str, fleet: str | None) -> CloudResources:
    launches = defaultdict(list)
    for instance in aws_machines.describe(api, region, tags.fleet_filters(fleet)):
        launches[instance.get("ClientToken") or instance["InstanceId"]].append(instance)
    found = []
    for instances in launches.values():
        places = aws_machines.launch_places(instances)
        for instance in instances:
            values = tags.read(instance)
            if ownership := tags.ownership_in(values, fleet):
                num = tags.num_in(values, places[instance["InstanceId"]])
                found.append(aws_machines.machine(instance, ownership, num, region))
    found = each(partial(power.with_own_stop_time, api), found)
    return CloudResources(machines=tuple(sorted(found, key=lambda machine: (machine.num, machine.id))))


def _addresses(api: Api, region: str, fleet: str | None) -> CloudResources:
    found = _tagged(addresses.describe(api, region, tags.fleet_filters(fleet)), "AllocationId", fleet)
    support_resources = (
        SupportResource("aws", "address", name, ownership, region, machine_id=values.get(tags.MACHINE))
        for name, ownership, values in found
    )
    return CloudResources(support_resources=tuple(support_resources))


def _groups(api: Api, region: str, fleet: str | None) -> CloudResources:
    found = _tagged(placement.describe(api, region, tags.fleet_filters(fleet)), "GroupName", fleet)
    return CloudResources(
        support_resources=tuple(
            SupportResource("aws", "placement", name, ownership, region) for name, ownership, _ in found
        )
    )


def _firewalls(api: Api, region: str, fleet: str | None) -> CloudResources:
    found = {group["GroupId"]: group for group in firewall.describe(api, region, tags.fleet_filters(fleet))}
    support_resources = (
        firewall.support_resource(group, ownership, region)
        for group in found.values()
        if (ownership := tags.ownership_in(tags.read(group), fleet))
    )
    return CloudResources(support_resources=tuple(support_resources))


def _tagged(found: list[Record], key: str, fleet: str | None) -> list[tuple[str, Ownership, dict[str, str]]]:
    tagged = {resource[key]: tags.read(resource) for resource in found}
    return [
        (name, ownership, values)
        for name, values in tagged.items()
        if (ownership := tags.ownership_in(values, fleet))
    ]


def _change_all(api: Api, held: CloudResources, change: _Change) -> None:
    """Changes parts of machines first and anchors last, so that a rerun still finds what is left."""
    present = (machine for machine in held.machines if machine.state != "ended")
    for region, found in aws_machines.by_region(present).items():
        parts = [
            part for instance in aws_machines.describe_all(api, region, found) for part in _parts(instance)
        ]
        for ids in batches(parts, _RESOURCES_PER_CALL):
            _change_what_is_left(change, region, ids)
        for ids in batches([machine.id for machine in found], _RESOURCES_PER_CALL):
            change(region, ids)
    for kinds in (("address", "placement"), ("firewall",)):
        chosen = (
            support_resource for support_resource in held.support_resources if support_resource.kind in kinds
        )
        for region, support_resources in aws_machines.by_region(chosen).items():
            for ids in batches(
                [_resource_id(api, support_resource) for support_resource in support_resources],
                _RESOURCES_PER_CALL,
            ):
                change(region, ids)


def _change_what_is_left(change: _Change, region: str, ids: list[str]) -> None:
    """Skips ids that are gone, as one missing id fails a whole call. An ended machine's parts vanish."""
    try:
        change(region, ids)
    except CloudError as error:
        # A machine that we have just launched is not gone, only not listed yet: that error is transient.
        if not error.code.endswith(".NotFound") or (error.kind == "transient" and len(ids) == 1):
            raise
        if len(ids) > 1:
            for half in batches(ids, (len(ids) + 1) // 2):
                _change_what_is_left(change, region, half)


def _parts(instance: Record) -> list[str]:
    """Returns what the launch tagged beside the instance. A volume that was attached later is not ours."""
    disks = [mapping.get("Ebs", {}) for mapping in instance.get("BlockDeviceMappings", [])]
    parts = [disk["VolumeId"] for disk in disks if disk.get("DeleteOnTermination")]
    parts = [part for part in parts if part not in aws_machines.deleted_with(instance)]
    parts += [interface["NetworkInterfaceId"] for interface in aws_machines.launched_interfaces(instance)]
    return [*parts, request] if (request := instance.get("SpotInstanceRequestId")) else parts


def _resource_id(api: Api, support_resource: SupportResource) -> str:
    if support_resource.kind == "placement":
        return str(placement.named(api, support_resource.region, support_resource.id)["GroupId"])
    return support_resource.id
