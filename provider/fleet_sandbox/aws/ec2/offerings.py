"""What AWS offers: regions, zones, instance types, images and spot prices."""

from datetime import timedelta

from fleet_sandbox.aws.actions import FILTERS, PAGES, Context, Document, action
from fleet_sandbox.aws.catalogue import InstanceType
from fleet_sandbox.aws.ec2.addresses import QUOTA
from fleet_sandbox.aws.errors import AwsError, conflict, invalid, unmodelled
from fleet_sandbox.aws.lists import filtered, page, select
from fleet_sandbox.aws.resources import fixed_id, now
from fleet_sandbox.aws.state import Scope

_REGION_FILTERS = {"region-name": "RegionName", "opt-in-status": "OptInStatus"}
_ZONE_FILTERS = {"zone-name": "ZoneName", "zone-id": "ZoneId", "zone-type": "ZoneType", "state": "State"}
_TYPE_FILTERS = {
    "instance-type": "InstanceType",
    "current-generation": "CurrentGeneration",
    "instance-storage-supported": "InstanceStorageSupported",
    "bare-metal": "BareMetal",
    "supported-usage-class": "SupportedUsageClasses",
    "processor-info.supported-architecture": "ProcessorInfo.SupportedArchitectures",
    "network-info.efa-supported": "NetworkInfo.EfaSupported",
}
_IMAGE_FILTERS = {
    "image-id": "ImageId",
    "name": "Name",
    "architecture": "Architecture",
    "state": "State",
    "owner-id": "OwnerId",
}
_SPOT_FILTERS = {
    "instance-type": "InstanceType",
    "availability-zone": "AvailabilityZone",
    "product-description": "ProductDescription",
}
_PUBLISHERS = ("898082745236", "099720109477")


def _named(views: list[Document], key: str, names: list[str] | None) -> list[Document]:
    if unknown := set(names or ()) - {view[key] for view in views}:
        raise invalid(f"Invalid {key}: [{min(unknown)}]")
    return [view for view in views if not names or view[key] in names]


@action("DescribeRegions", "RegionNames AllRegions", FILTERS)
def describe_regions(context: Context, request: Document) -> Document:
    views = [
        {
            "RegionName": region.name,
            "Endpoint": f"ec2.{region.name}.amazonaws.com",
            "OptInStatus": "opt-in-not-required" if region.enabled else "not-opted-in",
        }
        for region in context.state.world.regions
        if region.enabled or request.get("AllRegions") or request.get("RegionNames")
    ]
    return {
        "Regions": filtered(_named(views, "RegionName", request.get("RegionNames")), request, _REGION_FILTERS)
    }


@action("DescribeAvailabilityZones", "ZoneNames ZoneIds AllAvailabilityZones", FILTERS)
def describe_zones(context: Context, request: Document) -> Document:
    region = context.scope.region
    views = [
        {
            "ZoneId": zone,
            "ZoneName": name,
            "RegionName": region.name,
            "State": "available",
            "NetworkBorderGroup": region.border_group(zone),
            "ZoneType": "local-zone" if region.local_zone(zone) else "availability-zone",
            "OptInStatus": "opted-in" if region.local_zone(zone) else "opt-in-not-required",
        }
        for zone, name in context.scope.zones.items()
    ]
    views = _named(_named(views, "ZoneName", request.get("ZoneNames")), "ZoneId", request.get("ZoneIds"))
    return {"AvailabilityZones": filtered(views, request, _ZONE_FILTERS | _REGION_FILTERS)}


@action("DescribeAccountAttributes", "AttributeNames")
def describe_account(context: Context, request: Document) -> Document:
    values = {
        "supported-platforms": "VPC",
        "default-vpc": next((vpc.id for vpc in context.scope.vpcs.values() if vpc.default), "none"),
        "vpc-max-elastic-ips": str(context.state.quota(QUOTA, context.region)),
    }
    views = [{"AttributeName": k, "AttributeValues": [{"AttributeValue": v}]} for k, v in values.items()]
    return {"AccountAttributes": _named(views, "AttributeName", request.get("AttributeNames"))}


