from tests.plugin.samples import SMALL, hosts

PROGRAM = f"""
    alias = pulumi.Alias(type_="pulumi-python:dynamic/fleet:Fleet")
    moved = pulumi.ResourceOptions(aliases=[alias], protect=True)
    Fleet("lab", {{options}}, **{hosts("gpu1")})
    Fleet("train", {{options}}, **{SMALL})
"""


def test_an_alias_moves_live_fleets_from_the_dynamic_resource_without_a_call_to_any_node(stack, sandbox):
    stack.kind = "dynamic"
    stack.program(PROGRAM.replace("{options}", "None"))
    stack.up()
    before, calls = stack.fleets(), len(sandbox.faults.calls)

    stack.kind = "native"
    stack.program(PROGRAM.replace("{options}", "moved"))
    stack.up()
    assert list(sandbox.faults.calls)[calls:] == []
    for name, fleet in stack.fleets().items():
        assert (fleet["type"], fleet["id"]) == ("fleet:index:Fleet", before[name]["id"])
        assert fleet["outputs"]["instances"] == before[name]["outputs"]["instances"]

    stack.program(PROGRAM.replace("{options}", "None"))
    stack.up("--expect-no-changes")
    # The check for busy nodes logs in with the key that the dynamic resource made.
    stack.destroy()
    assert sandbox.leftovers() == []
