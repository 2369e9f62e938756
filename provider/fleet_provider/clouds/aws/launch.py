"""Sends one RunInstances request, and returns the machines that it made."""

from dataclasses import replace

from fleet_provider.clouds.aws import catalog, images, interfaces, network, placement
from fleet_provider.clouds.aws.api import Api, Record, filters
from fleet_provider.clouds.aws.errors import may_have_acted
from fleet_provider.clouds.aws.firewall import Firewalls
from fleet_provider.clouds.aws.launch_request import LaunchContext, parameters
from fleet_provider.clouds.aws.machines import NOT_FOUND, describe, machine
from fleet_provider.clouds.backoff import Fence, with_backoff
from fleet_provider.clouds.protocol import LaunchRequest
from fleet_provider.model.capacity import Offer
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.resources import Machine
from fleet_provider.spec import CloudSpec


def launch(api: Api, firewalls: Firewalls, request: LaunchRequest, fence: Fence) -> tuple[Machine, ...]:
    region = request.offer.region
    launched = [
        machine(instance, request.ownership, request.nums[instance.get("AmiLaunchIndex", 0)], region)
        for instance in _run(api, region, parameters(request, _context(api, firewalls, request)), fence)
    ]
    # The reply may not show the tags yet.
    return tuple(replace(made, launch=request.token) for made in sorted(launched, key=lambda made: made.num))


def interfaces_for(api: Api, spec: CloudSpec, offer: Offer) -> tuple[interfaces.Interface, ...]:
    if spec.placement != "cluster":
        return interfaces.PLAIN
    return interfaces.cluster_layout(catalog.network_of(api, offer.region, offer.machine.name))


def _context(api: Api, firewalls: Firewalls, request: LaunchRequest) -> LaunchContext:
    offer, reservation = request.offer, request.reservation
    inherited = reservation.placement_group if reservation else None
    return LaunchContext(
        image=images.resolve(api, offer.region, request.prerequisites.image),
        subnet_id=network.subnet(api, request.spec.aws, offer.region, offer.zone).id,
        security_group_id=firewalls.id_of(request.ownership, offer.region),
        interfaces=interfaces_for(api, request.spec, offer),
        shared_group_id=placement.shared_id(api, offer.region, inherited)
        if inherited and inherited == request.placement_group
        else None,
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
        elif not (in_doubt and error.could_not_ask):
            raise
        # A replay that was refused outright says nothing about what the first request did.
        raise CloudError("transient", error.code, error.message) from None
    for instance in instances:
        api.just_made(instance["InstanceId"], NOT_FOUND)
    return instances
