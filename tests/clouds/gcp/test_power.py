from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.clouds.gcp.driver import Driver, refusal

TITANIUM = {"name": "c4d-standard-8-lssd", "cpus": 8, "memory_gb": 31, "local_ssds": 1, "titanium_ssd": True}
TITANIUM |= {"disk_types": ["hyperdisk-balanced"]}


def test_a_stop_keeps_local_ssds_where_google_can(start_gcp):
    sandbox, fleet = start_gcp(machine_types=[TITANIUM]), Driver()
    types = ("a3-highgpu-8g", TITANIUM["name"])
    machines = [fleet.launch(fleet.offer(name), nums=(num,))[0] for num, name in enumerate(types)]
    sandbox.faults.add(action="instances.stop", effect="lose-reply", times=1)
    assert fleet.cloud.stop(machines, discard_local_ssd=False) == {}
    found = [(vm.status, vm.local_ssd_erased) for vm in sandbox.gcp.instances()]
    assert found == [("TERMINATED", False), ("TERMINATED", True)]


def test_a_refused_stop_has_googles_words(sandbox, fleet):
    (machine,) = fleet.launch(fleet.offer("a3-highgpu-8g"), nums=(0,))
    sandbox.faults.add(action="instances.stop", effect="deny")
    error = fleet.cloud.stop([machine], discard_local_ssd=False)[machine.id]
    assert (error.kind, "compute.instances.stop" in error.message) == ("permission", True)


def test_autostop_erases_titanium_ssds_only_by_choice(start_gcp):
    start_gcp(machine_types=[TITANIUM])
    account = {"service_account": "ml@team-a.example"}
    error = refusal(Driver(autostop="1h", gcp=account).check_launch, TITANIUM["name"])
    assert "`autostop.discard_local_ssd`" in error.message
    Driver(autostop={"idle": "1h", "discard_local_ssd": True}).check_launch(TITANIUM["name"])


@pytest.mark.parametrize("status", ["REPAIRING", "NEVER_SEEN"])
def test_a_machine_in_an_unknown_state_is_neither_stopped_nor_gone(sandbox, fleet, status):
    fleet.launch(nums=(0,))
    sandbox.gcp.set_instance_status("train-0", status)
    (machine,) = fleet.list_resources().alive
    assert (machine.state, machine.state_reason) == ("pending", status)


def test_maintenance_is_told_for_the_machines_that_have_some(sandbox, fleet):
    machines = fleet.launch(nums=(0, 1, 2, 3))
    start = datetime(2030, 1, 2, 3, tzinfo=UTC)
    sandbox.gcp.control("schedule-maintenance", {"name": "train-0", "start": start.isoformat()})
    sandbox.gcp.schedule_maintenance("train-1", start, "FAILURE_GPU_XID", "ONGOING")
    sandbox.gcp.delete_instance("train-3")
    window = "from 2030-01-02 03:00 UTC to 2030-01-02 07:00 UTC."
    assert fleet.cloud.maintenance([replace(machines[0], uid=""), *machines[1:]]) == {
        "train-0": f"Google will do maintenance (SCHEDULED, PLANNED_UPDATE) {window}",
        "train-1": f"Google is doing maintenance (UNSCHEDULED, FAILURE_GPU_XID) {window}",
    }
