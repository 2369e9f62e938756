"""Lists regions, zones and instance types."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from pydantic import TypeAdapter

from fleet_provider.clouds.aws.api import Api, Record
from fleet_provider.clouds.cache import CATALOG_SECONDS, cached
from fleet_provider.model.capacity import Accelerators, MachineType

ARCHITECTURES: dict[str, Literal["x86", "arm"]] = {"x86_64": "x86", "arm64": "arm"}

_SHAPE = TypeAdapter(tuple[MachineType, ...])
_VENDORS = {"annapurna": "aws", "habana": "intel"}
_BRAND_WORDS = ("NVIDIA", "Tesla", "Radeon", "Pro", "Server", "Qualcomm")
_MARKETED_GB = {"B200": 180.0}  # Reported as 183359 MiB, which is round in neither unit.


def regions(api: Api) -> tuple[str, ...]:
    found = api.once("regions", lambda: api.call(api.home, "ec2:DescribeRegions")["Regions"])
    usable = (region for region in found if region.get("OptInStatus") != "not-opted-in")
    return tuple(sorted(region["RegionName"] for region in usable))


def zone_names(api: Api, region: str) -> dict[str, str]:
    """Returns this account's name for each zone id."""
    reply = api.once(("zones", region), lambda: api.call(region, "ec2:DescribeAvailabilityZones"))
    return {zone["ZoneId"]: zone["ZoneName"] for zone in reply["AvailabilityZones"]}


def machine_types(api: Api, region: str) -> tuple[MachineType, ...]:
    key = api.cache_key(region, "ec2", "catalog")
    return api.once(key, lambda: cached(key, CATALOG_SECONDS, _SHAPE, lambda: _fetch(api, region)))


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
    supported = description["ProcessorInfo"]["SupportedArchitectures"]
    arch = next((ARCHITECTURES[name] for name in supported if name in ARCHITECTURES), None)
    if arch is None:
        return None
    return MachineType(
        name=description["InstanceType"],
        arch=arch,
        cpus=description["VCpuInfo"]["DefaultVCpus"],
        memory_gb=description["MemoryInfo"]["SizeInMiB"] / 1024,
        gpus=_accelerators(description),
        can_cluster="cluster" in description.get("PlacementGroupInfo", {}).get("SupportedStrategies", []),
        can_spot="spot" in description.get("SupportedUsageClasses", []),
        zones=tuple(sorted(zones)),
    )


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
    return tuple(sorted((kind for kind in kinds if kind and kind.zones), key=lambda kind: kind.name))


def _accelerators(description: Record) -> Accelerators | None:
    devices = (
        description.get("GpuInfo", {}).get("Gpus")
        or description.get("NeuronInfo", {}).get("NeuronDevices")
        or description.get("InferenceAcceleratorInfo", {}).get("Accelerators")
    )
    # A slice of a GPU has a count of 0. It must not be the cheapest match for a whole one.
    if not devices or not devices[0].get("Count"):
        return None
    device = devices[0]
    vendor = device.get("Manufacturer", "aws").lower()
    name = "".join(word for word in device["Name"].split() if word not in _BRAND_WORDS)
    mebibytes = device.get("MemoryInfo", {}).get("SizeInMiB")
    memory = _MARKETED_GB.get(name) or (_marketed(mebibytes) if mebibytes else None)
    return Accelerators(_VENDORS.get(vendor, vendor), name, device["Count"], memory)


def _marketed(mebibytes: int) -> float:
    """Returns a card's marketed GB, which AWS reads as binary for some cards and as decimal for others."""
    return mebibytes / 1024 if mebibytes % 1024 == 0 else float(round(mebibytes * 2**20 / 10**9))
