PROGRAM = """
    from pulumi import dynamic

    class Echo(dynamic.ResourceProvider):
        def create(self, props):
            return dynamic.CreateResult("inventory", props | props["answers"])

        def diff(self, _id, olds, news):
            changed = olds["generation"] != news["generation"]
            return dynamic.DiffResult(changed, ["generation"] if changed else [], delete_before_replace=True)

    class Inventory(dynamic.Resource):
        pass

    answers = dict(hosts={hosts}, count=1, placement="cluster")
    values = dict.fromkeys(answers) | dict(generation={generation}, answers=answers)
    inventory = Inventory(Echo(), "inventory", values)
    Fleet("lab", placement=inventory.placement, ssh_config={login} | dict(hosts=inventory.hosts))
    Fleet("train", nodes=inventory.count, backends=["aws"], regions="us-east-1", instance_types="t3.large")
"""


def test_fleets_fed_by_another_resource_preview_blind_and_survive_its_replace(new_stack, lab, sandbox):
    stack = new_stack()
    lab.several("ab")
    stack.program(PROGRAM.format(generation=1, hosts=["a"], login=lab.login()))
    assert "known only after apply" in stack.preview()
    assert (lab.logins(), list(sandbox.faults.calls)) == ({"a": 0, "b": 0}, [])

    stack.up()
    before = {name: fleet["id"] for name, fleet in stack.fleets().items()}
    [machine] = sandbox.aws.instances()

    stack.program(PROGRAM.format(generation=2, hosts=["a", "b"], login=lab.login()))
    assert "1 replaced" in stack.up()
    assert {name: fleet["id"] for name, fleet in stack.fleets().items()} == before
    assert lab.held() == {"a": before["lab"], "b": before["lab"]}
    assert [found.id for found in sandbox.aws.instances()] == [machine.id]
