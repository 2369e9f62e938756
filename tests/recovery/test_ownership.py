"""Lost state, twins, newer formats and odd text."""

import json

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.keys import public_key
from tests.recovery.grounds import HASTY, launches, refused
from tests.recovery.interrupts import Blow, Step, strike
from tests.support.deployment import Deployment


def with_own_key(ground, **more):
    return (
        more
        if ground.backend == "ssh"
        else more | {"login": {"identity_file": str(ground.sandbox.identity_file)}}
    )


def test_adoption_launches_nothing_and_the_former_owners_destroy_leaves_the_nodes(ground, fleet):
    fields = ground.fields("train", 2, **with_own_key(ground, placement="cluster", env={"STAGE": "a"}))
    fleet.up(**fields)
    before, launched = ground.held("train"), launches(ground.sandbox)
    for stack in ("dev", "prod"):
        with pytest.raises(FleetError, match="adopt=True"):
            Deployment(stack=stack).up(**fields)
    assert ground.held("train") == before

    heir = Deployment(stack="prod")
    heir.up(**fields, adopt=True)
    assert heir.preview(**fields, adopt=True) == "none"
    fleet.destroy()
    ground.assert_is(heir, fields)
    assert [(one.name, one.birth) for one in ground.held("train")] == [
        (one.name, one.birth) for one in before
    ]
    assert launches(ground.sandbox) == launched
    heir.destroy()
    assert ground.sandbox.leftovers() == []


def test_a_protected_fleet_passes_only_to_one_who_names_its_owner(ground):
    fields, owner = ground.fields("pretrain", 1, **with_own_key(ground)), "organization/tests/dev/train"
    fleet, heir = Deployment(protect=True), Deployment(stack="prod")
    fleet.up(**fields, adopt=True)
    before = ground.snapshot("pretrain")
    for adopt, words in ((True, "protects it"), ("tests/other/train", "not its owner")):
        for command, settings in ((heir.preview, {}), (heir.up, {"preflight": "off"})):
            with pytest.raises(FleetError, match=f'{words}.*adopt="{owner}"'):
                command(**fields, adopt=adopt, **settings)
    assert ground.snapshot("pretrain") == before

    heir.preview(**fields, adopt=owner)
    assert f"adopts the fleet pretrain from {owner}" in str(heir.log)
    assert "log in" not in str(heir.log)
    heir.up(**fields, adopt="tests/dev/train")
    assert heir.preview(**fields, adopt="tests/dev/train") == "none"
    fleet.destroy()
    ground.assert_is(heir, fields)


def test_protection_changes_in_place_and_silence_about_it_changes_nothing(ground):
    fields = ground.fields("train", 1, **with_own_key(ground, updates="extended"))
    fleet, heir = Deployment(protect=None), Deployment(stack="prod")
    fleet.up(**fields)
    before, unaware = ground.held("train"), Deployment(protect=None)
    unaware.outputs, fleet.protect = fleet.outputs, False
    assert fleet.preview(**fields) == "none"

    fleet.protect = True
    assert fleet.up(**fields) == "update"
    fleet.protect = None
    assert fleet.preview(**fields) == "none"
    for silent in (fleet, unaware):
        assert silent.up(**fields, env={"A": "1"}) == "update"
        with pytest.raises(FleetError, match="protects it"):
            heir.preview(**fields, adopt=True)

    fleet.protect = False
    assert fleet.up(**fields, env={"A": "1"}) == "update"
    assert heir.preview(**fields, adopt=True) == "create"
    assert ground.held("train") == before


def test_the_plan_warns_of_an_adoption_whose_generated_key_is_lost(cloud, fleet, monkeypatch):
    key = cloud.sandbox.identity_file
    monkeypatch.delenv("PULUMI_FLEET_IDENTITY_FILE", raising=False)
    fields, heir = cloud.fields("train", 1), Deployment()
    fleet.up(**fields)
    for login, words in (
        ({}, "Nobody may be able to log in"),
        ({"identity_file": str(key)}, "cannot log in"),
    ):
        heir.preview(**fields, login=login, adopt=True)
        (warning,) = [text for text in heir.log.warnings if words in text]
        assert "PULUMI_FLEET_IDENTITY_FILE" in warning and "orphans --delete train" in warning

    fields["authorized_keys"] = [public_key(None, str(key), None)]
    fleet.up(**fields)
    monkeypatch.setenv("PULUMI_FLEET_IDENTITY_FILE", str(key))
    heir.preview(**fields, adopt=True)
    assert "log in" not in str(heir.log)


