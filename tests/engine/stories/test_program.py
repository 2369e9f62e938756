"""What a program gives to a fleet, and what it gets back."""

import json
import shutil

from pulumi_fleet import Instance

OUTPUTS = ["name", "status", "price_per_hour", "starts_at", "addresses", "instances", "nccl"]
CLOUD = {"backends": ["aws"], "regions": ["us-east-1"], "instance_types": ["t3.large"]}


def test_outputs_have_their_documented_types_and_stay_known_in_an_unchanged_preview(new_stack, lab):
    stack = new_stack()
    a, _ = lab.several("ab")
    (stack.directory / "fleets").mkdir()
    shutil.copy(lab.identity_file, stack.directory / "fleets/key")
    (stack.directory / "fleets/lab.yml").write_text(
        f"type: fleet\nblocks: 4\nssh_config:\n  identity_file: key\n  user: {a.user}\n"
        f"  hosts:\n    - {{hostname: 127.0.0.1, port: {a.port}}}\n"
    )
    stack.program(f"""
        import json

        class Team(Fleet):
            pass

        fleets = dict(
            lab=Fleet.from_yaml("lab", "fleets/lab.yml", blocks=pulumi.Output.from_input(2)),
            train=Team("train", nodes=2, **{CLOUD}),
        )
        for name, fleet in fleets.items():
            for output in {OUTPUTS}:
                pulumi.export(name + "." + output, getattr(fleet, output).apply(json.dumps))
    """)
    stack.up()
    shown = {name: json.loads(text) for name, text in stack.exported().items()}
    [host], nodes = shown["lab.instances"], shown["train.instances"]
    assert host.keys() == Instance.__required_keys__
    assert [node.keys() for node in nodes] == [Instance.__annotations__.keys()] * 2
    for instance in (host, *nodes):
        assert {type(instance[key]) for key in ("num", "port", "cpus", "gpu_count", "blocks")} == {int}
    assert (host["name"], host["port"], host["blocks"]) == (f"{shown['lab.name']}-0", a.port, 2)
    assert (host["gpu_name"], host["gpu_count"], host["internal_ip"]) == ("H100", 2, a.internal_ip)
    assert (shown["lab.status"], shown["lab.price_per_hour"], shown["lab.starts_at"]) == (
        "active",
        None,
        None,
    )
    assert shown["train.addresses"] == [node["hostname"] for node in nodes]
    assert shown["train.price_per_hour"] == 2 * nodes[0]["price_per_hour"] > 0
    assert "PRIVATE KEY" not in stack.state_file.read_text()

    assert "output<" not in stack.preview("--diff", "--expect-no-changes")


def test_bad_input_is_a_message_that_names_every_problem(new_stack, sandbox):
    stack = new_stack()
    (stack.directory / "fleet.yml").write_text("type: fleet\nnodes: 2\nplacment: cluster\nmax_price: cheap\n")
    stack.program("Fleet.from_yaml('train', 'fleet.yml', tags=pulumi.Output.from_input({}))")
    refusal = stack.preview(fails=True)
    assert "line 3" in refusal and "placement" in refusal
    assert "line 4" in refusal

    stack.declare(train=CLOUD | {"nodes": 2.5, "env": {"TOKEN": "marker-token"}, "region": "us-east-1"})
    refusal = stack.up(fails=True)
    assert "nodes: " in refusal and "did you mean `regions`" in refusal
    assert "marker-token" not in refusal
    assert list(sandbox.faults.calls) == []


def test_a_host_name_that_the_program_keeps_secret_stays_so_in_the_outputs(new_stack, lab):
    stack = new_stack()
    lab.several(["marker-host", "b", "c"])
    program = """
        key = pulumi.Output.secret({key!r})
        Fleet("hidden", ssh_config={login} | dict(hosts=[pulumi.Output.secret("marker-host"), *{more}]))
        Fleet("open", ssh_config=dict(private_key=key, hosts=["c"]), env=pulumi.Output.secret(["A=1"]))
    """
    for more in ([], ["b"]):
        stack.program(program.format(key=lab.identity_file.read_text(), login=lab.login(), more=more))
        stack.up()
        assert "marker-host" not in stack.state_file.read_text()
    stack.refresh()
    assert "marker-host" not in stack.state_file.read_text()
    assert lab.claims().keys() == {"marker-host", "b", "c"}
    assert stack.fleets()["open"]["outputs"]["addresses"] == ["c"]
