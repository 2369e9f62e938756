"""The guest behind a VM."""

import json

from fleet_sandbox.gcp.firewalls import rules_admitting_ssh
from fleet_sandbox.gcp.names import timestamp
from fleet_sandbox.gcp.state import Instance, State
from fleet_sandbox.gcp.world import Caller
from fleet_sandbox.guests import Hardware


def switch_on(state: State, vm: Instance) -> None:
    if vm.status != "STAGING":
        return
    vm.status, vm.started = "RUNNING", timestamp()
    if vm.nics[0].access_config is not None:
        vm.external_ip = state.guests.new_public_ip()
    if vm.guest:
        vm.guest.start()
        return

    def on_poweroff() -> None:
        with state.lock:
            switch_off(vm)

    vm.publishes_host_keys = has_guest_attributes(vm)
    user_data = vm.metadata.get("user-data", "")
    vm.guest = state.guests.boot(
        vm.name, _hardware(state, vm), user_data, vm.nics[0].ip, on_poweroff, metadata=_metadata(state, vm)
    )


def _metadata(state: State, vm: Instance) -> dict[str, str]:
    disks = [{"type": "LOCAL-SSD" if disk.is_scratch else "PERSISTENT"} for disk in vm.disks]
    facts = {"name": vm.name, "zone": f"projects/{vm.project}/zones/{vm.zone}", "disks/": json.dumps(disks)}
    for account in vm.service_accounts:
        token = f"node-token-{vm.id}"
        state.node_callers[token] = Caller(email=account["email"], projects=(vm.project,))
        granted = {"access_token": token, "expires_in": 3599, "token_type": "Bearer"}
        facts["service-accounts/default/token"] = json.dumps(granted, separators=(",", ":"))
    return {f"computeMetadata/v1/instance/{name}": value for name, value in facts.items()}


def switch_off(vm: Instance, keeps_local_ssd: bool = False) -> None:
    """A stopped VM gives up its ephemeral address and its place in a reservation."""
    if vm.guest and not vm.guest.destroyed:
        read_host_keys(vm)
        vm.guest.stop(keeps_local_ssd)
        vm.guest.expose(None)
    if vm.holds_capacity:
        vm.stopped = timestamp()
        vm.local_ssd_erased |= not keeps_local_ssd and any(disk.is_scratch for disk in vm.disks)
    vm.status, vm.external_ip, vm.consumed_reservation = "TERMINATED", None, None


def destroy(state: State, vm: Instance) -> None:
    if state.instances.get(vm.path) is not vm:
        return
    switch_off(vm)
    if vm.guest:
        vm.guest.destroy()
    del state.instances[vm.path]
    for disk in vm.disks:
        if vm.guest and disk.data and disk.device_name:
            vm.guest.detach_disk(disk.device_name)
        if disk.auto_delete and not disk.is_scratch:
            del state.disks[disk.path]
            state.deleted_volumes += [disk] if disk.data else []


def terminate(state: State, vm: Instance) -> None:
    """Google takes the machine back, in the way that the VM asked for."""
    if vm.scheduling.get("instanceTerminationAction") == "DELETE":
        destroy(state, vm)
    else:
        switch_off(vm)


def end_reservation(state: State, path: str) -> None:
    """VMs bound to it end too. The others run on, unreserved."""
    del state.reservations[path]
    for vm in [vm for vm in state.instances.values() if vm.consumed_reservation == path]:
        vm.consumed_reservation = None
        if vm.scheduling["provisioningModel"] == "RESERVATION_BOUND":
            terminate(state, vm)


def apply_firewalls(state: State) -> None:
    for vm in state.instances.values():
        if vm.guest and not vm.guest.destroyed:
            is_open = any(rule.source_ranges for rule in rules_admitting_ssh(state, vm))
            address = vm.external_ip if is_open else None
            if vm.guest.public_ip != address:
                vm.guest.expose(address)


def has_guest_attributes(vm: Instance) -> bool:
    return vm.metadata.get("enable-guest-attributes", "").upper() == "TRUE"


def read_host_keys(vm: Instance) -> list[str]:
    """The keys that the guest published at its first boot."""
    if vm.publishes_host_keys and vm.guest:
        vm.host_keys = vm.guest.published_host_keys
    return vm.host_keys


def _hardware(state: State, vm: Instance) -> Hardware:
    machine = state.world.all_machine_types[vm.machine_type]
    ssds = tuple(disk.size_gb for disk in vm.disks if disk.is_scratch)
    if not vm.gpu:
        return Hardware(machine.cpus, machine.memory_gb, local_ssds=ssds)
    gpu, image = state.world.all_accelerators[vm.gpu], vm.disks[0].image
    needed = ("vgpu",) if machine.vgpu else gpu.drivers
    vendor = "nvidia" if image and image.drivers and image.driver in needed else None
    return Hardware(
        machine.cpus, machine.memory_gb, gpu.model, vm.gpu_count, gpu.memory_mib, vendor, local_ssds=ssds
    )
