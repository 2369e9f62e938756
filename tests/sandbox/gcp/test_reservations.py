import re

import pytest

from tests.sandbox.gcp.client import BOUND, REGION, SPOT, ZONE, Client, machine, outcome, reserved

SHARED = "projects/central/reservations/gpu-a"
ULTRA = "a3-ultragpu-8g"
BLOCK = "h200-dense/reservationBlocks/block-0001"
POLICY_PATH = f"projects/team-a/regions/{REGION}/resourcePolicies/reserved-policy"


def consumed(cloud):
    vms = cloud.call("Instances.list", zone=ZONE)
    return [vm.resource_status.reservation_consumption_info.consumed_reservation.split("/")[-1] for vm in vms]


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        (reserved("h100-plain"), "h100-plain"),
        (reserved("h100-compact", resourcePolicies=["reserved-policy"]), "h100-compact"),
        (reserved("h100-compact", resourcePolicies=[POLICY_PATH]), "h100-compact"),
        (reserved("h200-dense", ULTRA, scheduling=BOUND), "h200-dense"),
        (reserved("h200-dense", ULTRA, scheduling=BOUND, resourcePolicies=["own"]), "h200-dense"),
        (reserved(SHARED), "gpu-a"),
        (machine("g2-standard-8"), "l4-auto"),
        (machine("g2-standard-8", reservationAffinity={"consumeReservationType": "NO_RESERVATION"}), ""),
        (machine("g2-standard-8", scheduling=SPOT), ""),
        (machine("a3-highgpu-8g"), ""),
    ],
)
def test_a_vm_reports_what_it_consumed(cloud, properties, expected):
    cloud.finish(cloud.submit_policy())
    assert outcome(lambda: cloud.launch(properties)) == "ok"
    assert consumed(cloud) == [expected]


WRONG_KEY = reserved("h100-plain")
WRONG_KEY["reservationAffinity"]["key"] = "googleapis.com/reservation-name"
MISMATCH = "412 CONDITION_NOT_MET: No available resources in specified reservations"


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        (reserved("none"), "400.*not exist"),
        (reserved("gpu-a"), "400.*not exist"),
        (reserved(f"projects/central/zones/{ZONE}/reservations/gpu-a"), "400.*Must be NAME"),
        (WRONG_KEY, "400.*key must be"),
        (reserved("l4-auto", "g2-standard-8"), "400.*cannot be targeted"),
        (reserved("h100-plain", scheduling=SPOT), "400.*Spot"),
        (reserved("h200-dense", ULTRA), "400.*provisioningModel"),
        (reserved("h200-dense/reservationBlocks/none", ULTRA, scheduling=BOUND), "400.*not exist"),
        (reserved(BLOCK, ULTRA, scheduling=BOUND, resourcePolicies=["own"]), "400.*together with"),
        (reserved("h100-plain", scheduling=BOUND), "400.*RESERVATION_BOUND"),
        (reserved("h100-plain", "a3-megagpu-8g"), MISMATCH),
        (reserved("h100-plain", minCpuPlatform="Intel Sapphire Rapids"), MISMATCH),
        (reserved("h100-plain", resourcePolicies=["own"]), MISMATCH),
        (reserved("h100-compact"), MISMATCH),
        (reserved("h100-compact", resourcePolicies=["own"]), MISMATCH),
        (machine("n1-standard-4", resourcePolicies=["own"]), "400.*compact placement"),
        ({"resourcePolicies": ["none"]}, "404 notFound"),
    ],
)
def test_a_launch_that_does_not_fit_is_refused(cloud, properties, expected):
    cloud.finish(cloud.submit_policy())
    assert re.match(expected, outcome(lambda: cloud.launch(properties)))
    assert cloud.gcp.instances() == []


