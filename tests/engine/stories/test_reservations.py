BLOCK, ORDINARY, IN_GROUP = "cr-0123456789abcdef0", "cr-0aaaaaaaaaaaaaaa1", "cr-0bbbbbbbbbbbbbbb2"
FILE = """\
type: fleet
name: {name}-train
backends: [aws]
instance_types: [p5.48xlarge]
nodes: 2
placement: cluster
resources: {{gpu: 8}}
spot_policy: on-demand
reservation: {reservation}
"""


def declare(stack, **reservations):
    for name, reservation in reservations.items():
        (stack.directory / f"{name}.yml").write_text(FILE.format(name=name, reservation=reservation))
    stack.program("\n".join(f"Fleet.from_yaml({name!r}, '{name}.yml')" for name in reservations))


def test_one_file_gets_the_placement_that_each_kind_of_reservation_takes(new_stack, sandbox):
    stack = new_stack()
    declare(stack, block=BLOCK, ordinary=ORDINARY, grouped=IN_GROUP)
    stack.up()

    launched = {key: [] for key in (BLOCK, ORDINARY, IN_GROUP)}
    for instance in sandbox.aws.instances():
        launched[instance.reservation].append(instance)
        assert [nic.card for nic in instance.interfaces if nic.type.startswith("efa")] == list(range(32))
    [own_group] = [group.name for group in sandbox.aws.placement_groups() if group.client_made]
    assert {
        key: [(machine.lifecycle, machine.placement_group) for machine in both]
        for key, both in launched.items()
    } == {
        BLOCK: [("capacity-block", None)] * 2,
        ORDINARY: [(None, own_group)] * 2,
        IN_GROUP: [(None, "reserved-group")] * 2,
    }
    assert all(first.launch_id == second.launch_id for first, second in launched.values())
    for fleet in stack.fleets().values():
        assert [(node["status"], node["gpu_count"]) for node in fleet["outputs"]["instances"]] == [
            ("idle", 8)
        ] * 2

    calls = len(sandbox.faults.calls)
    stack.up("--expect-no-changes")
    assert len(sandbox.faults.calls) == calls

    sandbox.aws.add_reservation(
        id="cr-0ccccccccccccccc3", kind="capacity-block", count=4, start="3h", end="2d"
    )
    declare(stack, block="cr-0ccccccccccccccc3", ordinary=ORDINARY, grouped=IN_GROUP)
    assert "starts" in stack.preview(fails=True)

    stack.destroy()
    assert sandbox.leftovers() == []
    assert [group.name for group in sandbox.aws.placement_groups()] == ["reserved-group"]
