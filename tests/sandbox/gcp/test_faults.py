import uuid

import pytest
import requests

from tests.sandbox.gcp.client import ZONE, outcome


def arm(cloud, **fault):
    cloud.sandbox.faults.add(**{"service": "gcp", "action": "instances.bulkInsert", "times": 1, **fault})


@pytest.mark.parametrize(
    ("fault", "expected", "made"),
    [
        ({"effect": "error"}, "503 backendError", 0),
        ({"effect": "error", "code": "forbidden", "message": "No."}, "403 forbidden: No.", 0),
        ({"effect": "error", "code": "PERMISSIONS_ERROR", "message": "No."}, "403 PERMISSIONS_ERROR: No.", 0),
        ({"effect": "error-after"}, "503 backendError", 2),
        ({"effect": "throttle"}, "403 rateLimitExceeded", 0),
        ({"effect": "throttle", "code": "429"}, "429 rateLimitExceeded", 0),
        ({"effect": "deny"}, "403 forbidden: Required 'compute.instances.", 0),
        ({"effect": "no-capacity"}, "503 ZONE_RESOURCE_POOL_EXHAUSTED", 0),
        ({"effect": "no-capacity", "zone": "us-east4-*"}, "ok", 2),
        ({"effect": "no-quota", "region": "us-central1"}, "403 QUOTA_EXCEEDED", 0),
        ({"effect": "kill-pending"}, "ok", 1),
        ({"effect": "kill-pending", "code": "UNSUPPORTED_OPERATION"}, "503 VM_MIN_COUNT_NOT_REACHED", 0),
    ],
)
def test_a_fault_spoils_one_launch(cloud, fault, expected, made):
    arm(cloud, **fault)
    assert outcome(lambda: cloud.launch(count=2)).startswith(expected)
    assert len(cloud.names()) == made
    assert outcome(lambda: cloud.launch(prefix="next")) == "ok"


def test_a_lost_reply_is_recovered_by_its_request_id(cloud):
    arm(cloud, effect="lose-reply")
    token = str(uuid.uuid4())
    with pytest.raises(requests.ConnectionError):
        cloud.launch(request_id=token)
    assert len(cloud.gcp.instances()) == 1
    assert outcome(lambda: cloud.launch(request_id=token)) == "ok"
    assert cloud.names() == ["vm-0"]


def test_a_delete_that_fails_in_its_operation_leaves_the_vm(cloud):
    cloud.launch()
    arm(cloud, action="instances.delete", code="INTERNAL_ERROR")
    assert outcome(lambda: cloud.vm("delete")).startswith("503 INTERNAL_ERROR")
    assert cloud.vm().status == "RUNNING"


def test_a_lagging_list_omits_only_what_clients_made(cloud):
    cloud.launch()
    arm(cloud, effect="lag", action="*.list", times=2)
    assert cloud.names() == []
    assert len(list(cloud.call("Reservations.list", zone=ZONE))) == 4
    assert cloud.names() == ["vm-0"]


def test_tiny_pages_begin_and_end_empty(cloud):
    cloud.launch(count=3)
    arm(cloud, effect="page", action="*", times=None)
    assert [len(page.items) for page in cloud.call("Instances.list", zone=ZONE).pages] == [0, 2, 1, 0]


def test_each_request_is_logged_once_and_polls_do_not_mutate(cloud):
    cloud.launch()
    calls = [(call.action, call.mutating, call.zone) for call in cloud.sandbox.faults.calls]
    assert calls == [("instances.bulkInsert", True, ZONE), *[("zoneOperations.wait", False, ZONE)] * 2]