def test_a_named_reservation_never_overflows(cloud):
    assert (
        "does not have available resources"
        in cloud.causes(cloud.launch(reserved("h100-plain"), 5))[0].message
    )
    cloud.launch(reserved("h100-plain"), 4)
    counts = cloud.call("Reservations.get", zone=ZONE, reservation="h100-plain").specific_reservation
    assert (counts.assured_count, counts.in_use_count, len(counts.instance_properties.local_ssds)) == (
        4,
        4,
        16,
    )
    assert "does not have available" in outcome(lambda: cloud.launch(reserved("h100-plain"), prefix="more"))


def test_an_automatic_reservation_overflows_silently(cloud):
    cloud.launch(machine("g2-standard-8"), 5)
    assert consumed(cloud) == ["l4-auto"] * 4 + [""]


def test_a_shared_reservation_is_listed_only_by_its_owner_and_used_only_by_its_guests(cloud):
    guest = Client(cloud.sandbox, "team-a-token")
    assert "gpu-a" not in [each.name for each in guest.call("Reservations.list", zone=ZONE)]
    assert outcome(lambda: guest.call("Reservations.list", project="central", zone=ZONE)).startswith("403")
    assert outcome(lambda: guest.launch(reserved(SHARED))) == "ok"
    assert "not exist" in outcome(lambda: Client(cloud.sandbox, project="team-b").launch(reserved(SHARED)))


def test_only_a_shared_reservation_needs_the_consumers_quota(start_cloud):
    cloud = start_cloud(quotas={"NVIDIA_H100_GPUS": 0})
    assert "QUOTA_EXCEEDED" in outcome(lambda: cloud.launch(reserved(SHARED)))
    assert outcome(lambda: cloud.launch(reserved("h100-plain"))) == "ok"


def test_a_reservation_added_at_run_time_is_usable_once_ready(cloud):
    cloud.gcp.control(
        "add-reservation", {"name": "new", "machine_type": "a3-highgpu-8g", "status": "CREATING"}
    )
    assert "READY state" in outcome(lambda: cloud.launch(reserved("new")))
    cloud.gcp.control("set-reservation-status", {"name": "new", "status": "READY"})
    assert outcome(lambda: cloud.launch(reserved("new"))) == "ok"


@pytest.mark.parametrize(("action", "left"), [("expire-reservation", []), ("remove-reservation", ["vm-0"])])
def test_only_expiry_ends_the_vms_bound_to_a_reservation(cloud, action, left):
    cloud.launch(reserved("h200-dense", ULTRA, scheduling=BOUND))
    cloud.gcp.control(action, {"name": "h200-dense"})
    assert outcome(lambda: cloud.call("Reservations.get", zone=ZONE, reservation="h200-dense")).startswith(
        "404"
    )
    assert cloud.names() == left


def test_a_reservation_past_its_end_is_gone(cloud):
    cloud.gcp.add_reservation(name="old", machine_type="a3-highgpu-8g", delete_at="2020-01-01T00:00:00Z")
    assert "not exist" in outcome(lambda: cloud.launch(reserved("old")))


def test_a_policy_is_usable_once_made_and_deletable_once_unused(cloud):
    def delete(name):
        return outcome(lambda: cloud.change("ResourcePolicies.delete", region=REGION, resource_policy=name))

    cloud.submit_policy()
    assert outcome(lambda: cloud.launch({"resourcePolicies": ["own"]})).startswith("400 resourceNotReady")
    assert outcome(lambda: cloud.launch({"resourcePolicies": ["own"]})) == "ok"
    assert "is already being used by" in delete("own")
    assert "is already being used by" in delete("reserved-policy")
    cloud.vm("delete")
    assert delete("own") == "ok"
    assert cloud.gcp.leftovers() == []


def test_a_policy_with_a_vm_count_takes_exactly_that_many(cloud):
    cloud.finish(cloud.submit_policy(vm_count=2))
    assert "exactly 2" in outcome(lambda: cloud.launch({"resourcePolicies": ["own"]}, count=3))
