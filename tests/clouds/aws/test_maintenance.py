from dataclasses import replace
from datetime import UTC, datetime


def test_only_events_that_are_still_to_come_are_reported(driver, cloud, sandbox):
    due, done, other = driver.run((0, 1, 2))
    when = datetime(2031, 3, 4, 5, 6, tzinfo=UTC)
    sandbox.aws.schedule_maintenance(due.id, start=when)
    sandbox.aws.control("schedule-maintenance", {"id": due.id, "code": "system-reboot", "start": "1d"})
    sandbox.aws.schedule_maintenance(done.id, description="[Completed] Scheduled reboot")
    sandbox.aws.schedule_maintenance(done.id, description="[Canceled] Scheduled reboot")
    sandbox.aws.schedule_maintenance(other.id)
    sandbox.faults.add(effect="page", action="DescribeInstanceStatus")

    found = cloud.maintenance([due, done, replace(due, id="i-0fffffffffffffff0")])
    assert list(found) == [due.id]
    assert found[due.id].startswith("AWS has scheduled system-reboot for ")
    assert found[due.id].endswith(
        "AWS has scheduled instance-retirement for 2031-03-04 05:06 UTC: "
        "The instance is running on degraded hardware."
    )
