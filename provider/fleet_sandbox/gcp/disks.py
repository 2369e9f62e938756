"""A VM's disks."""

from collections.abc import Iterator

from fleet_sandbox.gcp.catalogue import find_image, image_path
from fleet_sandbox.gcp.errors import ApiError, Json, invalid
from fleet_sandbox.gcp.names import check_fingerprint, check_labels, fingerprint, identity, link, resolve
from fleet_sandbox.gcp.operations import begin
from fleet_sandbox.gcp.state import Context, Disk, Operation
from fleet_sandbox.gcp.world import MachineType

_FIELD = "resource.instanceProperties.disks"
_USUAL_SCRATCH_GB = 375
_MAX_GB = 65536


def describe_all(context: Context) -> Iterator[Json]:
    users = {disk.path: [link(vm.path)] for vm in context.state.instances.values() for disk in vm.disks}
    for path, disk in context.state.disks.items():
        scope = path.partition("/disks/")[0]
        yield {
            **identity("disk", path),
            "zone": link(scope),
            "status": disk.status,
            "creationTimestamp": disk.created,
            "type": link(f"{scope}/diskTypes/{disk.type}"),
            "sizeGb": disk.size_gb,
            "sourceImage": link(image_path(disk.image)) if disk.image else None,
            "sourceSnapshot": link(disk.snapshot) if disk.snapshot else None,
            "provisionedIops": disk.iops,
            "provisionedThroughput": disk.throughput,
            "diskEncryptionKey": {"kmsKeyName": disk.kms_key} if disk.kms_key else None,
            "labels": disk.labels,
            "labelFingerprint": fingerprint(disk.labels),
            "users": users.get(path),
        }


def set_labels(context: Context) -> Operation:
    disk = context.find(context.state.disks)
    check_fingerprint(context.body.get("labelFingerprint"), disk.labels, "labels")
    disk.labels = check_labels(context.body.get("labels", {}), "labels")
    return begin(context, "setLabels", disk.path)


def read_disks(context: Context, requested: list[Json], machine: MachineType) -> list[Disk]:
    disks = [_read_disk(context, disk, f"{_FIELD}[{index}]", machine) for index, disk in enumerate(requested)]
    if not disks or not disks[0].boot or not disks[0].image or any(disk.boot for disk in disks[1:]):
        raise invalid(_FIELD, "", "The first disk, and no other, must be a boot disk with a source image.")
    scratch = sum(disk.is_scratch for disk in disks)
    if not scratch:
        bundled = (
            Disk("local-ssd", machine.local_ssd_gb, auto_delete=True) for _ in range(machine.local_ssds)
        )
        return [*disks, *bundled]
    if machine.local_ssds not in (0, scratch):
        raise invalid(
            _FIELD, scratch, f"The number of local SSDs for {machine.name} must be {machine.local_ssds}."
        )
    return disks


def _read_disk(context: Context, disk: Json, field: str, machine: MachineType) -> Disk:
    parameters = disk.get("initializeParams", {})
    field += ".initializeParams"
    if "diskName" in parameters:
        raise invalid(
            f"{field}.diskName", parameters["diskName"], "Disk names are not supported in bulk insert."
        )
    disk_type = parameters.get("diskType", machine.disk_types[0])
    interface = disk.get("interface", "NVME" if machine.gvnic_only else "SCSI")
    if disk.get("type") == "SCRATCH":
        size = int(parameters.get("diskSizeGb", _USUAL_SCRATCH_GB))
        if (disk_type, size, disk.get("autoDelete")) != ("local-ssd", machine.local_ssd_gb, True):
            raise invalid(
                field, disk_type, f"A scratch disk is a {machine.local_ssd_gb} GB local-ssd with autoDelete."
            )
        return Disk(disk_type, size, disk.get("boot", False), auto_delete=True, interface=interface)
    if disk_type not in machine.disk_types:
        raise ApiError("badRequest", f"{disk_type} disk type cannot be used by {machine.name} machine type.")
    source = parameters.get("sourceImage")
    image = find_image(context, resolve(source, context.project)) if source else None
    if image and image.architecture != machine.architecture:
        why = f"Requested boot disk architecture ({image.architecture}) is not compatible with machine type"
        raise invalid(f"{field}.sourceImage", source, f"{why} architecture ({machine.architecture}).")
    smallest = image.size_gb if image else 10
    size = int(parameters.get("diskSizeGb", smallest))
    if not smallest <= size <= _MAX_GB:
        why = f"A disk cannot be smaller than the image size ({smallest} GB), or above {_MAX_GB} GB."
        raise invalid(f"{field}.diskSizeGb", size, why)
    labels = check_labels(parameters.get("labels", {}), f"{field}.labels")
    return Disk(
        disk_type, size, disk.get("boot", False), disk.get("autoDelete", False), interface, image, labels
    )
