"""The `instanceProperties` of a bulk insert, checked and turned into the VM that all its VMs copy."""

from fleet_sandbox.gcp import constraints
from fleet_sandbox.gcp.disks import read_disks
from fleet_sandbox.gcp.errors import ApiError, Json, invalid
from fleet_sandbox.gcp.names import check_labels, check_metadata, check_tags
from fleet_sandbox.gcp.networks import read_nics
from fleet_sandbox.gcp.policies import read_policies
from fleet_sandbox.gcp.reservations import check_affinity
from fleet_sandbox.gcp.state import Context, Instance
from fleet_sandbox.gcp.world import MachineType

_FIELD = "resource.instanceProperties"


def read_template(context: Context, count: int) -> Instance:
    properties = context.body.get("instanceProperties", {})
    _require_bare_names(properties)
    name = properties.get("machineType", "")
    if not (machine := context.world.types_in(context.place).get(name)):
        why = f"Machine type with name '{name}' does not exist in zone '{context.place}'."
        raise invalid(f"{_FIELD}.machineType", name, why)
    gpu, gpu_count = _read_gpus(context, properties.get("guestAccelerators", []), machine)
    vm = Instance(
        project=context.project,
        zone=context.place,
        machine_type=name,
        gpu=gpu,
        gpu_count=gpu_count,
        disks=read_disks(context, properties.get("disks", []), machine),
        nics=read_nics(context, properties.get("networkInterfaces", []), machine),
        scheduling=_read_scheduling(properties.get("scheduling", {}), machine, has_gpus=bool(gpu)),
        affinity=check_affinity(properties.get("reservationAffinity", {})),
        policies=read_policies(context, properties.get("resourcePolicies", []), machine, count),
        labels=check_labels(properties.get("labels", {}), f"{_FIELD}.labels"),
        tags=check_tags(properties.get("tags", {}).get("items", []), f"{_FIELD}.tags.items"),
        metadata=check_metadata(properties.get("metadata", {}), f"{_FIELD}.metadata"),
        service_accounts=_check_accounts(properties.get("serviceAccounts", [])),
        description=properties.get("description"),
        min_cpu_platform=_check_platform(properties.get("minCpuPlatform")),
        secure_boot=properties.get("shieldedInstanceConfig", {}).get("enableSecureBoot", False),
    )
    image = vm.disks[0].image
    if vm.secure_boot and (machine.is_metal or not (image and image.uefi)):
        why = "Shielded VM Config can only be set on a VM with a UEFI-compatible disk."
        raise invalid(f"{_FIELD}.shieldedInstanceConfig", "enableSecureBoot", why)
    if machine.vgpu and not vm.service_accounts:
        raise invalid(
            f"{_FIELD}.serviceAccounts", "", "A VM with a fraction of a GPU needs a service account."
        )
    constraints.enforce(context.world, vm)
    return vm


def _check_platform(platform: str | None) -> str | None:
    if platform is not None and not platform.startswith(("Intel ", "AMD ", "Ampere ", "Google ", "NVIDIA ")):
        raise invalid(f"{_FIELD}.minCpuPlatform", platform, "Must be the name of a CPU platform.")
    return platform


def _require_bare_names(properties: Json) -> None:
    """Google answers a URL here with an error that looks transient and names no cause."""
    names = [
        properties.get("machineType", ""),
        *(disk.get("initializeParams", {}).get("diskType", "") for disk in properties.get("disks", [])),
        *(gpu.get("acceleratorType", "") for gpu in properties.get("guestAccelerators", [])),
    ]
    if any("/" in name for name in names):
        raise ApiError("backendError", "Internal error. Please try again or contact Google Support.")


def _read_gpus(context: Context, requested: list[Json], machine: MachineType) -> tuple[str | None, int]:
    gpus = [(gpu.get("acceleratorType", ""), gpu.get("acceleratorCount", 0)) for gpu in requested]
    if gpus in ([], [(machine.gpu, machine.gpu_count)]):
        return machine.gpu, machine.gpu_count
    name, count = gpus[0]
    if len(gpus) > 1 or name not in machine.attachable:
        raise ApiError(
            "badRequest", f"[{machine.name}, {name}] features are not compatible for creating instance."
        )
    if count not in (1, 2, 4, 8, 16) or count > context.world.all_accelerators[name].max_per_vm:
        raise invalid(f"{_FIELD}.guestAccelerators", count, f"This number of {name} cards is not supported.")
    return name, count


def _read_scheduling(requested: Json, machine: MachineType, has_gpus: bool) -> Json:
    field = f"{_FIELD}.scheduling"
    model = requested.get("provisioningModel", "STANDARD")
    if model not in machine.models:
        raise invalid(f"{field}.provisioningModel", model, f"It is not available for {machine.name}.")
    spot = model == "SPOT"
    defaults = {
        "provisioningModel": model,
        "onHostMaintenance": "TERMINATE" if spot else "MIGRATE",
        "automaticRestart": not spot,
        "preemptible": spot,
    }
    scheduling = defaults | ({"instanceTerminationAction": "STOP"} if spot else {}) | requested
    migrates = scheduling["onHostMaintenance"] == "MIGRATE"
    if has_gpus and migrates:
        raise ApiError("badRequest", "Instances with guest accelerators do not support live migration.")
    if spot and (migrates or scheduling["automaticRestart"]):
        raise invalid(field, model, "Spot VMs need onHostMaintenance TERMINATE and no automatic restart.")
    if model == "RESERVATION_BOUND" and (migrates or "instanceTerminationAction" not in scheduling):
        raise invalid(field, model, "It needs onHostMaintenance TERMINATE and an instanceTerminationAction.")
    if model == "STANDARD" and "instanceTerminationAction" in scheduling:
        raise invalid(
            field, model, "instanceTerminationAction is not supported with this provisioning model."
        )
    if model == "STANDARD" and machine.name.startswith("e2-") and not migrates:
        why = "e2 instances do not support onHostMaintenance=TERMINATE unless they are preemptible."
        raise ApiError("badRequest", why)
    return scheduling


def _check_accounts(accounts: list[Json]) -> list[Json]:
    emails = [account.get("email", "") for account in accounts]
    if len(emails) > 1 or any(email != "default" and "@" not in email for email in emails):
        raise invalid(f"{_FIELD}.serviceAccounts", emails, "At most one service account, by its email.")
    return accounts
