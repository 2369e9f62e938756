"""The steps of a launch, in the order that the lifecycle takes them."""

import uuid

import pytest

from fleet_provider.clouds.gcp import GcpCloud
from fleet_provider.clouds.protocol import LaunchRequest
from fleet_provider.model.capacity import Offer
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Ownership, Progress
from fleet_provider.spec import load_spec

REGION, ZONE = "us-central1", "us-central1-a"
OWNERSHIP = Ownership("train", "0123456789abcdef", "aaaaaaaaaaaaaaaa", "acme/ml/prod/train")
HEIR = Ownership("train", "fedcba9876543210", "bbbbbbbbbbbbbbbb", "acme/ml/dev/train")
BEGUN = Progress(finished=False, beat=1, applied="spec")


class Driver:
    def __init__(self, ownership=OWNERSHIP, **fields):
        self.ownership = ownership
        self.spec = load_spec({"nodes": 2, **fields})
        self.cloud = GcpCloud(self.spec.gcp)

    def offer(self, machine_type="n2-standard-2", zone=ZONE, market="on-demand", gpus=None):
        region = zone.rpartition("-")[0]
        named = [each for each in self.cloud.catalog(region) if each.name == machine_type]
        machine = next(each for each in named if gpus is None or (each.gpus and each.gpus.count == gpus))
        return Offer("gcp", region, zone, machine, market)

    def check_launch(self, *args, **kwargs):
        return self.cloud.check_launch(self.spec, self.offer(*args, **kwargs), None, None)

    def open_firewall(self, region=REGION):
        return self.cloud.open_firewall(self.ownership, BEGUN, self.spec, region)

    def request(self, offer=None, reservation=None, group=None, nums=(0, 1), at_least=None):
        offer = offer or self.offer()
        site = self.cloud.check_launch(self.spec, offer, reservation, None)
        least, token = at_least or len(nums), uuid.uuid4().hex
        return LaunchRequest(
            self.ownership,
            self.spec,
            offer,
            site,
            reservation,
            group,
            nums,
            least,
            "#cloud-config\n{}",
            token,
        )

    def launch(self, *args, **kwargs):
        return self.cloud.launch(self.request(*args, **kwargs))

    def reserved(self, reference, **kwargs):
        (reservation,) = self.cloud.reservations(reference, [REGION])
        gpus = reservation.attached_gpus and reservation.attached_gpus.count
        offer = self.offer(reservation.machine_type, reservation.zone, "reserved", gpus)
        return self.request(offer, reservation, **{"group": reservation.placement_group, **kwargs})

    def list_resources(self):
        return self.cloud.list_resources([REGION], self.ownership.fleet)


def refusal(call, *args, **kwargs):
    with pytest.raises(CloudError) as caught:
        call(*args, **kwargs)
    return caught.value


def calls(sandbox, action):
    return [call for call in sandbox.faults.calls if call.action == action]
