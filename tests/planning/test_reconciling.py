"""Sizes, drift, digests, and what makes a diff."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Owner
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.changes import carry_over, changes
from fleet_provider.planning.drift import drift
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.launch.sizing import Goal, goal, leavers, strands
from fleet_provider.spec import load_spec

NOW = datetime(2026, 1, 1, tzinfo=UTC)
RANGE = {"min": 1, "target": 3, "max": 4}


def nodes(*statuses):
    return tuple(
        Node(num, "aws", "h", 22, status=condition, instance_id=f"i-{num}")
        for num, condition in enumerate(statuses)
    )


def record(*statuses, **fields):
    desired = DesiredFleet(
        Owner("org", "ml", "dev", "train"), "train", load_spec({"nodes": len(statuses)} | fields)
    )
    return FleetRecord(desired, "id", "revision", nodes(*statuses), firewalls=(("aws", "sg-1"),))


@pytest.mark.parametrize(
    ("old", "new", "reservation", "present", "wanted"),
    [
        (2, 2, None, 1, Goal(2, 2)),
        (2, 4, None, 2, Goal(4, 4)),
        (4, 2, None, 4, Goal(2, 2)),
        (RANGE, RANGE, None, 0, Goal(1, 1)),
        (RANGE, RANGE, None, 2, Goal(2, 2)),
        (RANGE, RANGE, None, 4, Goal(4, 4)),
        (RANGE, RANGE, "cr-0123456789abcdef0", 0, Goal(1, 3)),
        (RANGE, RANGE | {"target": 4}, None, 2, Goal(2, 4)),
        (RANGE, RANGE | {"target": 2}, None, 4, Goal(2, 2)),
        ("0..4", "0..2", None, 3, Goal(2, 2)),
    ],
)
def test_how_many_nodes_an_update_aims_for(old, new, reservation, present, wanted):
    assert goal(record(nodes=old), load_spec({"nodes": new, "reservation": reservation}), present) == wanted


@pytest.mark.parametrize(
    ("statuses", "busy", "gone"),
    [
        (("idle", "idle", "idle"), [], [2]),
        (("idle", "idle", "idle", "idle"), [0, 3], [2, 1]),
        (("degraded", "idle", "idle"), [], [0]),
        (("degraded", "idle", "idle"), [0], [2]),
        (("idle", "stopped"), [], [0]),
    ],
)
def test_which_nodes_go_first(statuses, busy, gone):
    assert [node.num for node in leavers(nodes(*statuses), len(gone), busy)] == gone


def test_the_node_that_leads_to_the_others_goes_last():
    hidden, gateway = nodes("idle", "idle")
    both = [hidden, gateway := replace(gateway, is_public=True)]
    assert leavers(both, 1, []) == (hidden,)
    assert [strands(both, gone) for gone in ([hidden], [gateway], both)] == [False, True, False]


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ("idle", "busy", []),
        ("busy", "idle", []),
        ("stopped", "stopped", []),
        ("unreachable", "busy", ["train-0 is healthy"]),
        *(
            ("busy", condition, [f"train-0 is {condition}"])
            for condition in ("stopped", "missing", "unreachable", "degraded")
        ),
    ],
)
def test_what_is_drift(before, after, found):
    assert list(drift(record(before), record(after))) == found


@pytest.mark.parametrize(
    ("saved", "notes", "action"),
    [
        (record("idle", "busy"), {}, "none"),
        (record("stopped", "unreachable", "degraded"), {}, "none"),
        (record("idle", "missing"), {}, "update"),
        (record("idle", "missing", nodes="1..2"), {}, "none"),
        (replace(record("missing"), status="expired"), {}, "none"),
        (replace(record("idle"), overwritten=True), {}, "update"),
        (replace(record("idle"), firewalls=(), refreshed=True), {}, "update"),
        (record("idle"), {"interrupted": True}, "update"),
        (record("idle"), {"interrupted": True, "deleted": True}, "replace"),
    ],
)
def test_what_an_unchanged_program_still_has_to_do(saved, notes, action):
    assert changes(saved, saved.desired, NOW, **notes).action == action


def test_a_renamed_resource_keeps_its_fleets_name_and_an_unset_variable_its_value():
    saved = record("idle", env=["TOKEN"])
    saved = replace(saved, desired=replace(saved.desired, inherited_env={"TOKEN": "t"}))
    desired = carry_over(saved, DesiredFleet(Owner("org", "ml", "dev", "new"), "new-123456", saved.spec))
    assert (desired.name, desired.env, changes(saved, desired, NOW).action) == (
        "train",
        {"TOKEN": "t"},
        "update",
    )


@pytest.mark.parametrize(
    ("fields", "differs"),
    [
        ({"nodes": 3}, True),
        ({"tags": {"a": "b"}}, True),
        ({"autostop": "10m"}, True),
        ({"nccl": {"NCCL_DEBUG": "INFO"}}, True),
        ({"env": {"A": "1", "B": "1"}}, True),
        ({"env": {"A": "a secret"}}, False),
        ({"ports": [81, 80]}, False),
        ({"force_destroy": True, "aws": {"profile": "other"}}, False),
    ],
)
def test_the_digest_follows_what_the_fleet_is_and_no_secret_or_setting(fields, differs):
    base = {"nodes": 2, "env": {"A": "1"}, "ports": [80, 81]}
    assert (fingerprint(load_spec(base | fields)) != fingerprint(load_spec(base))) == differs
