"""GCP takes one request for each machine, so the lock can be lost in the middle of a batch."""

from itertools import count

import pytest

from fleet_provider.errors import LockLost
from tests.support.cloud_driver import new_driver


@pytest.mark.parametrize("method", ["terminate", "stop", "start"])
def test_a_writer_that_loses_the_lock_sends_no_more_of_the_batch(sandbox, method):
    driver, fences = new_driver("gcp"), count()
    machines = driver.run((0, 1, 2))
    options = {"discard_local_ssd": False} if method == "stop" else {}
    before = len(sandbox.faults.calls)

    def fence():
        if next(fences):
            raise LockLost("broken")

    with pytest.raises(LockLost):
        getattr(driver.cloud, method)(machines, fence=fence, **options)
    assert sum(call.mutating for call in sandbox.faults.calls[before:]) == 1
