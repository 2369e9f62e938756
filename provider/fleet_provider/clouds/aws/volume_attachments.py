"""Attaches and detaches EBS volumes. The calls take no token, so each try reads the volume first."""

import random
from collections.abc import Sequence

from fleet_provider.clouds import volume_rules
from fleet_provider.clouds.aws import catalog, machines, volume_reads
from fleet_provider.clouds.aws.api import Api
from fleet_provider.clouds.aws.machines import DEVICES
from fleet_provider.clouds.backoff import with_backoff
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.resources import Machine
from fleet_provider.model.volumes import Disk, DiskRequest
from fleet_provider.model.zones import region_of


def misfit(api: Api, disks: Sequence[Disk | DiskRequest], machine_type: str) -> str | None:
    if not disks:
        return None
    description = catalog.description_of(api, region_of(disks[0].zone), machine_type)
    ebs = description.get("EbsInfo", {})
    if ebs.get("NvmeSupport") == "unsupported":
        return f"{machine_type} does not show a volume's serial number to the node. Choose a Nitro type."
    most = min(ebs.get("MaximumEbsAttachments", len(DEVICES) + 1) - 1, len(DEVICES))
    if len(disks) > most:
        return f"{machine_type} takes {most} volumes beside its boot disk, and a node would get {len(disks)}."
    return None


def attach(api: Api, disk: Disk, machine: Machine) -> None:
    def attempt() -> None:
        volume = volume_reads.peek(api, disk.region, disk.id)
        if volume is None:
            raise CloudError("request", volume_reads.NOT_FOUND, f"{disk.id} no longer exists.")
        current = volume_reads.disk(volume, disk.region)
        volume_rules.require_free(current, machine)
        if ours := volume_reads.attachments(volume):
            if ours[0].get("DeleteOnTermination"):
                raise volume_rules.attached_by_others(disk, machine)
            return
        instance = machines.describe_one(api, machine)
        taken = {mapping["DeviceName"] for mapping in instance.get("BlockDeviceMappings", [])}
        # At random, so that attaches to one machine at the same time seldom choose the same name.
        device = random.choice([name for name in DEVICES if name not in taken] or DEVICES)
        try:
            api.attempt(
                disk.region, "ec2:AttachVolume", VolumeId=disk.id, InstanceId=machine.id, Device=device
            )
        except CloudError as error:
            is_early = current.state == "creating" or instance["State"]["Name"] in ("pending", "stopping")
            lost_a_race = error.code == "VolumeInUse" or "is already in use" in error.message
            if lost_a_race or (is_early and error.code in ("IncorrectState", "IncorrectInstanceState")):
                raise CloudError("transient", error.code, error.message) from None
            raise

    volume_rules.require_same_zone(disk, machine)
    with_backoff(attempt)


def detach(api: Api, disk: Disk, machine: Machine) -> None:
    def attempt() -> None:
        volume = volume_reads.peek(api, disk.region, disk.id) or {}
        ours = [found for found in volume_reads.attachments(volume) if found.get("InstanceId") == machine.id]
        if not ours or ours[0]["State"] in ("detaching", "busy"):
            return
        if ours[0].get("DeleteOnTermination") and ours[0].get("Device") not in DEVICES:
            raise volume_rules.attached_by_others(disk, machine)  # It is a disk of the launch.
        try:
            api.attempt(disk.region, "ec2:DetachVolume", VolumeId=disk.id, InstanceId=machine.id)
        except CloudError as error:
            if error.code in ("IncorrectState", "InvalidAttachment.NotFound"):
                raise CloudError("transient", error.code, error.message) from None
            raise

    with_backoff(attempt)
