"""Nodes that are in use, or out of sight, and resizing around them."""

from tests.recovery.grounds import refused
from tests.recovery.test_drift import names


def test_work_stops_destroy_replace_and_removal_until_it_is_forced(ground, fleet, monkeypatch):
    def program(size, first=1, **more):
        return ground.fields("train", size, first, updates="extended", **more)

    fleet.up(**program(2))
    guests = [ground.guest(name) for name in names(ground, fleet)]
    for guest in guests:
        if ground.backend == "ssh":
            guest.start_container("trainer", {"pulumi-fleet": "train"})
        else:
            guest.start_gpu_process("trainer")
    node = "gpu2" if ground.backend == "ssh" else "train-1"
    for command in (
        fleet.destroy,
        lambda: fleet.preview(**program(2, blocks="auto") | {"updates": "strict"}),
        lambda: fleet.preview(**program(1)),
        lambda: fleet.up(**program(1, preflight="off")),
    ):
        with refused(ground.sandbox, "in use", node, "trainer", "PULUMI_FLEET_FORCE"):
            command()
    fleet.up(**program(1, force_destroy=True))
    assert len(ground.held("train")) == 1
    fleet.up(**program(1))
    monkeypatch.setenv("PULUMI_FLEET_FORCE", "1")
    fleet.destroy()
    assert ground.sandbox.leftovers() == []


def test_being_unable_to_look_blocks_and_one_dead_node_only_warns(ground, fleet):
    fleet.up(**ground.fields("train", 2))
    first, second = (ground.guest(name) for name in names(ground, fleet))
    ground.sandbox.faults.add(service="ssh", action="login", effect="deny", host=first.name)
    with refused(ground.sandbox, "Cannot tell"):
        fleet.destroy()
    ground.sandbox.faults.clear()
    first.go_down()
    second.go_down()
    with refused(ground.sandbox, "Cannot tell"):
        fleet.destroy()
    first.come_back()
    fleet.destroy()
    if ground.backend == "ssh":
        assert "gpu2" in str(fleet.log) and "pulumi-fleet release" in str(fleet.log)
        assert [one.name for one in ground.held("train")] == ["gpu2"]
    else:
        assert "train-1" in str(fleet.log) and ground.sandbox.leftovers() == []


def test_shrinking_takes_idle_nodes_only_and_growing_keeps_the_cluster_together(cloud, fleet):
    def program(size, updates="extended"):
        return cloud.fields("train", size, placement="cluster", updates=updates)

    fleet.up(**program(4))
    guests = [cloud.guest(name) for name in names(cloud, fleet)]
    pids = [guests[num].start_gpu_process() for num in (0, 3, 2)]
    with refused(cloud.sandbox, "Cannot shrink to 2 nodes", "train-0", "train-2", "train-3"):
        fleet.up(**program(2))
    guests[2].end_gpu_process(pids[2])
    assert fleet.up(**program(2)) == "update"
    assert [guest.destroyed for guest in guests] == [False, True, True, False]

    assert fleet.up(**program(3)) == "update"
    assert [one["num"] for one in fleet.instances] == [0, 1, 3]
    cloud.assert_is(fleet, program(3), busy=True)


def test_by_default_another_size_is_a_replace_whose_preview_names_the_option(aws, fleet):
    fleet.up(**aws.fields("train", 1))
    assert fleet.preview(**aws.fields("train", 2)) == "replace"
    assert 'updates="extended"' in str(fleet.log)


def test_a_preview_warns_when_nodes_would_go_unchecked(aws, fleet):
    fleet.up(**aws.fields("train", 2))
    for updates, action in ((None, "replace"), ("extended", "update")):
        assert fleet.preview(**aws.fields("train", 1, readiness="cloud", updates=updates)) == action
        assert "nothing checks whether a node is in use" in str(fleet.log)
