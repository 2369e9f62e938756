"""Chooses and checks the machine image."""

from dataclasses import dataclass

from fleet_provider.clouds.aws.api import Api, Record
from fleet_provider.clouds.aws.catalog import ARCHITECTURES
from fleet_provider.model.capacity import MachineType, Reservation
from fleet_provider.model.cloud_errors import CloudError

_WITH_DRIVERS = "/aws/service/deeplearning/ami/{}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
_PLAIN = "/aws/service/canonical/ubuntu/server/24.04/stable/current/{}/hvm/ebs-gp3/ami-id"
_BEFORE_OPEN_DRIVER = ("K80", "M60", "V100")  # NVIDIA's open kernel driver needs Turing or later.
_REMEDY = "Correct `aws.image`: an AMI id holds in one region only, an SSM parameter path in each."


@dataclass(frozen=True)
class Image:
    id: str
    architecture: str
    platform: str | None
    root_device: str
    root_gb: int
    other_disks: tuple[str, ...]


def default_for(machine: MachineType) -> str:
    arm = machine.arch == "arm"
    if machine.gpus and machine.gpus.vendor == "nvidia":
        return _WITH_DRIVERS.format("arm64" if arm else "x86_64")
    return _PLAIN.format("arm64" if arm else "amd64")


def driver_warnings(machine: MachineType) -> tuple[str, ...]:
    """Warns of accelerators for which the default image has no driver."""
    gpus = machine.gpus
    if not gpus or (gpus.vendor == "nvidia" and gpus.name not in _BEFORE_OPEN_DRIVER):
        return ()
    return (f"The default image has no driver for the {gpus.name} of {machine.name}. Set `aws.image`.",)


def resolve(api: Api, region: str, reference: str) -> Image:
    """Looks up an image by its AMI id, or by the path of an SSM parameter that holds one."""
    image_id = reference
    if not reference.startswith("ami-"):
        path = reference.removeprefix("resolve:ssm:")  # As RunInstances itself spells it.
        image_id = api.once(("parameter", region, path), lambda: _parameter(api, region, path))
    return api.once(("image", region, image_id), lambda: _describe(api, region, image_id))


def check(image: Image, machine: MachineType, reservation: Reservation | None) -> None:
    if ARCHITECTURES.get(image.architecture) != machine.arch:
        raise _refuse(
            f"{image.id} is for {image.architecture}, and {machine.name} is {machine.arch}. "
            "Change `aws.image` or `resources.cpu`."
        )
    if reservation and reservation.platform and image.platform:
        wanted, given = reservation.platform, image.platform
        if _platform(wanted) != _platform(given):
            raise _refuse(
                f"{reservation.id} is for {wanted}, and {image.id} is {given}, so its machines could not "
                f"use the reservation. Set `aws.image` to a {wanted} image."
            )


def _parameter(api: Api, region: str, path: str) -> str:
    reply = api.call_unless("ParameterNotFound", region, "ssm:GetParameter", Name=path)
    if reply is None:
        raise CloudError("request", "ParameterNotFound", f"{region} has no SSM parameter {path}. {_REMEDY}")
    value = str(reply["Parameter"]["Value"])
    if not value.startswith("ami-"):
        raise _refuse(f"SSM parameter {path} does not hold an AMI id. {_REMEDY}")
    return value


def _describe(api: Api, region: str, image_id: str) -> Image:
    try:
        found = api.pages(region, "ec2:DescribeImages", "Images", ImageIds=[image_id])
    except CloudError as error:
        if not error.code.startswith("InvalidAMIID."):
            raise
        raise CloudError(
            "request", error.code, f"{error.message.rstrip('.')} in {region}. {_REMEDY}"
        ) from None
    if not found:
        raise CloudError("request", "InvalidAMIID.NotFound", f"{region} has no image {image_id}. {_REMEDY}")
    return _image(found[0])


def _image(description: Record) -> Image:
    image_id, root = description["ImageId"], description.get("RootDeviceName", "")
    if (state := description.get("State", "available")) != "available":
        raise _refuse(f"{image_id} is {state}. Wait until it is available, or change `aws.image`.")
    disks = {m["DeviceName"]: m["Ebs"] for m in description.get("BlockDeviceMappings", []) if "Ebs" in m}
    if root not in disks:
        raise _refuse(f"{image_id} does not boot from an EBS volume. Change `aws.image`.")
    return Image(
        id=image_id,
        architecture=description["Architecture"],
        platform=description.get("PlatformDetails"),
        root_device=root,
        root_gb=disks[root].get("VolumeSize", 1),
        other_disks=tuple(name for name in disks if name != root),
    )


def _platform(name: str) -> str:
    """Normalises a platform's name, which images and reservations sometimes spell differently."""
    return name.replace("Red Hat Enterprise Linux", "RHEL").replace("Ubuntu Pro Linux", "Ubuntu Pro")


def _refuse(message: str) -> CloudError:
    return CloudError("request", "UnsuitableImage", message)
