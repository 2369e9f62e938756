from tests.plugin.samples import SMALL, hosts, steps

PROGRAM = """
    from pulumi import dynamic

    class Echo(dynamic.ResourceProvider):
        def create(self, props):
            return dynamic.CreateResult("echo", props)

    class Follower(dynamic.Resource):
        pass

    lab, train = Fleet("lab", **{lab}), Fleet("train", **{train})
    followed = dict(
        lab_name=lab.name,
        train_name=train.name,
        kept_host=lab.instances[0]["hostname"],
        kept_address=lab.instances[1]["internal_ip"],
        all_hosts=lab.addresses,
        cloud_node=train.instances[0]["instance_id"],
    )
    for name, value in followed.items():
        Follower(Echo(), name, dict(value=value))
"""


def test_a_preview_names_each_changed_property_and_knows_the_outputs_that_stay(stack):
    stack.program(PROGRAM.format(lab=hosts("gpu1", "gpu2", "gpu3"), train=SMALL))
    stack.up()
    stack.program(PROGRAM.format(lab=hosts("gpu1", "gpu2", "gpu3", "gpu4"), train=SMALL | {"nodes": 2}))
    planned = steps(stack)

    assert planned["lab"]["detailedDiff"] == {"ssh_config.hosts[3]": {"kind": "add", "inputDiff": True}}
    assert planned["train"]["detailedDiff"] == {"nodes": {"kind": "update-replace", "inputDiff": True}}
    assert planned["train"]["replaceReasons"] == ["nodes"]
    unchanged = {name for name, step in planned.items() if step["op"] == "same"}
    assert unchanged >= {"lab_name", "train_name", "kept_host", "kept_address"}
    assert not unchanged & {"all_hosts", "cloud_node"}
    assert planned["all_hosts"]["newState"]["inputs"]["value"] == ["gpu1", "gpu2", "gpu3", "gpu4"]
