import json

import pytest

from fleet_provider.lifecycle.cloud.power import start, stop
from fleet_provider.lifecycle.store.record_codec import STATE_FORMAT, load_record
from tests.recovery.grounds import BACKENDS, ground_of, launches
from tests.recovery.old_states import FOLDER, revive
from tests.support.writers import power


@pytest.mark.parametrize("version", range(1, STATE_FORMAT + 1))
def test_a_state_of_every_format_can_be_refreshed_updated_and_destroyed(sandbox, stack, version):
    fleets = revive(FOLDER / f"format-{version}.json", sandbox, stack)
    grounds = {backend: ground_of(backend, sandbox) for backend in BACKENDS}
    before = {name: ground.held(f"old-{name}") for name, ground in grounds.items()}
    launched = launches(sandbox)

    # No program runs here, as after an upgrade without an `up`.
    assert "another copy" not in stack.refresh()
    statuses = [node["status"] for one in stack.fleets().values() for node in one["outputs"]["instances"]]
    assert statuses == ["idle"] * 4

    # Its machines have no launch marks, and its anchors know of no lock.
    for resource in stack.export("--show-secrets")["deployment"]["resources"]:
        if resource["urn"].endswith(("::aws", "::gcp")):
            record = load_record(json.loads(resource["outputs"]["record"]["plaintext"]))
            power(record, stop.stop, discard_local_ssd=True, force=False)
            power(record, start.start)

    stack.declare(**{name: fields | {"env": {"STAGE": "new"}} for name, fields in fleets.items()})
    stack.up()
    for name, ground in grounds.items():
        assert ground.held(f"old-{name}") == before[name] != []
        assert all(ground.env_on(one.name) == {"STAGE": "new"} for one in before[name])
    assert launches(sandbox) == launched

    assert sum(call.action in ("StopInstances", "instances.stop") for call in sandbox.faults.calls) == 2
    stack.destroy()
    assert sandbox.leftovers() == []