def _accelerators(machine: InstanceType) -> Document:
    if (chip := machine.accelerator) is None:
        return {}
    device = {"Name": chip.name, "Count": chip.count, "MemoryInfo": {"SizeInMiB": chip.memory_mib}}
    total = chip.count * chip.memory_mib
    if chip.manufacturer == "AWS":
        return {"NeuronInfo": {"NeuronDevices": [device], "TotalNeuronDeviceMemoryInMiB": total}}
    return {
        "GpuInfo": {"Gpus": [{**device, "Manufacturer": chip.manufacturer}], "TotalGpuMemoryInMiB": total}
    }


def _type_view(machine: InstanceType) -> Document:
    cards = [
        {
            "NetworkCardIndex": card,
            "MaximumNetworkInterfaces": machine.interfaces_per_card,
            "InterfaceTypes": ["interface", "efa", "efa-only"]
            if card in machine.efa_cards
            else ["interface"],
        }
        for card in range(machine.network_cards)
    ]
    return {
        "InstanceType": machine.name,
        "CurrentGeneration": True,
        "BareMetal": False,
        "Hypervisor": "nitro",
        "BurstablePerformanceSupported": machine.name[0] == "t" and machine.name[1].isdigit(),
        "SupportedUsageClasses": ["capacity-block"] * machine.capacity_block
        + ["on-demand", "spot"] * machine.on_demand,
        "SupportedRootDeviceTypes": ["ebs"],
        "SupportedVirtualizationTypes": ["hvm"],
        "ProcessorInfo": {"SupportedArchitectures": [machine.architecture]},
        "VCpuInfo": {"DefaultVCpus": machine.vcpus},
        "MemoryInfo": {"SizeInMiB": machine.memory_mib},
        "InstanceStorageSupported": machine.local_disk_gb > 0,
        "InstanceStorageInfo": {"TotalSizeInGB": machine.local_disk_gb} if machine.local_disk_gb else None,
        "EbsInfo": {"NvmeSupport": "required", "MaximumEbsAttachments": machine.ebs_attachments},
        "PlacementGroupInfo": {
            "SupportedStrategies": ["cluster"] * machine.cluster + ["partition", "spread"]
        },
        "NetworkInfo": {
            "NetworkPerformance": machine.network_performance,
            "MaximumNetworkCards": machine.network_cards,
            "MaximumNetworkInterfaces": machine.network_cards * machine.interfaces_per_card,
            "DefaultNetworkCardIndex": 0,
            "NetworkCards": cards,
            "EfaSupported": machine.efa_interfaces > 0,
            "EfaInfo": {"MaximumEfaInterfaces": machine.efa_interfaces} if machine.efa_interfaces else None,
        },
        **_accelerators(machine),
    }


@action("DescribeInstanceTypes", "InstanceTypes", FILTERS, PAGES)
def describe_types(context: Context, request: Document) -> Document:
    state, names = context.state, request.get("InstanceTypes", [])
    known = {name: machine for name, machine in state.types.items() if state.offered(machine, context.scope)}
    if len(names) > 100:
        raise invalid("A call takes at most 100 instance types")
    if names and "MaxResults" in request:
        raise conflict("The parameter InstanceTypes cannot be used with the parameter MaxResults")
    if unknown := sorted(set(names) - known.keys()):
        raise AwsError(
            "InvalidInstanceType",
            f"The following supplied instance types do not exist: [{', '.join(unknown)}]",
        )
    views = filtered((_type_view(known[name]) for name in set(names) or known), request, _TYPE_FILTERS)
    types, token = page(context, request, views, "InstanceType", (5, 100))
    return {"InstanceTypes": types, "NextToken": token}


