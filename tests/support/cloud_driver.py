"""Drives an adapter as the lifecycle does, one step at a time."""

import secrets
from dataclasses import dataclass, replace

import pytest

from fleet_provider.clouds.protocol import Cloud, LaunchRequest
from fleet_provider.model.capacity import Offer
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Holder, Ownership, Progress
from fleet_provider.spec import AwsOptions, GcpOptions, load_spec
from tests.support.polling import eventually

OWNERSHIP = Ownership("train", "0123456789abcdef", "aaaaaaaaaaaaaaaa", "acme/ml/dev/train")
OTHER = Ownership("train", "fedcba9876543210", "bbbbbbbbbbbbbbbb", "acme/ml/prod/train")
STARTED = Progress(finished=False, beat=1_700_000_000, applied="cccccccccccccccc", login="dddddddddddddddd")
HOLDER = Holder("1111111111111111", "dev1@laptop", "update", 1_700_000_000)
RIVAL = Holder("2222222222222222", "dev2@desk", "destroy", 1_700_000_005)


def spec_with(**fields):
    return load_spec({"nodes": 1, **fields})


def refusal(call, *arguments, **keywords):
    with pytest.raises(CloudError) as caught:
        call(*arguments, **keywords)
    return caught.value


@dataclass(frozen=True)
class Driver:
    cloud: Cloud
    region: str
    zone: str
    machine_type: str

    def offer(self, machine_type=None, market="on-demand", zone=None):
        name = machine_type or self.machine_type
        machine = next(kind for kind in self.cloud.catalog(self.region) if kind.name == name)
        return Offer(self.cloud.backend, self.region, zone or self.zone, machine, market)

    def reservation(self, reference):
        (found,) = self.cloud.reservations(reference, [self.region])
        return found

    def open(self, spec=None, ownership=OWNERSHIP, progress=STARTED):
        return self.cloud.open_firewall(ownership, progress, spec or spec_with(), self.region)

    def lock(self, holder=HOLDER, ownership=OWNERSHIP, spec=None, network=""):
        return self.cloud.take_lock(ownership, holder, spec or spec_with(), self.region, network)

    def request(self, nums=(0,), *, spec=None, offer=None, ownership=OWNERSHIP, reservation=None, **changes):
        """Opens the firewall, and returns a launch that is ready to send."""
        spec = spec or spec_with()
        if reservation:
            offer = self.offer(reservation.machine_type, "reserved", reservation.zone)
        offer = offer or self.offer()
        prerequisites = self.cloud.check_launch(spec, offer, reservation, None)
        self.open(spec, ownership)
        launch = LaunchRequest(
            ownership=ownership,
            spec=spec,
            offer=offer,
            prerequisites=prerequisites,
            reservation=reservation,
            placement_group=reservation.placement_group if reservation else None,
            nums=tuple(nums),
            at_least=len(nums),
            user_data="#cloud-config\nssh_pwauth: false\n",
            token=secrets.token_hex(16),
        )
        return replace(launch, **changes)

    def held(self, fleet=OWNERSHIP.fleet):
        return self.cloud.list_resources([self.region], fleet)

    def run(self, nums=(0,), **options):
        """Launches, and returns those machines once they are running."""
        request = self.request(nums, **options)
        ids = {machine.id for machine in self.cloud.launch(request)}

        def running():
            found = [
                m for m in self.held(request.ownership.fleet).machines if m.id in ids and m.state == "running"
            ]
            return sorted(found, key=lambda machine: machine.num) if len(found) == len(ids) else None

        return eventually(running)

    def end_machines(self, fleet=OWNERSHIP.fleet):
        assert self.cloud.terminate(self.held(fleet).alive) == {}
        eventually(lambda: all(machine.state == "ended" for machine in self.held(fleet).machines))

    def destroy(self, fleet=OWNERSHIP.fleet):
        self.end_machines(fleet)
        for support_resource in sorted(
            self.held(fleet).support_resources,
            key=lambda support_resource: support_resource.progress is not None,
        ):
            self.cloud.remove(support_resource)


def new_driver(backend):
    if backend == "aws":
        from fleet_provider.clouds.aws import AwsCloud

        return Driver(AwsCloud(AwsOptions()), "us-east-1", "us-east-1a", "g6.xlarge")
    from fleet_provider.clouds.gcp import GcpCloud

    return Driver(GcpCloud(GcpOptions()), "us-central1", "us-central1-a", "g2-standard-8")


@pytest.fixture(params=["aws", "gcp"])
def backend(request):
    return request.param
