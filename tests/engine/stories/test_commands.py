"""Pulumi's commands that pick resources, or give them other names."""

from tests.engine.stories.test_options import CLOUD, machines


def ids(stack):
    return {name: fleet["id"] for name, fleet in stack.fleets().items()}


def test_fleets_follow_a_target_a_rename_and_a_move(new_stack, lab, sandbox):
    stack = new_stack()
    lab.several("ab")
    hosts, named = {"ssh_config": lab.login("a")}, CLOUD | {"name": "train"}
    stack.declare(lab=hosts, train=named)
    stack.up()
    first, running = ids(stack), machines(sandbox)

    for name, fleet in stack.fleets().items():
        stack.pulumi("state", "rename", "--yes", fleet["urn"], f"new-{name}")
    stack.declare(**{"new-lab": hosts, "new-train": named})
    stack.up(*(f"--replace={fleet['urn']}" for fleet in stack.fleets().values()))
    second = ids(stack)
    assert not {*first.values()} & {*second.values()}
    assert lab.held() == {"a": second["new-lab"]}
    assert len(machines(sandbox)) == 1 and machines(sandbox) != running

    running = machines(sandbox)
    stack.pulumi("stack", "rename", "prod")
    stack.name = "prod"
    stack.declare(**{"new-lab": {"ssh_config": lab.login("a", "b")}, "new-train": named | {"setup": "true"}})
    stack.up("--target", stack.fleets()["new-lab"]["urn"])
    assert lab.held("owner") == dict.fromkeys("ab", "organization/tests/prod/new-lab")
    assert (ids(stack), machines(sandbox)) == (second, running)

    other = new_stack("other", "elsewhere")
    # Engine 3.125 cannot move a secret into a stack that was never deployed.
    other.declare()
    other.up()
    urns = [fleet["urn"] for fleet in stack.fleets().values()]
    stack.pulumi("state", "move", "--yes", "--source=prod", "--dest=organization/elsewhere/other", *urns)
    other.declare(**{"new-lab": {"ssh_config": lab.login("a", "b")}, "new-train": named})
    other.up()
    assert lab.held("owner") == dict.fromkeys("ab", "organization/elsewhere/other/new-lab")
    assert (ids(other), machines(sandbox), stack.fleets()) == (second, running, {})


def test_a_replace_is_refused_while_the_state_retains_a_fleet_that_is_in_the_way(new_stack, sandbox):
    stack = new_stack()
    stack.program(f"Fleet('train', pulumi.ResourceOptions(retain_on_delete=True), **{CLOUD})")
    stack.up()
    assert "stays taken" in stack.preview("--replace", stack.fleets()["train"]["urn"], fails=True)

    # The engine goes by the option that it saved.
    stack.declare(train=CLOUD | {"setup": "true"})
    assert "stays taken" in stack.preview(fails=True)
