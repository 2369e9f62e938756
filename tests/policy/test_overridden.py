"""A program's function sees the program's values. The engine may then put others in their place."""

import pytest

from fleet_provider.engine.policy import Policy, encode_verdict
from fleet_provider.engine.request import ResourceInputs
from fleet_provider.errors import FleetError
from fleet_provider.planning.policy.functions import EditedSpec, apply_functions, as_written
from fleet_provider.spec import load_spec

URN = "urn:pulumi:dev::tests::fleet:index:Fleet::train"


def request(function, written, given=None):
    owner = ResourceInputs.of({}, URN).owner
    verdict = encode_verdict(
        lambda: apply_functions(EditedSpec(load_spec(written)), [("house", function)], owner, in_program=True)
    )
    return ResourceInputs.of({**(given or written), "context": {"policy": verdict}}, URN)


def nothing(spec, owner):
    pass


def cap(spec, owner):
    spec["nodes"] = min(spec["nodes"]["max"], 4)


def append(spec, owner):
    spec["setup"] = spec.get("setup", "true") + "; house"


def add_variable(spec, owner):
    spec["env"]["SITE"] = "a"


@pytest.mark.parametrize("function", [nothing, cap, append, add_variable])
@pytest.mark.parametrize("edit", [{"setup": "new"}, {"setup": None}, {"nodes": 2}, {"env": ["B=2"]}])
def test_an_ignored_edit_changes_nothing_whatever_the_function_does(policy, function, edit):
    old = {"nodes": 8, "setup": "old", "env": ["A=1", "BARE"]}
    saved = Policy.find().apply(request(function, old))
    written = {name: value for name, value in (old | edit).items() if value is not None}
    desired = Policy.find().apply(request(function, written, old), saved)
    assert (desired.spec, as_written(desired)) == (saved.spec, load_spec(old))


def test_a_transform_and_a_function_both_hold_unless_they_change_one_field(policy):
    desired = Policy.find().apply(request(cap, {"nodes": 8}, {"nodes": 8, "tags": {"team": "ml"}}))
    assert (desired.spec.nodes.max, desired.spec.tags) == (4, {"team": "ml"})
    with pytest.raises(FleetError, match=r"changes `nodes.*so does a transform"):
        Policy.find().apply(request(cap, {"nodes": 8}, {"nodes": 6}))


def test_an_ignored_edit_replaces_no_fleet_by_way_of_another_field(policy):
    def derive(spec, owner):
        spec["name"] = spec["setup"]

    old = {"nodes": 1, "setup": "old"}
    saved, edited = Policy.find().apply(request(derive, old)), request(derive, old | {"setup": "new"}, old)
    with pytest.raises(FleetError, match="gives `name` another value"):
        Policy.find().check_replace(edited, saved, Policy.find().apply(edited, saved))


def test_an_invalid_edit_that_is_ignored_does_not_switch_the_functions_off(policy):
    with pytest.raises(FleetError, match="could not run"):
        Policy.find().apply(request(cap, {"nodes": -1}, {"nodes": 8}))
