import pytest

from fleet_provider.lifecycle.store.record_codec import STATE_FORMAT
from tests.recovery.grounds import BACKENDS, ground_of, launches
from tests.recovery.old_states import FOLDER, revive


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

    stack.declare(**{name: fields | {"env": {"STAGE": "new"}} for name, fields in fleets.items()})
    stack.up()
    for name, ground in grounds.items():
        assert ground.held(f"old-{name}") == before[name] != []
        assert all(ground.env_on(one.name) == {"STAGE": "new"} for one in before[name])
    assert launches(sandbox) == launched

    stack.destroy()
    assert sandbox.leftovers() == []
