"""Python functions, by entry point and in a program."""

import json

import pytest

from fleet_provider.cli.commands.plugin import install_plugin
from fleet_provider.engine.policy import Policy
from fleet_provider.engine.request import ResourceInputs
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.store.shared_record import shared_form
from fleet_provider.model.identity import Owner
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.policy.functions import EditedSpec, apply_functions
from fleet_provider.spec import UNKNOWN, load_spec
from tests.support.goldens import assert_golden, under_fleets
from tests.support.stack import Stack

from .test_rules import preview

PROGRAM = """
    from pulumi_fleet import PolicyError, register_policy

    @register_policy
    def share_hosts(spec, owner):
        if "ssh_config" in spec:
            return spec | {"blocks": 2}
        if spec["spot_policy"] != "spot":
            raise PolicyError(f"{owner.stack} runs on spot nodes only")

    hosts = pulumi.Output.from_input(["gpu1"])
    lab = Fleet("lab", ssh_config={"hosts": hosts}, env={"TOKEN": "written-secret"})
    Fleet("later", ssh_config={"hosts": [lab.name.apply(lambda _: "gpu2")]})
"""


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            'def rule(spec, owner): raise PolicyError(f"ask {owner.project}")',
            "refuses train:\n  - house: ask tests",
        ),
        ('def rule(spec, owner): spec["nope"]', "house is broken: KeyError at house_rules.py:2"),
        ("def rule(spec, owner): raise SystemExit(0)", "house is broken: SystemExit"),
        ("def rule(spec): pass", "house is broken: TypeError"),
        ("def rule(spec, owner): return False", "house returned a bool"),
        ('def rule(spec, owner): spec["max_prize"] = 1', "did you mean `max_price`?"),
        ("def rulle(spec, owner): pass", "cannot be loaded: AttributeError"),
        ("def rule(:", "cannot be loaded: SyntaxError"),
    ],
)
def test_a_function_that_refuses_or_is_broken_stops_the_run(policy, install, source, words):
    install(source)
    with pytest.raises(FleetError) as failure:
        preview()
    assert words in str(failure.value)


@pytest.mark.parametrize("body", ['int(spec["env"]["TOKEN"])', 'raise PolicyError(spec["env"])'])
def test_a_functions_message_does_not_quote_a_secret(policy, install, body):
    install(f"def rule(spec, owner): {body}")
    with pytest.raises(FleetError, match=r"'\[secret\]'"):
        preview(env={"TOKEN": "written-secret"})


def test_a_shared_record_lacks_what_a_function_replaced(policy, install):
    install('def rule(spec, owner): spec["env"]["SITE"] = "a"')
    fields = {"nodes": 1, "env": {"TOKEN": "written-secret"}}
    desired = Policy.find().apply(
        ResourceInputs.of(fields, "urn:pulumi:dev::tests::fleet:index:Fleet::train")
    )
    assert "written-secret" in str(desired.policy_edits[0].before)
    assert "written-secret" not in json.dumps(shared_form(FleetRecord(desired, "", ""), private_keys=False))


def test_a_misspelt_entry_point_group_stops_the_run(policy, install):
    install("def rule(spec, owner): pass", group="pulumi_fleet.policy")
    with pytest.raises(FleetError, match=r"Use pulumi_fleet\.policies"):
        preview()


def test_the_rules_judge_what_the_functions_made(policy, install):
    policy('max_nodes = 2\nrequired_functions = ["house"]')
    install('def rule(spec, owner): spec["nodes"] = 4 - spec["nodes"]["max"]')
    assert "house changes `nodes` (3 -> 1)" in preview(nodes=3)
    assert "policy: not checked yet" in preview(nodes=3, tags=UNKNOWN)
    with pytest.raises(FleetError, match="allows 3 nodes"):
        preview(nodes=1)


def test_a_programs_function_and_a_file_hold_through_the_engine(stack, policy, sandbox):
    policy('max_nodes = 2\nrequired_tags = ["team"]\nallow_open_ssh = false')
    stack.program(PROGRAM)
    assert_golden("policy-changes.txt", under_fleets(stack.preview()))
    stack.up()
    assert [fleet["outputs"]["instances"][0]["blocks"] for fleet in stack.fleets().values()] == [2, 2]
    assert "written-secret" not in stack.state_file.read_text()

    stack.program(PROGRAM + '    Fleet("train", nodes=3)')
    done = stack.command("preview", "--markdown")
    assert done.returncode == 1
    assert_golden("policy-refusal.md", done.stdout)
    assert "share_hosts: dev runs on spot nodes only" in stack.up(fails=True)
    assert sandbox.aws.instances() == []


def test_files_and_installed_functions_hold_in_the_plugin(sandbox, policy, install, tmp_path, monkeypatch):
    policy('instance_types = ["m7i.*"]')
    site = install('def rule(spec, owner): spec["nodes"] = 1').parents[1]
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    install_plugin()
    stack = Stack(tmp_path / "project", kind="native")
    stack.declare(train={"nodes": 5, "backends": ["aws"]})
    done = stack.command("preview", "--json")
    (fleet,) = json.loads(done.stdout)["fleets"]
    assert (done.returncode, fleet["nodes_launched"]) == (2, 1)
    assert {offer["instance_type"] for offer in fleet["offers"]} == {"m7i.large"}


def test_a_function_sees_the_default_idle_duration_and_does_not_choose_it_for_a_reservation():
    def reserve(spec, _):
        spec.update(reservation="block", max_price=spec["idle_duration"])

    for fields in ({}, {"reservation": "other"}):
        start = EditedSpec(load_spec({"nodes": "0..2", **fields}))
        found = apply_functions(
            start, [("reserve", reserve)], Owner("acme", "ml", "dev", "train"), in_program=True
        )
        assert found.spec.keeps_reserved_nodes
