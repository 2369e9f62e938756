"""Lists regions, zones and instance types."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from pydantic import TypeAdapter

from fleet_provider.clouds.aws.api import Api, Record, filters
from fleet_provider.clouds.cache import CATALOG_SECONDS, cached
from fleet_provider.model.capacity import Accelerators, MachineType
from fleet_provider.model.zones import is_local_zone

ARCHITECTURES: dict[str, Literal["x86", "arm"]] = {"x86_64": "x86", "arm64": "arm"}

_SHAPE = TypeAdapter(tuple[MachineType, ...])
_NAMES = TypeAdapter(frozenset[str])
_VENDORS = {"annapurna": "aws", "habana": "intel"}
_BRAND_WORDS = ("NVIDIA", "Tesla", "Radeon", "Pro", "Server", "Qualcomm")
# AWS reports a B200 in a size that is round in neither unit, and 512 GiB for each Trainium2.
_MARKETED_GB = {"B200": 180.0, "GB200": 186.0, "Trainium2": 96.0}
_UNDESCRIBED: dict[str, list[Record]] = {"trn2u.48xlarge": [{"Name": "Trainium2", "Count": 16}]}
_SUPERCHIP = re.compile(r"-(gb\d+)\.")  # AWS calls the GPUs of p6e-gb200 B200.


def regions(api: Api) -> tuple[str, ...]:
    found = api.once("regions", lambda: api.call(api.home, "ec2:DescribeRegions")["Regions"])
    usable = (region for region in found if region.get("OptInStatus") != "not-opted-in")
    return tuple(sorted(region["RegionName"] for region in usable))


def zone_names(api: Api, region: str) -> dict[str, str]:
    """Returns this account's name for each zone id."""
    return {zone["ZoneId"]: zone["ZoneName"] for zone in _zones(api, region)}


def border_group(api: Api, region: str, zone: str) -> str:
    """Returns the network border group whose Elastic IPs work in the zone."""
    listed = _zones(api, region) if is_local_zone(zone, region) else []
    return next((str(found["NetworkBorderGroup"]) for found in listed if found["ZoneName"] == zone), region)


def machine_types(api: Api, region: str, expected: frozenset[str]) -> tuple[MachineType, ...]:
    """Returns the region's types. A cached list that lacks one of the `expected` names is fetched again."""
    key = api.cache_key(region, "ec2", "catalog-2")

    def is_current(types: tuple[MachineType, ...]) -> bool:
        return bool(types) and expected <= {kind.name for kind in types}

    return api.once(
        (key, expected), lambda: cached(key, CATALOG_SECONDS, _SHAPE, lambda: _fetch(api, region), is_current)
    )


def types_with_local_disks(api: Api, region: str) -> frozenset[str]:
    def fetch() -> frozenset[str]:
        wanted = filters({"instance-storage-supported": "true"})
        found = api.pages(
            region, "ec2:DescribeInstanceTypes", "InstanceTypes", Filters=wanted, MaxResults=100
        )
        return frozenset(kind["InstanceType"] for kind in found)

    key = api.cache_key(region, "ec2", "local-disks")
    return api.once(key, lambda: cached(key, CATALOG_SECONDS, _NAMES, fetch))


def network_of(api: Api, region: str, name: str) -> Record:
    """Returns the `NetworkInfo` of one type."""
    return dict(description_of(api, region, name).get("NetworkInfo", {}))


def description_of(api: Api, region: str, name: str) -> Record:
    def fetch() -> Record:
        found = api.pages(region, "ec2:DescribeInstanceTypes", "InstanceTypes", InstanceTypes=[name])
        return next(iter(found), {})

    return api.once(("type", region, name), fetch)


def machine_type(description: Record, zones: Iterable[str]) -> MachineType | None:
    """Translates a type's description. Returns None for a type that runs no 64-bit Linux."""
    supported = description.get("ProcessorInfo", {}).get("SupportedArchitectures", [])
    arch = next((ARCHITECTURES[name] for name in supported if name in ARCHITECTURES), None)
    if arch is None:
        return None
    markets = description.get("SupportedUsageClasses", ["on-demand"])
    return MachineType(
        name=description["InstanceType"],
        arch=arch,
        cpus=description.get("VCpuInfo", {}).get("DefaultVCpus", 0),
        memory_gb=description.get("MemoryInfo", {}).get("SizeInMiB", 0) / 1024,
        gpus=_accelerators(description),
        can_cluster="cluster" in description.get("PlacementGroupInfo", {}).get("SupportedStrategies", []),
        can_spot="spot" in markets,
        can_on_demand="on-demand" in markets,
        zones=tuple(sorted(zones)),
    )


def _zones(api: Api, region: str) -> list[Record]:
    reply = api.once(("zones", region), lambda: api.call(region, "ec2:DescribeAvailabilityZones"))
    return list(reply["AvailabilityZones"])


def _fetch(api: Api, region: str) -> tuple[MachineType, ...]:
    descriptions = api.pages(region, "ec2:DescribeInstanceTypes", "InstanceTypes", MaxResults=100)
    offerings = api.pages(
        region,
        "ec2:DescribeInstanceTypeOfferings",
        "InstanceTypeOfferings",
        LocationType="availability-zone",
        MaxResults=1000,
    )
    zones = defaultdict(set)
    for offering in offerings:
        zones[offering["InstanceType"]].add(offering["Location"])
    kinds = (machine_type(kind, zones[kind["InstanceType"]]) for kind in descriptions)
    return tuple(sorted(filter(None, kinds), key=lambda kind: kind.name))


def _accelerators(description: Record) -> Accelerators | None:
    gpus = description.get("GpuInfo", {}).get("Gpus")
    devices = (
        gpus
        or description.get("NeuronInfo", {}).get("NeuronDevices")
        or description.get("InferenceAcceleratorInfo", {}).get("Accelerators")
        or _UNDESCRIBED.get(description["InstanceType"])
    )
    # A slice of a GPU has a count of 0. It must not be the cheapest match for a whole one.
    if not devices or not devices[0].get("Count"):
        return None
    device = devices[0]
    vendor = device.get("Manufacturer", "unknown" if gpus else "aws").lower()
    name = "".join(word for word in device.get("Name", "unknown").split() if word not in _BRAND_WORDS)
    if superchip := _SUPERCHIP.search(description["InstanceType"]):
        name = superchip[1].upper()
    mebibytes = device.get("MemoryInfo", {}).get("SizeInMiB")
    memory = _MARKETED_GB.get(name) or (_marketed(mebibytes) if mebibytes else None)
    return Accelerators(_VENDORS.get(vendor, vendor), name, device["Count"], memory)


def _marketed(mebibytes: int) -> float:
    """Returns a card's marketed GB, which AWS reads as binary for some cards and as decimal for others."""
    return mebibytes / 1024 if mebibytes % 1024 == 0 else float(round(mebibytes * 2**20 / 10**9))
