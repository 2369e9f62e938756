"""Sends one bulk insert, and returns the machines that it made."""

import re
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fleet_provider.clouds.backoff import Fence
from fleet_provider.clouds.gcp import reservations
from fleet_provider.clouds.gcp.api import Api
from fleet_provider.clouds.gcp.errors import GANG_MISSED, constraints_in, failure_of, is_unknown
from fleet_provider.clouds.gcp.launch_request import MEETABLE, SHIELDED_VM, instance_properties
from fleet_provider.clouds.gcp.machines import Machines
from fleet_provider.clouds.gcp.network import Interfaces
from fleet_provider.clouds.protocol import LaunchRequest
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import digest
from fleet_provider.model.resources import Machine

if TYPE_CHECKING:
    from google.cloud.compute_v1 import Operation


def launch(
    api: Api, machines: Machines, request: LaunchRequest, interfaces: Interfaces, fence: Fence
) -> tuple[Machine, ...]:
    try:
        nums, made = _insert_as_allowed(api, request, interfaces, fence)
    except CloudError as error:
        if is_unknown(error):
            raise CloudError("unknown", error.code, error.message) from None
        if error.kind not in ("conflict", "reservation"):
            raise
        # Names outlive a request's id: these may be the machines of an earlier send.
        earlier = machines.named(request, request.nums)
        earlier = tuple(machine for machine in earlier if machine.state in ("pending", "running"))
        if len(earlier) < request.at_least:
            raise
        return earlier
    try:
        if made == len(nums):
            return _all(machines, request, nums)
        # Google does not say which ones it made, and a list may lag, so ask for each by name.
        return machines.named(request, nums)
    except CloudError as error:
        why = f"{made} machines were launched, but could not be listed. {error.message}"
        raise CloudError("transient", error.code, why) from None


def is_running(api: Api, fleet: str, zone: str) -> bool:
    """Returns whether a launch of the fleet is still running in the zone.

    Version 0.1 sent no prefix, so its launches show only once Google has begun on a single machine.
    """
    return any(
        (
            operation.operation_type == "bulkInsert"
            and operation.client_operation_id.startswith(_id_prefix(fleet))
        )
        or (
            operation.operation_type == "insert"
            and re.search(rf"/instances/{re.escape(fleet)}-[0-9]+$", operation.target_link)
        )
        for operation in api.items("ZoneOperations.list", zone=zone, filter='status != "DONE"')
    )


def _id_prefix(fleet: str) -> str:
    """Returns the start of the fleet's request ids. A bulk insert's operation names only that id."""
    return digest(fleet)[:8]


def _insert_as_allowed(
    api: Api, request: LaunchRequest, interfaces: Interfaces, fence: Fence
) -> tuple[Sequence[int], int]:
    """Gives way to each constraint that a refusal names. Reading them first would take more rights."""
    met: frozenset[str] = frozenset()
    while True:
        try:
            return _insert(api, request, interfaces, fence, met)
        except CloudError as error:
            if error.kind == "request" and SHIELDED_VM in met:
                why = (
                    f"{error.message} We asked for Secure Boot, as the constraint compute.{SHIELDED_VM} "
                    "demands. That takes a `gcp.image` that supports it, and a type that is not bare metal."
                )
                raise CloudError(error.kind, error.code, why) from None
            named = constraints_in(error.message) & MEETABLE
            if error.kind != "permission" or named <= met:
                raise
            met |= named
        fence()


def _insert(
    api: Api, request: LaunchRequest, interfaces: Interfaces, fence: Fence, constraints: frozenset[str]
) -> tuple[Sequence[int], int]:
    """Sends the insert. Returns the numbers that were asked for, and how many machines were made."""
    nums, zone = request.nums, request.offer.zone
    reserved = reservations.reread(api, request.reservation) if request.reservation else None
    if reserved and not reserved.specific_reservation_required:
        # Google would launch the rest at the on-demand price, and not say so.
        nums = nums[: reservations.room_in(reserved)]
        if len(nums) < request.at_least:
            why = f"{reserved.name} has room for {len(nums)} of the {request.at_least} machines."
            raise CloudError("reservation", "ReservationFull", why)
    body = {
        "count": len(nums),
        "min_count": request.at_least,
        "per_instance_properties": {f"{request.ownership.fleet}-{num}": {} for num in nums},
        "instance_properties": instance_properties(request, api.project, interfaces, reserved, constraints),
    }

    def judge(operation: "Operation") -> CloudError | None:
        failure = failure_of(operation)
        if failure is None or _made(operation):
            return None
        return _cause(api, operation, zone) or failure if failure.code == GANG_MISSED else failure

    insert = {"zone": zone, "bulk_insert_instance_resource_resource": body}
    # Google would answer the same request id with the refusal that it gave before.
    seed = uuid.uuid5(uuid.UUID(request.token), " ".join(sorted(constraints))).hex
    finished = api.write(
        "Instances.bulk_insert", insert, seed, judge, fence, _id_prefix(request.ownership.fleet)
    )
    made = _made(finished) or request.at_least
    if made < request.at_least:
        why = f"Google left {made} machines of a launch that failed. {failure_of(finished) or ''}"
        raise CloudError("transient", GANG_MISSED, why.strip())
    return nums, made


def _made(operation: "Operation") -> int:
    places = operation.instances_bulk_insert_operation_metadata.per_location_status.values()
    return sum(place.created_vm_count - place.deleted_vm_count for place in places)


def _cause(api: Api, gang: "Operation", zone: str) -> CloudError | None:
    """Returns why a bulk insert fell short, which only the operations of its single machines say."""
    group = f'operationGroupId = "{gang.operation_group_id}"'
    try:
        members = api.items("ZoneOperations.list", zone=zone, filter=group)
    except CloudError:
        return None
    return next((cause for cause in map(failure_of, members) if cause and cause.code != GANG_MISSED), None)


def _all(machines: Machines, request: LaunchRequest, nums: Sequence[int]) -> tuple[Machine, ...]:
    """Returns the machines of a complete launch. Any that the list does not show yet is pending."""
    ownership, offer, reservation = request.ownership, request.offer, request.reservation
    seen = {machine.num: machine for machine in machines.listed(request)}
    return tuple(
        seen.get(num)
        or Machine(
            backend="gcp",
            id=f"{ownership.fleet}-{num}",
            ownership=ownership,
            num=num,
            region=offer.region,
            zone=offer.zone,
            machine_type=offer.machine.name,
            state="pending",
            spot=offer.market == "spot",
            reservation=reservation.id if reservation and reservation.kind != "gcp-automatic" else None,
            placement_group=request.placement_group,
            launch=request.token,
        )
        for num in nums
    )
