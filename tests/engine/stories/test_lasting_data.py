import pytest

from tests.lifecycle.cloud.seen import SMALL, ZONES
from tests.support.volumes import TYPES

PROGRAM = """
from {module} import Volume

data = Volume("data", backend={backend!r}, availability_zone={zone!r}, type={type!r}, size="20GB")
Fleet(
    "box", nodes=1, instance_types=[{machine!r}], spot_policy="spot", mounts={{"/data": data.id}},
    setup='echo {word} >>"$PULUMI_FLEET_SYSROOT/data/log"', timeouts={{"settle": 0.3}},
)
"""


@pytest.mark.parametrize("backend", ["aws", "gcp"])
def test_a_file_outlives_a_replace_a_lost_spot_node_and_a_destroy(new_stack, sandbox, backend):
    stack, cloud, machines = new_stack(), getattr(sandbox, backend), []
    module = "pulumi_fleet.native" if stack.kind == "native" else "pulumi_fleet"
    # Not the zone that a fleet would choose by itself.
    place = {"backend": backend, "zone": ZONES[backend][1], "type": TYPES[backend], "machine": SMALL[backend]}

    def log_on_a_new_node(word, *options):
        """Each node's `setup` adds its word to the file."""
        stack.program(PROGRAM.format(module=module, word=word, **place))
        stack.up(*options)
        (node,) = stack.fleets()["box"]["outputs"]["instances"]
        machines.append(node["instance_id"])
        storage = sandbox.guests[machines[-1]].storage
        assert (node["status"], storage.is_mounted("/data")) == ("idle", True)
        return (storage.folder("/data") / "log").read_text().split()

    assert log_on_a_new_node("first") == ["first"]
    assert log_on_a_new_node("second") == ["first", "second"]

    (cloud.terminate_instance if backend == "aws" else cloud.preempt_instance)(machines[-1])
    assert log_on_a_new_node("second", "--refresh") == ["first", "second", "second"]

    stack.destroy("--target", stack.fleets()["box"]["urn"])
    assert (cloud.instances(), [volume.machine for volume in cloud.volumes()]) == ([], [None])
    written = log_on_a_new_node("third")
    assert written == ["first", "second", "second", "third"]
    assert [volume.data.times_formatted for volume in cloud.volumes()] == [1]

    stack.destroy()
    (snapshot,) = cloud.snapshots()
    assert (snapshot.data.data / "log").read_text().split() == written
    assert len(sandbox.leftovers()) == 1
