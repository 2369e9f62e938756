"""Changes of `mounts` and `blocks` in place, while a job runs."""

import pytest

from tests.lifecycle.cloud.seen import refusal
from tests.mounts.sites import PATIENT
from tests.support.deployment import Deployment
from tests.support.job_fleets import launched
from tests.support.polling import eventually

SHARE = "nfs://files.lab/export"
KINDS = {
    "ssh": {"ssh_config": {"hosts": ["gpu1"]}},
    "cloud": {"nodes": 1, "backends": ["aws"], "instance_types": ["m7i.large"]},
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_stops_a_change_of_its_mounts_or_blocks_but_not_a_new_mount(sandbox, tmp_path, kind):
    fleet, done = Deployment(), tmp_path / "done"
    fields = KINDS[kind] | {"mounts": {"/shared": SHARE}, "updates": "extended", "timeouts": PATIENT}
    fleet.up(**fields)
    assert "cannot be shared out in 3 blocks" in refusal(fleet.up, **fields, blocks=3)
    launched(fleet.record, f"until [ -e {done} ]; do sleep 0.2; done")
    try:
        assert "a job may be using it" in refusal(fleet.up, **fields | {"mounts": {}}, preflight="off")
        assert "`blocks` cannot change while" in refusal(fleet.up, **fields, blocks=2)
        assert fleet.up(**fields | {"mounts": {"/shared": SHARE, "/more": SHARE}}) == "update"
    finally:
        done.touch()
    eventually(lambda: fleet.refresh() or fleet.statuses == ["idle"])
    assert fleet.up(**fields, blocks=2) == "update"
    assert [node.blocks for node in fleet.record.nodes] == [2]
    assert fleet.up(**fields, blocks=2) == "none"
    launched(fleet.record, "true")
