"""Sends one RunInstances request, and returns the machines that it made."""

import time
from contextlib import suppress
from dataclasses import replace

from fleet_provider.clouds.aws import catalog, images, interfaces, inventory, network, placement, tags
from fleet_provider.clouds.aws.api import Api, Record, each, filters
from fleet_provider.clouds.aws.errors import is_unknown, may_have_acted
from fleet_provider.clouds.aws.firewall import Firewalls
from fleet_provider.clouds.aws.launch_request import LaunchContext, parameters
from fleet_provider.clouds.aws.machines import NOT_FOUND, describe, launch_places, machine
from fleet_provider.clouds.backoff import Fence, with_backoff
from fleet_provider.clouds.protocol import LaunchRequest
from fleet_provider.model.capacity import Offer
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.resources import Machine
from fleet_provider.spec import CloudSpec

_LAG_SETTLES = 2  # Two minutes by default, which is as long as IAM may take to reach EC2.
_LONGEST_PAUSE = 8.0
_PROFILE_LAG = ("invalid iam instance profile", "has no associated iam roles")
_PROFILE_REMEDY = " Check `aws.instance_profile`, and that the profile has a role."
# Other codes than the usual ones, with which AWS may deny knowing a new group.
_GROUP_LAG = ("InvalidSecurityGroupID.NotFound", "InvalidPlacementGroup.NotFound")
_ABSENCE = ("unknown", "not exist", "not found", "not available", "pending")


def launch(api: Api, firewalls: Firewalls, request: LaunchRequest, fence: Fence) -> tuple[Machine, ...]:
    context = _context(api, firewalls, request)
    try:
        instances = _run_when_known(api, request, context, fence)
    except CloudError as error:
        if error.code != "VolumeTypeNotAvailableInZone":
            raise
        # Some Local Zones have no gp3, and no call tells which.
        fence()
        instances = _run_when_known(api, request, replace(context, volume_type="gp2"), fence)
    places = launch_places(instances)
    launched = [
        machine(found, request.ownership, request.nums[places[found["InstanceId"]]], request.offer.region)
        for found in instances
    ]
    if any(places[found["InstanceId"]] != found.get("AmiLaunchIndex", 0) for found in instances):
        _tag_own_numbers(api, request, launched)
    # The reply may not show the tags yet.
    return tuple(replace(made, launch=request.token) for made in sorted(launched, key=lambda made: made.num))


def interfaces_for(api: Api, spec: CloudSpec, offer: Offer) -> tuple[interfaces.Interface, ...]:
    if spec.placement != "cluster":
        return interfaces.PLAIN
    name = offer.machine.name
    return interfaces.cluster_layout(catalog.network_of(api, offer.region, name), name)


def _context(api: Api, firewalls: Firewalls, request: LaunchRequest) -> LaunchContext:
    offer, reservation = request.offer, request.reservation
    inherited = reservation.placement_group if reservation else None
    return LaunchContext(
        image=images.resolve(api, offer.region, request.prerequisites.image),
        # A replay must name the same subnet, although its own machines have since taken addresses.
        subnet_id=api.once(("launch subnet", request.token, offer.zone), lambda: _subnet_id(api, request)),
        security_group_id=firewalls.id_of(request.ownership, offer.region),
        interfaces=interfaces_for(api, request.spec, offer),
        shared_group_id=placement.shared_id(api, offer.region, inherited)
        if inherited and inherited == request.placement_group
        else None,
    )


def _subnet_id(api: Api, request: LaunchRequest) -> str:
    spec, region, zone = request.spec, request.offer.region, request.offer.zone
    choices = network.subnets_in(api, spec.aws, region, zone)
    if len(choices) == 1:
        return choices[0].id
    if spec.placement == "cluster":
        # EFA traffic does not cross subnets.
        peers = describe(api, region, tags.ownership_filters(request.ownership))
        used = {peer.get("SubnetId") for peer in peers if peer["State"]["Name"] != "shutting-down"}
        choices = [subnet for subnet in choices if subnet.id in used] or choices
    return network.best_subnet(network.recounted(api, region, choices), spec, len(request.nums)).id


def _run_when_known(api: Api, request: LaunchRequest, context: LaunchContext, fence: Fence) -> list[Record]:
    """Repeats a launch while EC2 denies knowing its instance profile or a group, as those may be new."""
    limit = _LAG_SETTLES * request.spec.timeouts.settle
    deadline, pause = time.monotonic() + limit, 0.1
    while True:
        try:
            return _run(api, request.offer.region, parameters(request, context), fence)
        except CloudError as error:
            if not (_is_about_profile(error) or _is_about_new_group(error, request.placement_group)):
                raise
            if time.monotonic() >= deadline:
                remedy = _PROFILE_REMEDY if _is_about_profile(error) else ""
                message = f"{error.message.rstrip('.')}. AWS still said so after {limit:g} s.{remedy}"
                raise CloudError(error.kind, error.code, message) from None
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
        fence()


def _is_about_profile(error: CloudError) -> bool:
    return error.code == "InvalidParameterValue" and any(
        text in error.message.lower() for text in _PROFILE_LAG
    )


def _is_about_new_group(error: CloudError, placement_group: str | None) -> bool:
    if error.code == "InvalidParameterValue" and placement_group and placement_group in error.message:
        return any(text in error.message.replace(placement_group, "").lower() for text in _ABSENCE)
    return error.code in _GROUP_LAG


def _tag_own_numbers(api: Api, request: LaunchRequest, launched: list[Machine]) -> None:
    """Gives each machine its own number in place of the launch's list, which needs launch indexes."""
    emptied = dict.fromkeys(tags.of_nums(request.nums), "")
    # Without these tags the numbers still hold for as long as AWS lists all of the launch.
    with suppress(CloudError):
        each(
            lambda made: inventory.write(api, emptied | tags.of_nums([made.num]), made.region, [made.id]),
            launched,
        )


def _run(api: Api, region: str, request: Record, fence: Fence) -> list[Record]:
    """Send a launch until it has a clear answer. Its token makes that safe."""
    in_doubt = False

    def send() -> list[Record]:
        nonlocal in_doubt
        try:
            return list(api.attempt(region, "ec2:RunInstances", **request)["Instances"])
        except CloudError as error:
            in_doubt = in_doubt or may_have_acted(error)
            raise

    try:
        instances = with_backoff(send, fence)
    except CloudError as error:
        if error.code == "IdempotentInstanceTerminated":
            if found := describe(api, region, filters({"client-token": request["ClientToken"]})):
                return found
        elif is_unknown(error) and not in_doubt:
            raise CloudError("unknown", error.code, error.message) from None
        elif not (in_doubt and (error.could_not_ask or is_unknown(error))):
            raise
        # A replay that was refused outright says nothing about what the first request did.
        raise CloudError("transient", error.code, error.message) from None
    for instance in instances:
        api.just_made(instance["InstanceId"], NOT_FOUND)
    return instances
