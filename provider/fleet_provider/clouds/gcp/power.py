"""Stops, starts and resets VMs. It waits for each operation, as Google reports failures only there."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fleet_provider.clouds.backoff import Fence
from fleet_provider.clouds.gcp.api import Api, Request, each
from fleet_provider.clouds.gcp.machines import by_id, own
from fleet_provider.clouds.gcp.paths import name_of
from fleet_provider.clouds.threads import ParallelMap
from fleet_provider.model.backends import TRAITS
from fleet_provider.model.capacity import Offer
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.resources import Machine
from fleet_provider.planning.power.idle_rules import IdleNeeds
from fleet_provider.spec import CloudSpec

if TYPE_CHECKING:
    from google.cloud import compute_v1

_can_keep_ssd = TRAITS["gcp"].stop_keeps_local_ssd
_each_slow = ParallelMap(64)  # Each thread mostly waits, for minutes.


def stop(
    api: Api, machines: Sequence[Machine], discard_local_ssd: bool, fence: Fence
) -> dict[str, CloudError]:
    def request(vm: "compute_v1.Instance") -> Request:
        discards = discard_local_ssd or not _can_keep_ssd(name_of(vm.machine_type))
        return {**by_id(vm), "discard_local_ssd": discards} if _has_local_ssd(vm) else by_id(vm)

    return _on_each(api, "Instances.stop", machines, fence, request)


def start(api: Api, machines: Sequence[Machine], fence: Fence) -> dict[str, CloudError]:
    return _on_each(api, "Instances.start", machines, fence, by_id)


def reboot(api: Api, machine: Machine, fence: Fence) -> None:
    api.write("Instances.reset", by_id(own(api, machine)), fence=fence)


def with_local_ssd(api: Api, machines: Sequence[Machine]) -> tuple[Machine, ...]:
    found = each(lambda machine: _has_local_ssd(own(api, machine)), machines)
    return tuple(machine for machine, has_some in zip(machines, found, strict=True) if has_some)


def check_idle_needs(spec: CloudSpec, offer: Offer, needs: IdleNeeds) -> list[str]:
    """Returns warnings about the rights that an idle VM needs. Raises if it could only lose its SSDs."""
    account = spec.gcp.service_account
    if needs.keeps_ssd and not _can_keep_ssd(offer.machine.name):
        why = f"Google cannot keep the local SSDs of a stopped {offer.machine.name}."
        raise CloudError("request", "CannotKeepLocalSsd", f"{why} Set `autostop.discard_local_ssd`.")
    if needs.keeps_ssd and not account:
        raise CloudError(
            "request",
            "CannotKeepLocalSsd",
            f"To keep its local SSDs, a {offer.machine.name} must stop itself through Google's API. Set "
            "`gcp.service_account` to one with compute.instances.stop, or set `autostop.discard_local_ssd`.",
        )
    warnings = []
    if needs.keeps_ssd:
        warnings.append(
            f"`autostop` keeps the local SSDs, which Google bills for. {account} needs "
            "compute.instances.stop for that, and the project enough standard disk quota. Without either, "
            "an idle node keeps running."
        )
    if needs.ends:
        who = f"{account} needs" if account else "it needs a `gcp.service_account` with"
        warnings.append(
            f"For an idle node to delete itself, {who} compute.instances.delete. Without that it only "
            "stops, and its disk is still billed."
        )
    return warnings


def _has_local_ssd(vm: "compute_v1.Instance") -> bool:
    return any(disk.type_ == "SCRATCH" for disk in vm.disks)


def _on_each(
    api: Api,
    method: str,
    machines: Sequence[Machine],
    fence: Fence,
    request_for: Callable[["compute_v1.Instance"], Request],
) -> dict[str, CloudError]:
    def attempt(machine: Machine) -> CloudError | None:
        try:
            request = request_for(own(api, machine))
            fence()  # The lock may have been lost since the first machine of the batch.
            api.write(method, request, fence=fence)
        except CloudError as error:
            return error
        return None

    reasons = _each_slow(attempt, machines)
    return {machine.id: why for machine, why in zip(machines, reasons, strict=True) if why}
