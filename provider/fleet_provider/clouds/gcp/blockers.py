"""Finds what would make a fleet's delete fail half-way, or take a volume with it. Changes nothing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fleet_provider.clouds.gcp.api import Api
from fleet_provider.clouds.gcp.machines import deleted_with, machine_of
from fleet_provider.clouds.gcp.paths import name_of, part_of
from fleet_provider.clouds.gcp.tags import FLEET_LABEL
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.resources import CloudResources

if TYPE_CHECKING:
    from google.cloud import compute_v1


def find(api: Api, held: CloudResources) -> tuple[str, ...]:
    """Finds the blockers in one list. Other people's machines matter only if the fleet has a policy."""
    policies = {
        (support_resource.region, support_resource.id)
        for support_resource in held.support_resources
        if support_resource.kind == "placement"
    }
    if not policies and not held.alive:
        return ()
    matching = {} if policies else {"filter": f"labels.{FLEET_LABEL}:*"}
    try:
        listed = api.everywhere("Instances.aggregated_list", "instances", **matching)
    except CloudError as error:
        if error.kind != "permission":
            raise
        return ()
    ids = {ownership.id for ownership in held.ownerships}
    return tuple(sentence for vm in listed for sentence in _blockers(vm, api.project, ids, policies))


def _blockers(
    vm: "compute_v1.Instance", project: str, ids: set[str], policies: set[tuple[str, str]]
) -> Iterator[str]:
    zone, machine = name_of(vm.zone), machine_of(vm, None, project)
    if machine and machine.ownership.id in ids:
        if vm.deletion_protection:
            yield (
                f"VM {vm.name} has deletion protection. Turn it off with `gcloud compute instances update "
                f"{vm.name} --project {project} --zone {zone} --no-deletion-protection`."
            )
        for disk in deleted_with(vm):
            yield (
                f"Disk {name_of(disk.source)} would be deleted with VM {vm.name}. Keep it with `gcloud "
                f"compute instances set-disk-auto-delete {vm.name} --project {project} --zone {zone} "
                f"--device-name {disk.device_name} --no-auto-delete`."
            )
        return
    for link in vm.resource_policies:
        if (part_of(link, "regions"), name_of(link)) in policies:
            yield (
                f"VM {vm.name} in {zone} uses the fleet's placement policy {name_of(link)}. "
                "Remove the policy from it, or delete it."
            )
