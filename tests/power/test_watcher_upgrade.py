"""An update replaces the idle watcher on nodes that version 0.1 launched."""

from dataclasses import replace

from fleet_provider.engine.saved import outputs_of
from tests.recovery.grounds import ground_of
from tests.support.power import AWS, Fleet


def test_an_update_replaces_the_watcher_of_a_running_node_without_a_launch_mark(sandbox):
    fleet = Fleet(AWS, nodes=3, autostop="1h")
    scripts = [fleet.guest(sandbox, num).host_dir / "idle/watch.sh" for num in range(3)]
    current = scripts[0].read_text()
    fleet.stop(1)
    *unmarked, marked = fleet.record.nodes
    ground_of("aws", sandbox).client().delete_tags(
        Resources=[node.instance_id for node in unmarked], Tags=[{"Key": "pulumi-fleet:launch"}]
    )
    nodes = (*(replace(node, launch="") for node in unmarked), marked)
    fleet.outputs = outputs_of(replace(fleet.record, nodes=nodes))
    for script in scripts:
        script.write_text("old")
    sandbox.faults.add(effect="deny", action="ModifyInstanceAttribute")
    assert fleet.up(**fleet.fields, force_destroy=True) == "update"
    assert [script.read_text() for script in scripts] == [current, "old", "old"]
    assert "idle watcher" not in str(fleet.log)
