CLOUD = {"backends": ["aws"], "regions": ["us-east-1"], "instance_types": ["t3.large"], "nodes": 1}


def ids(stack):
    return {name: fleet["id"] for name, fleet in stack.fleets().items()}


def test_each_kind_of_replace_says_why_and_deletes_first(new_stack, lab, sandbox):
    stack = new_stack()
    *_, bastion = lab.several(["a", "b", "c", "d", "e", "bastion"])
    stack.declare(
        field={"ssh_config": lab.login("a")},
        login={"ssh_config": lab.login("b")},
        host={"ssh_config": lab.login("c")},
        leaving={"ssh_config": lab.login("d")},
        coming=CLOUD,
        count=CLOUD,
    )
    stack.up()
    before, machines = ids(stack), {machine.id for machine in sandbox.aws.instances()}

    changed = {
        "field": {"ssh_config": lab.login("a"), "placement": "cluster"},
        "login": {"ssh_config": lab.login("b", proxy_jump="bastion")},
        "host": {"ssh_config": lab.login({"hostname": "c", "blocks": 2})},
        "leaving": CLOUD,
        "coming": {"ssh_config": lab.login("e")},
        "count": CLOUD | {"nodes": 2},
    }
    stack.declare(**changed)
    plan = stack.preview()
    assert "replace: `placement` changed; only ssh_config.hosts can change in place" in plan
    assert "replace: `nodes` changed" in plan
    assert "6 to replace" in plan

    stack.up()
    after = ids(stack)
    assert after.keys() == before.keys()
    assert not set(after.values()) & set(before.values())
    assert lab.held() == {"a": after["field"], "b": after["login"], "c": after["host"], "e": after["coming"]}
    assert bastion.logins() > 0
    assert len(sandbox.aws.instances()) == 3
    assert not machines & {machine.id for machine in sandbox.aws.instances()}

    # Were the new fleet created first, it would find its host taken.
    stack.up("--replace", stack.fleets()["login"]["urn"])
    assert lab.held()["b"] == ids(stack)["login"] != after["login"]

    # A replace that cannot succeed deletes nothing.
    stack.declare(**changed | {"field": {"ssh_config": lab.login("a"), "blocks": 3}})
    assert "`blocks` must divide 2 GPUs" in stack.up(fails=True)
    assert lab.held()["a"] == after["field"]

    stack.destroy()
    assert (lab.leftovers(), sandbox.leftovers()) == ([], [])
