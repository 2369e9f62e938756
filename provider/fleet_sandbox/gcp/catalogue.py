"""What only gets read: projects, places, machine types, accelerators and images."""

from collections.abc import Iterator

from fleet_sandbox.gcp import quotas
from fleet_sandbox.gcp.errors import Json, not_found
from fleet_sandbox.gcp.names import identity, link, project_number
from fleet_sandbox.gcp.state import Context
from fleet_sandbox.gcp.world import Image, MachineType


def get_project(context: Context) -> Json:
    return {
        **identity("project", f"projects/{context.project}"),
        "defaultServiceAccount": f"{project_number(context.project)}-compute@developer.gserviceaccount.com",
        "commonInstanceMetadata": {"kind": "compute#metadata"},
        "quotas": quotas.describe(context.state, context.project, None),
    }


def describe_zones(context: Context) -> Iterator[Json]:
    root = f"projects/{context.project}"
    for zone, region in context.world.zones.items():
        yield identity("zone", f"{root}/zones/{zone}") | {
            "status": "UP",
            "region": link(f"{root}/regions/{region}"),
        }


def describe_regions(context: Context) -> Iterator[Json]:
    root = f"projects/{context.project}"
    for region in context.world.regions:
        yield {
            **identity("region", f"{root}/regions/{region.name}"),
            "status": "UP",
            "zones": [link(f"{root}/zones/{zone}") for zone in region.zones],
            "quotas": quotas.describe(context.state, context.project, region.name),
        }


def describe_machine_types(context: Context) -> Iterator[Json]:
    for zone in context.world.zones:
        for each in context.world.types_in(zone).values():
            path = f"projects/{context.project}/zones/{zone}/machineTypes/{each.name}"
            yield identity("machineType", path) | {"zone": zone} | _shape(each)


def _shape(each: MachineType) -> Json:
    gpus = {"guestAcceleratorType": each.gpu, "guestAcceleratorCount": each.gpu_count}
    ssds = {"defaultInterface": "NVME", "partitionCount": each.local_ssds}
    return {
        "description": f"{each.cpus} vCPUs, {each.memory_gb:g} GB RAM",
        "guestCpus": each.cpus,
        "memoryMb": round(each.memory_gb * 1024),
        "isSharedCpu": False,
        "architecture": each.architecture,
        "accelerators": [gpus] if each.gpu else [],
        "bundledLocalSsds": ssds if each.local_ssds else None,
    }


def describe_accelerator_types(context: Context) -> Iterator[Json]:
    for zone in context.world.zones:
        types = context.world.types_in(zone).values()
        for name in {name for each in types for name in (each.gpu, *each.attachable) if name}:
            accelerator = context.world.all_accelerators[name]
            scope = f"projects/{context.project}/zones/{zone}"
            yield {
                **identity("acceleratorType", f"{scope}/acceleratorTypes/{name}"),
                "zone": link(scope),
                "description": accelerator.model,
                "maximumCardsPerInstance": accelerator.max_per_vm,
            }


def image_path(image: Image) -> str:
    return f"projects/{image.project}/global/images/{image.name}"


def find_image(context: Context, path: str) -> Image:
    """Images of a project outside the world are public."""
    for image in context.world.all_images:
        if path in (image_path(image), f"projects/{image.project}/global/images/family/{image.family}"):
            if image.project in context.world.projects:
                context.require_access(image.project, "images.useReadOnly")
            return image
    raise not_found(path)


def get_image(context: Context) -> Json:
    image = find_image(context, context.path)
    return {
        **identity("image", image_path(image)),
        "family": image.family,
        "status": "READY",
        "architecture": image.architecture,
        "diskSizeGb": image.size_gb,
        "guestOsFeatures": [{"type": "UEFI_COMPATIBLE"}] * image.uefi + [{"type": "GVNIC"}],
    }
