"""The organisation's policy constraints that judge a new VM."""

from fleet_sandbox.gcp.errors import ApiError
from fleet_sandbox.gcp.power import has_guest_attributes
from fleet_sandbox.gcp.state import Instance
from fleet_sandbox.gcp.world import Constraint, GcpWorld


def enforce(world: GcpWorld, vm: Instance) -> None:
    """Like Google, it names only the first constraint that the VM breaks."""
    disables_os_login = vm.metadata.get("enable-oslogin", "TRUE").upper() != "TRUE"
    broken: dict[Constraint, bool] = {
        "compute.requireOsLogin": disables_os_login,
        "compute.managed.requireOsLogin": disables_os_login,
        "compute.managed.disableGuestAttributesAccess": has_guest_attributes(vm),
        "compute.requireShieldedVm": not vm.secure_boot,
        "compute.vmExternalIpAccess": vm.nics[0].access_config is not None,
    }
    for name in world.constraints:
        if broken[name] and ".managed." in name:
            raise ApiError("badRequest", f'Operation denied by org policy: ["constraints/{name}"]')
        if broken[name]:
            why = f"Constraint constraints/{name} violated for project projects/{vm.project}."
            raise ApiError("conditionNotMet", why)
