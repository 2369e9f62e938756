"""Attaching a disk to a VM, and detaching it."""

from fleet_sandbox.gcp.errors import ApiError, invalid
from fleet_sandbox.gcp.instances import find_settled
from fleet_sandbox.gcp.names import check_name, resolve
from fleet_sandbox.gcp.operations import begin
from fleet_sandbox.gcp.state import Context, Disk, Instance, Operation
from fleet_sandbox.gcp.volumes import find_ready, require_free

_MOST_DISKS = 128


def attach(context: Context) -> Operation:
    vm, source = find_settled(context), context.body.get("source", "")
    disk, data = find_ready(context, resolve(source, context.project))
    if not disk.path.startswith(f"projects/{vm.project}/zones/{vm.zone}/"):
        raise invalid("resource.source", source, "Disk must be in the same project and zone as the instance.")
    require_free(context.state, disk)
    if disk.type not in context.world.all_machine_types[vm.machine_type].disk_types:
        raise ApiError(
            "badRequest", f"{disk.type} disk type cannot be used by {vm.machine_type} machine type."
        )
    if sum(not other.is_scratch for other in vm.disks) >= _MOST_DISKS:
        raise ApiError("limitExceeded", f"Exceeded limit 'maximum_persistent_disks' on resource '{vm.name}'.")
    name = check_name(
        context.body.get("deviceName", f"persistent-disk-{len(vm.disks)}"), "resource.deviceName"
    )
    if name in vm.devices:
        raise invalid("resource.deviceName", name, "The instance has a disk with this device name already.")
    disk.device_name, disk.auto_delete = name, context.body.get("autoDelete", False)
    vm.disks.append(disk)

    def finish() -> None:
        if vm.guest and context.state.user_of(disk) is vm:
            vm.guest.attach_disk(name, data)

    return begin(context, "attachDisk", vm.path, finish, targetId=vm.id)


def detach(context: Context) -> Operation:
    """Google does not wait for the guest to unmount the disk."""
    vm = find_settled(context)
    name, disk = _device(context, vm)
    if disk.data is None:
        raise invalid("deviceName", name, "A disk that was made with the VM stays with it in the sandbox.")

    def finish() -> None:
        if context.state.user_of(disk) is not vm:
            return
        vm.disks.remove(disk)
        if vm.guest:
            disk.times_pulled_while_mounted += vm.guest.is_disk_mounted(name)
            vm.guest.detach_disk(name)

    return begin(context, "detachDisk", vm.path, finish, targetId=vm.id)


def set_auto_delete(context: Context) -> Operation:
    vm = find_settled(context)
    _device(context, vm)[1].auto_delete = context.query.get("autoDelete", "").lower() == "true"
    return begin(context, "setDiskAutoDelete", vm.path, targetId=vm.id)


def _device(context: Context, vm: Instance) -> tuple[str, Disk]:
    name = context.query.get("deviceName", "")
    if name not in vm.devices:
        raise invalid("deviceName", name, f"No attached disk found with device name '{name}'")
    return name, vm.devices[name]
