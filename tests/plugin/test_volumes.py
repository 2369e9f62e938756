"""What only the plugin does for a Volume: known outputs, import, and the move from the dynamic resource."""

HEADER = "from pulumi_fleet.native import Volume\nOptions = pulumi.ResourceOptions\n"


def test_a_preview_knows_the_outputs_and_an_alias_moves_a_volume_between_the_providers(stack, sandbox):
    fields = 'backend="gcp", availability_zone="us-central1-a", size="1TB", final_snapshot=False'
    shown = 'pulumi.export("seen", pulumi.Output.format("{0} of {1}", data.size_gb, data.type))'
    stack.program(f'{HEADER}data = Volume("data", {fields})\n{shown}')
    assert "1024 of hyperdisk-balanced" in stack.preview()
    stack.up()
    (volume,) = sandbox.gcp.volumes()
    for module, former in (("", "fleet:index:Volume"), (".native", "pulumi-python:dynamic/fleet:Volume")):
        alias = f'opts=pulumi.ResourceOptions(aliases=[pulumi.Alias(type_="{former}")])'
        stack.program(f'from pulumi_fleet{module} import Volume\nVolume("data", {fields}, {alias})')
        stack.up()
        stack.refresh()
        assert [one.id for one in sandbox.gcp.volumes()] == [volume.id]
    stack.destroy()
    assert sandbox.leftovers() == []


def test_an_imported_volume_is_only_forgotten_until_it_is_adopted(stack, sandbox):
    kept, taken = (sandbox.aws.add_volume("us-east-1b", 30) for _ in range(2))
    printed = stack.pulumi("import", "fleet:index:Volume", "kept", kept, "--yes", "--protect=false")
    assert f'volume_id="{kept}"' in printed
    first = f'{HEADER}Volume("kept", backend="aws", volume_id="{kept}")\n'
    stack.program(first)
    stack.preview("--expect-no-changes")

    second = f'Volume("taken", backend="aws", availability_zone="us-east-1b", opts=Options(import_="{taken}")'
    stack.program(f"{first}{second}, size=20)")
    assert "never shrinks" in stack.preview(fails=True)
    stack.program(f"{first}{second}, size=30, adopt=True)")
    stack.up()
    assert "a delete will remove it" in stack.preview()
    stack.up()
    stack.destroy()
    assert ([volume.id for volume in sandbox.aws.volumes()], len(sandbox.aws.snapshots())) == ([kept], 1)
