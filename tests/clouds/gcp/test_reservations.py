from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from google.cloud.compute_v1 import Instance

from fleet_provider.clouds.gcp.reservations import affinity_value, consumed_by
from tests.clouds.gcp.driver import REGION, calls, refusal


@pytest.mark.parametrize(
    ("reference", "kind", "policy", "model"),
    [
        ("h100-plain", "gcp-specific", None, "STANDARD"),
        ("h100-compact", "gcp-specific", "reserved-policy", "STANDARD"),
        ("h200-dense", "gcp-dense", None, "RESERVATION_BOUND"),
        ("l4-auto", "gcp-automatic", None, "STANDARD"),
        ("projects/central/reservations/gpu-a", "gcp-specific", None, "STANDARD"),
        ("projects/team-a/zones/us-central1-a/reservations/h100-plain", "gcp-specific", None, "STANDARD"),
    ],
)
def test_each_kind_of_reservation_is_consumed(sandbox, fleet, reference, kind, policy, model):
    request = fleet.reserved(reference)
    reservation = request.reservation
    assert (reservation.kind, reservation.placement_group, reservation.available) == (kind, policy, 4)
    machines = fleet.cloud.launch(request)
    assert [(each.reservation, each.placement_group) for each in machines] == [(reservation.id, policy)] * 2
    found = {
        (vm.project, vm.consumed_reservation, vm.scheduling["provisioningModel"])
        for vm in sandbox.gcp.instances()
    }
    assert found == {("team-a", reservation.id, model)}
    assert fleet.cloud.reservations(reference, [REGION])[0].available == 2
    assert not fleet.list_resources().support_resources


@pytest.mark.parametrize("name", ["h200-dense", "projects/central/reservations/gpu-a"])
def test_a_block_is_passed_on_in_the_affinity(fleet, name):
    reference = f"{name}/reservationBlocks/block-0001"
    (reservation,) = fleet.cloud.reservations(reference, [REGION])
    assert reservation.id == fleet.cloud.reservations(name, [REGION])[0].id
    assert affinity_value(reservation, "team-a") == reference


def test_a_consumed_reservation_is_recognised_by_its_projects_number():
    consumed = {"consumed_reservation": "projects/4711/zones/us-central1-a/reservations/gpu-a"}
    affinity = {
        "consume_reservation_type": "SPECIFIC_RESERVATION",
        "values": ["projects/central/reservations/gpu-a"],
    }
    instance = Instance(
        zone="us-central1-a",
        reservation_affinity=affinity,
        resource_status={"reservation_consumption_info": consumed},
    )
    assert consumed_by(instance, "team-a") == "projects/central/zones/us-central1-a/reservations/gpu-a"


def test_the_launch_repeats_the_reservations_hardware(sandbox, fleet):
    hardware = {
        "gpu": "nvidia-tesla-t4",
        "gpu_count": 2,
        "local_ssds": 2,
        "min_cpu_platform": "Intel Skylake",
    }
    sandbox.gcp.add_reservation(name="t4", machine_type="n1-standard-4", **hardware)
    request = fleet.reserved("t4", nums=(0,))
    assert (request.reservation.attached_gpus.name, request.reservation.attached_gpus.count) == ("T4", 2)
    assert fleet.cloud.launch(request)[0].reservation == request.reservation.id


def test_a_name_in_several_zones_gives_one_reservation_each(sandbox, fleet):
    sandbox.gcp.add_reservation(
        name="h100-plain", machine_type="a3-highgpu-8g", zone="us-east4-b", assured_count=1
    )
    found = fleet.cloud.reservations("h100-plain", ["us-east4", REGION])
    assert [(each.zone, each.total, each.available) for each in found] == [
        ("us-east4-b", 4, 1),
        ("us-central1-a", 4, 4),
    ]


@pytest.mark.parametrize(
    "reference", ["absent", "gpu-a", "arn:aws:resource-groups:us-east-1:1:group/g", 'a" OR name:*']
)
def test_what_google_does_not_know_is_nothing(fleet, reference):
    assert fleet.cloud.reservations(reference, [REGION]) == ()


def test_states_keep_googles_own_word(sandbox, fleet):
    states = {
        "CREATING": "not-started",
        "INACTIVE": "not-started",
        "DELETING": "ended",
        "INVALID": "unusable",
    }
    for status, state in (states | dict.fromkeys(("DEGRADED", "UPDATING", "NEVER_SEEN"), "active")).items():
        sandbox.gcp.set_reservation_status("h100-plain", status)
        (found,) = fleet.cloud.reservations("h100-plain", [REGION])
        assert (found.state, found.cloud_state) == (state, status)


def test_a_calendar_reservation_has_not_started_while_it_is_empty(sandbox, fleet):
    start = datetime.now(UTC) + timedelta(days=4)
    calendar = {"machine_type": "a4-highgpu-8g", "dense": True, "delete_at": start + timedelta(days=1)}
    sandbox.gcp.add_reservation(name="week", starts_at=start, **calendar)
    sandbox.gcp.add_reservation(name="broken", status="DEGRADED", assured_count=0, **calendar)

    def seen(name):
        (found,) = fleet.cloud.reservations(name, [REGION])
        return found.state, found.starts_at, found.total

    assert (seen("week"), seen("broken")) == (("not-started", start, 4), ("active", None, 4))
    sandbox.faults.add(action="futureReservations.list", effect="deny")
    assert seen("week") == ("not-started", None, 0)
    sandbox.gcp.start_reservation("week")
    assert seen("week") == ("active", None, 4)


def test_a_shared_reservations_owner_may_go_by_its_number(sandbox, fleet):
    request = fleet.reserved(
        f"projects/{sandbox.gcp.project_number('central')}/reservations/gpu-a", nums=(0,)
    )
    (machine,) = fleet.cloud.launch(request)
    assert machine.reservation == request.reservation.id == sandbox.gcp.instances()[0].consumed_reservation


def test_only_a_dense_reservation_takes_its_machines_back(sandbox, fleet):
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    sandbox.gcp.add_reservation(name="dense", machine_type="a3-ultragpu-8g", dense=True, delete_at=end)
    sandbox.gcp.add_reservation(name="plain", machine_type="a3-highgpu-8g", delete_at=end)
    dense, plain = (fleet.cloud.reservations(name, [REGION])[0] for name in ("dense", "plain"))
    assert (dense.ends_at, dense.reclaimed_at, plain.ends_at, plain.reclaimed_at) == (end, end, end, None)


@pytest.mark.parametrize("reference", ["h100-plain", "l4-auto"])
def test_a_full_reservation_does_not_spill_over(sandbox, fleet, reference):
    request = fleet.reserved(reference, nums=tuple(range(5)))
    assert refusal(fleet.cloud.launch, request).kind == "reservation"
    assert not sandbox.gcp.instances()
    some = replace(request, at_least=1, token="1" * 32)
    machines = fleet.cloud.launch(some)
    assert [each.reservation for each in machines] == [request.reservation.id] * 4
    assert fleet.cloud.launch(some) == machines


def test_a_reservation_that_vanished_launches_nothing(sandbox, fleet):
    request = fleet.reserved("l4-auto")
    sandbox.gcp.remove_reservation("l4-auto")
    assert refusal(fleet.cloud.launch, request).kind == "reservation"
    assert not calls(sandbox, "instances.bulkInsert")
