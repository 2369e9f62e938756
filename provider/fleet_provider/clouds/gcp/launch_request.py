"""Builds the instance properties of a launch, as a pure function of what was looked up."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from fleet_provider.clouds.gcp import series
from fleet_provider.clouds.gcp.firewall import network_tag
from fleet_provider.clouds.gcp.network import Interfaces, Subnet
from fleet_provider.clouds.gcp.paths import name_of
from fleet_provider.clouds.gcp.reservations import affinity_value
from fleet_provider.clouds.gcp.settings import SCOPE
from fleet_provider.clouds.gcp.tags import LAUNCH_LABEL, labels_of
from fleet_provider.clouds.protocol import LaunchRequest
from fleet_provider.spec import CloudSpec

if TYPE_CHECKING:
    from google.cloud import compute_v1

Fields = dict[str, Any]

_RESERVATION_KEY = "compute.googleapis.com/reservation-name"
_METADATA = {"enable-guest-attributes": "TRUE", "enable-oslogin": "FALSE", "block-project-ssh-keys": "TRUE"}
_NO_PLATFORM = ("", "any cpu platform", "automatic")  # How a reservation shows that none was chosen.

_FORBIDDEN_KEYS = {
    "requireOsLogin": "enable-oslogin",
    "disableGuestAttributesAccess": "enable-guest-attributes",
}
SHIELDED_VM = "requireShieldedVm"
MEETABLE = frozenset({*_FORBIDDEN_KEYS, SHIELDED_VM})
"""The organisation's constraints that a launch can give way to."""


def network_tags(fleet: str, spec: CloudSpec) -> list[str]:
    return list(dict.fromkeys([network_tag(fleet), *spec.gcp.network_tags]))


def instance_properties(
    launch: LaunchRequest,
    project: str,
    interfaces: Interfaces,
    reserved: "compute_v1.Reservation | None",
    constraints: Collection[str] = (),
) -> Fields:
    """Types and policies go by bare name: a bulk insert answers a URL with what looks like an outage."""
    spec, machine = launch.spec, launch.offer.machine
    labels = {**spec.tags, **labels_of(launch.ownership), LAUNCH_LABEL: launch.token}
    boot = {
        "source_image": launch.prerequisites.image,
        "disk_size_gb": launch.prerequisites.disk_gb,
        "disk_type": series.disk_type(machine.name),
        "labels": labels,
    }
    forbidden = {_FORBIDDEN_KEYS.get(name) for name in constraints}
    metadata = {key: value for key, value in _METADATA.items() if key not in forbidden}
    metadata["user-data"] = launch.user_data
    fields: Fields = {
        "machine_type": machine.name,
        "labels": labels,
        "tags": {"items": network_tags(launch.ownership.fleet, spec)},
        "disks": [{"boot": True, "auto_delete": True, "type_": "PERSISTENT", "initialize_params": boot}],
        "network_interfaces": list(_interfaces(launch, interfaces)),
        "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
        "scheduling": _scheduling(launch),
        "resource_policies": [launch.placement_group] if launch.placement_group else [],
    }
    if SHIELDED_VM in constraints:
        features = ("enable_secure_boot", "enable_vtpm", "enable_integrity_monitoring")
        fields["shielded_instance_config"] = dict.fromkeys(features, True)
    if spec.gcp.service_account:
        fields["service_accounts"] = [{"email": spec.gcp.service_account, "scopes": [SCOPE]}]
    if machine.gpus and series.takes_attached_gpus(machine.name):
        card = series.attached_type(machine.gpus)
        fields["guest_accelerators"] = [{"accelerator_type": card, "accelerator_count": machine.gpus.count}]
    if launch.reservation and reserved:
        fields |= _matching(reserved, affinity_value(launch.reservation, project))
        fields["disks"] += _local_ssds(reserved)
    return fields


def _interfaces(launch: LaunchRequest, interfaces: Interfaces) -> Iterator[Fields]:
    nic_type = series.nic_type(launch.offer.machine.name)
    first = _interface(interfaces.first, nic_type)
    if launch.spec.gcp.public_ips:
        first["access_configs"] = [{"type_": "ONE_TO_ONE_NAT", "name": "External NAT"}]
    yield first
    yield from (_interface(subnet, nic_type) for subnet in interfaces.extra)
    yield from (_interface(subnet, "MRDMA") for subnet in interfaces.rdma)


def _interface(subnet: Subnet, nic_type: str | None) -> Fields:
    stack = None if subnet.has_ipv4 else "IPV6_ONLY"
    return {"network": subnet.network, "subnetwork": subnet.path, "nic_type": nic_type, "stack_type": stack}


def _scheduling(launch: LaunchRequest) -> Fields:
    machine = launch.offer.machine
    # Google's default, STOP, would leave the disk to be paid for.
    ending = {"on_host_maintenance": "TERMINATE", "instance_termination_action": "DELETE"}
    if launch.offer.market == "spot":
        return ending | {"provisioning_model": "SPOT", "automatic_restart": False}
    if launch.reservation and launch.reservation.kind == "gcp-dense":
        return ending | {"provisioning_model": "RESERVATION_BOUND"}
    if machine.gpus or launch.placement_group or not series.can_migrate(machine.name):
        return {"on_host_maintenance": "TERMINATE"}
    return {}


def _matching(reserved: "compute_v1.Reservation", target: str) -> Fields:
    shape = reserved.specific_reservation.instance_properties
    affinity: Fields = {"consume_reservation_type": "ANY_RESERVATION"}
    if reserved.specific_reservation_required:
        affinity = {
            "consume_reservation_type": "SPECIFIC_RESERVATION",
            "key": _RESERVATION_KEY,
            "values": [target],
        }
    return {
        "reservation_affinity": affinity,
        "min_cpu_platform": None
        if shape.min_cpu_platform.lower() in _NO_PLATFORM
        else shape.min_cpu_platform,
        "guest_accelerators": [
            {"accelerator_type": name_of(card.accelerator_type), "accelerator_count": card.accelerator_count}
            for card in shape.guest_accelerators
        ],
    }


def _local_ssds(reserved: "compute_v1.Reservation") -> list[Fields]:
    return [
        {
            "type_": "SCRATCH",
            "auto_delete": True,
            "interface": disk.interface or None,
            "initialize_params": {"disk_type": "local-ssd", "disk_size_gb": disk.disk_size_gb or None},
        }
        for disk in reserved.specific_reservation.instance_properties.local_ssds
    ]
