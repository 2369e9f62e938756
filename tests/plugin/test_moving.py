from tests.plugin.samples import SMALL, hosts

PROGRAM = f"""
    alias = pulumi.Alias(type_="pulumi-python:dynamic/fleet:Fleet")
    moved = pulumi.ResourceOptions(aliases=[alias])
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


def test_an_alias_moves_a_fleet_back_to_the_dynamic_resource_which_has_no_import(stack, sandbox):
    stack.declare(lab=hosts("gpu1"))
    stack.up()
    before = stack.fleets()["lab"]["id"]

    stack.kind = "dynamic"
    stack.program(f"Fleet('lab', pulumi.ResourceOptions(import_='ssh:gpu1'), **{hosts('gpu1')})")
    assert "cannot take the option `import_`" in stack.up(fails=True)

    alias = "pulumi.Alias(type_='fleet:index:Fleet')"
    stack.program(f"Fleet('lab', pulumi.ResourceOptions(aliases=[{alias}]), **{hosts('gpu1')})")
    stack.up()
    assert stack.fleets()["lab"]["id"] == before
    stack.destroy()
    assert sandbox.leftovers() == []