def test_a_fleet_that_does_not_match_the_spec_is_not_adopted(cloud, fleet):
    fleet.up(**cloud.fields("train", 1))
    with refused(cloud.sandbox, "does not match", cloud.machine_type, "asks for 2"):
        Deployment().up(**cloud.fields("train", 2, instance_types=[cloud.big_type], adopt=True))


def test_a_rerun_ends_the_nodes_whose_generated_key_died_with_their_create(cloud, fleet):
    fields = cloud.fields("train", 1, env={"STAGE": "a"}, timeouts=HASTY)
    assert strike(cloud.sandbox, Blow("kill", "before", Step("ssh", 0)), fleet, "up", fields)
    (first,) = cloud.held("train")
    fleet.up(**fields)
    cloud.assert_is(fleet, fields)
    assert (first.name, first.birth) not in [(one.name, one.birth) for one in cloud.held("train")]


def test_a_rerun_on_another_cloud_ends_what_the_killed_create_left(aws, gcp, fleet):
    fields = aws.fields("train", 1, env={"STAGE": "a"})
    assert strike(aws.sandbox, Blow("kill", "before", Step("ssh", 0)), fleet, "up", fields)
    fleet.up(**gcp.fields("train", 1, timeouts=HASTY))
    assert aws.sandbox.aws.leftovers() == [] and len(gcp.held("train")) == 1


def test_marks_in_a_newer_format_are_refused_untouched(ground, fleet):
    fields = ground.fields("train", 1, updates="extended")
    fleet.up(**fields)
    ground.mark_as_newer("train")
    before = ground.snapshot("train")
    for command in (
        fleet.refresh,
        fleet.destroy,
        lambda: fleet.up(**fields, env={"A": "1"}),
        lambda: Deployment().up(**fields, adopt=True),
    ):
        with pytest.raises(FleetError, match="Upgrade pulumi-fleet"):
            command()
    assert ground.snapshot("train") == before


def test_a_state_in_a_newer_format_is_refused_untouched(rack, fleet):
    fields = rack.fields("train", 1)
    fleet.up(**fields)
    record = json.loads(fleet.outputs["record"])
    for newer in ({"format": 2}, {"record": json.dumps(record | {"format": 2})}):
        later = Deployment()
        later.outputs = fleet.outputs | newer
        for command in (later.refresh, later.destroy, lambda one=later: one.up(**fields)):
            with refused(rack.sandbox, "format 2", "Upgrade pulumi-fleet"):
                command()


def test_odd_names_tags_and_values_stay_text(ground, tmp_path):
    trap = tmp_path / "ran"
    odd = f"-rf 'a' \"b\" $(touch {trap}) `touch {trap}` ; * ? \\ {{x}} %s [red]"
    fleet, neighbour = Deployment(resource=f"{odd}\nü"), Deployment(resource="*")
    fields = ground.fields(
        None, 1, env={"ODD": f"{odd}\n#cloud-config\nEND\n", "DASH": "-n"}, updates="extended"
    )
    if ground.backend == "aws":
        fields["tags"] = {"-odd * key": odd[:250]}
    neighbour.up(**ground.fields(None, 1, first=2))
    fleet.up(**fields)
    neighbour.destroy()
    fleet.refresh()
    ground.assert_is(fleet, fields | {"name": fleet.record.name})
    fleet.destroy()
    assert not trap.exists() and ground.sandbox.leftovers() == []


def test_a_tag_that_gcp_cannot_take_is_refused_before_any_launch(gcp, fleet):
    with refused(gcp.sandbox, "cannot be a Google Cloud label"):
        fleet.up(**gcp.fields("train", 1, tags={"team": '" OR labels.x:* $(id)'}))
