"""Chooses the image and the size of the boot disk."""

from dataclasses import dataclass

from fleet_provider.clouds.disks import boot_disk_gb
from fleet_provider.clouds.gcp import series
from fleet_provider.clouds.gcp.api import Api
from fleet_provider.clouds.gcp.paths import name_of, part_of, path_of
from fleet_provider.model.capacity import MachineType
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.spec import GcpOptions, Range

_PLAIN = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-{arch}"
_NVIDIA = (
    "projects/ubuntu-os-accelerator-images/global/images/family/"
    "ubuntu-accelerator-2404-{arch}-with-nvidia-580"
)
_ARCHITECTURES = {"X86_64": "x86", "ARM64": "arm"}
_SMALLEST_DISK_GB = 10
# The default image has NVIDIA's open kernel module, for Blackwell. That runs no card before Turing.
_BEFORE_TURING = ("P100", "P4", "V100")


@dataclass(frozen=True)
class Image:
    path: str
    size_gb: int
    arch: str | None


def default_for(machine: MachineType) -> str:
    family = _NVIDIA if machine.gpus and machine.gpus.vendor == "nvidia" else _PLAIN
    return family.format(arch="arm64" if machine.arch == "arm" else "amd64")


def driver_fault(machine: MachineType, options: GcpOptions) -> str | None:
    """Returns why the machine would boot without a working GPU, or None."""
    if machine.name in series.GPU_SHARES and not (options.image and options.service_account):
        return (
            f"{machine.name} has a share of a GPU. Set `gcp.image` to an image with NVIDIA's vGPU driver, "
            "and set `gcp.service_account`."
        )
    if machine.gpus and machine.gpus.name in _BEFORE_TURING and not options.image:
        return (
            f"The default image cannot drive a {machine.gpus.name}. Set `gcp.image` to an image with "
            "NVIDIA's proprietary driver."
        )
    return None


def resolve(api: Api, link: str) -> Image:
    """Looks up an image. For a family, it returns the newest image."""
    project = part_of(link, "projects") or api.project
    if link.split("/")[-2:-1] == ["family"]:
        found = api.find("Images.get_from_family", project=project, family=name_of(link))
    else:
        found = api.find("Images.get", project=project, image=name_of(link))
    if found is None:
        why = (
            f"Project {project} has no image {link}. Set `gcp.image` to projects/PROJECT/global/images/NAME "
            "or projects/PROJECT/global/images/family/FAMILY."
        )
        raise CloudError("request", "notFound", why)
    return Image(path_of(found.self_link), found.disk_size_gb, _ARCHITECTURES.get(found.architecture))


def disk_size(image: Image, wanted: Range) -> int:
    return boot_disk_gb(image.path, max(image.size_gb, _SMALLEST_DISK_GB), wanted)
