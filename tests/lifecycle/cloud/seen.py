"""What the sandbox's clouds hold and were asked, in the same terms for both."""

from dataclasses import dataclass

import pytest

from fleet_provider.errors import FleetError

LAUNCH = {"aws": "RunInstances", "gcp": "instances.bulkInsert"}
SMALL = {"aws": "m7i.large", "gcp": "n2-standard-2"}
REGIONS = {"aws": ("us-east-1", "us-west-2"), "gcp": ("us-central1", "us-east4")}
ZONES = {
    "aws": ("us-east-1a", "us-east-1b", "us-east-1c"),
    "gcp": ("us-central1-a", "us-central1-b", "us-central1-c"),
}
both_clouds = pytest.mark.parametrize("cloud", ["aws", "gcp"])


@dataclass(frozen=True)
class Vm:
    zone: str
    type: str
    market: str
    reservation: str | None
    group: str | None


def small(cloud, **fields):
    """A fleet of the quickest kind to launch: small machines that nobody logs in to."""
    return {"backends": [cloud], "instance_types": [SMALL[cloud]], "nodes": 1, "readiness": "cloud"} | fields


def vms(sandbox):
    on_aws = [
        Vm(one.zone, one.type, one.lifecycle or "standard", one.reservation, one.placement_group)
        for one in sandbox.aws.instances()
    ]
    return on_aws + [
        Vm(
            one.zone,
            one.machine_type,
            one.scheduling["provisioningModel"].lower(),
            _name(one.consumed_reservation),
            _name(next(iter(one.policies), None)),
        )
        for one in sandbox.gcp.instances()
    ]


def zones(sandbox):
    return sorted(vm.zone for vm in vms(sandbox))


def own_groups(sandbox):
    on_aws = [group.name for group in sandbox.aws.placement_groups() if group.client_made]
    return on_aws + [policy.name for policy in sandbox.gcp.policies() if policy.made_by_client]


def launches(sandbox):
    return [call for call in sandbox.faults.calls if call.action in LAUNCH.values()]


def changes(sandbox):
    return [call.action for call in sandbox.faults.calls if call.mutating]


def limit(sandbox, cloud, *counts):
    """How many small machines each zone of the first region holds."""
    for zone, count in zip(ZONES[cloud], counts, strict=True):
        if cloud == "aws":
            sandbox.aws.set_capacity(zone, SMALL[cloud], count)
        else:
            sandbox.gcp.set_capacity(zone, count, SMALL[cloud])


def refusal(command, **fields):
    with pytest.raises(FleetError) as caught:
        command(**fields)
    return str(caught.value)


def _name(path):
    return path and path.rpartition("/")[2]