@action("DescribeInstanceTypeOfferings", "LocationType", FILTERS, PAGES)
def describe_offerings(context: Context, request: Document) -> Document:
    scope, kind = context.scope, request.get("LocationType", "region")
    places = {
        "region": dict.fromkeys(scope.zones, context.region),
        "availability-zone": scope.zones,
        "availability-zone-id": {zone: zone for zone in scope.zones},
    }
    if kind not in places:
        raise unmodelled(f"the location type {kind}")
    views = [
        {"InstanceType": name, "LocationType": kind, "Location": location}
        for name, machine in context.state.types.items()
        for location in {places[kind][zone] for zone in context.state.offered(machine, scope)}
    ]
    views = filtered(views, request, {"instance-type": "InstanceType", "location": "Location"})
    offerings, token = page(context, request, views, "InstanceType Location")
    return {"InstanceTypeOfferings": offerings, "NextToken": token}


@action("DescribeImages", "ImageIds Owners", FILTERS, PAGES)
def describe_images(context: Context, request: Document) -> Document:
    views = {
        key: {
            "ImageId": key,
            "Name": image.name,
            "OwnerId": image.owner,
            "ImageOwnerAlias": "amazon" if image.owner in _PUBLISHERS else None,
            "Architecture": image.architecture,
            "PlatformDetails": image.platform,
            "State": "available",
            "CreationDate": "2026-01-01T00:00:00.000Z",
            "VirtualizationType": "hvm",
            "RootDeviceType": "ebs",
            "RootDeviceName": image.root_device,
            "BlockDeviceMappings": [
                {
                    "DeviceName": image.root_device,
                    "Ebs": {
                        "VolumeSize": image.size_gb,
                        "VolumeType": "gp3",
                        "SnapshotId": fixed_id("snap", key),
                    },
                }
            ],
        }
        for key, image in context.scope.images.items()
    }
    found: list[Document] = select(views, "ami", request.get("ImageIds"))
    if owners := {
        context.caller.account if owner == "self" else owner for owner in request.get("Owners", [])
    }:
        found = [view for view in found if owners & {view["OwnerId"], view["ImageOwnerAlias"]}]
    images, token = page(context, request, filtered(found, request, _IMAGE_FILTERS), "ImageId")
    return {"Images": images, "NextToken": token}


def spot_price(machine: InstanceType, scope: Scope, zone_id: str) -> float | None:
    """Each zone is a little dearer than the one before it."""
    base = machine.spot_price if machine.spot_price is not None else machine.price and machine.price * 0.4
    if base is None or not machine.on_demand:
        return None
    local = scope.region.local_zone(zone_id)
    factor = local.price_factor if local else 1 + 0.02 * scope.region.zone_ids.index(zone_id)
    return round(base * scope.region.price_factor * factor, 6)


@action(
    "DescribeSpotPriceHistory",
    "InstanceTypes ProductDescriptions AvailabilityZone StartTime EndTime",
    FILTERS,
    PAGES,
)
def describe_spot_prices(context: Context, request: Document) -> Document:
    """Prices never change, so any span of time holds one for each zone, set before the span began."""
    scope = context.scope
    if request.get("StartTime", now()) > request.get(
        "EndTime", request.get("StartTime", now()) + timedelta(days=1)
    ):
        raise invalid("StartTime must not be after EndTime")
    products = set(request.get("ProductDescriptions", ["Linux/UNIX"]))
    views = [
        {
            "InstanceType": name,
            "AvailabilityZone": scope.zones[zone],
            "AvailabilityZoneId": zone,
            "ProductDescription": "Linux/UNIX",
            "SpotPrice": f"{price:.6f}",
            "Timestamp": request.get("StartTime", now()) - timedelta(hours=1),
        }
        for name, machine in context.state.types.items()
        if name in request.get("InstanceTypes", [name])
        and products & {"Linux/UNIX", "Linux/UNIX (Amazon VPC)"}
        for zone in context.state.offered(machine, scope)
        if request.get("AvailabilityZone") in (None, scope.zones[zone])
        and (price := spot_price(machine, scope, zone)) is not None
    ]
    views = filtered(views, request, _SPOT_FILTERS)
    prices, token = page(context, request, views, "InstanceType AvailabilityZone", (1, 1000))
    return {"SpotPriceHistory": prices, "NextToken": token or ""}
