from dataclasses import replace
from datetime import timedelta

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.planning.launch.placement import admission, contradiction, place, room_fault
from tests.planning.supply import L4, NOW, reservation, spec

SOON = reservation(state="not-started", starts_at=NOW + timedelta(minutes=10))
NEXT_WEEK = replace(SOON, starts_at=NOW + timedelta(days=7))
ENDED = reservation(state="ended")


@pytest.mark.parametrize(
    ("held", "in_cluster", "otherwise", "may_drop"),
    [
        (None, "own", "none", False),
        (reservation("capacity-block"), "none", "none", False),
        (reservation(), "own", "none", True),
        (reservation("interruptible"), "own", "none", True),
        (reservation(placement_group="theirs"), "reservation", "reservation", False),
        (reservation("gcp-specific", placement_group="theirs"), "reservation", "reservation", False),
        (reservation("gcp-dense"), "own", "none", True),
        (reservation("gcp-dense", names_a_block=True), "none", "none", False),
        (reservation("gcp-specific"), "none", "none", False),
        (reservation("gcp-automatic"), "none", "none", False),
    ],
)
def test_the_reservation_decides_the_group(held, in_cluster, otherwise, may_drop):
    clustered = place(spec(placement="cluster"), L4, held)
    assert (clustered.group, "capacity" in clustered.drops_group_on) == (in_cluster, may_drop)
    assert place(spec(), L4, held).group == otherwise


def test_a_reserved_type_that_cannot_join_a_group_gets_none():
    assert place(spec(placement="cluster"), replace(L4, can_cluster=False), reservation()).group == "none"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"regions": ["eu-*"]}, "`regions`"),
        ({"availability_zones": ["us-east-1b"]}, "`availability_zones`"),
        ({"instance_types": ["p5.48xlarge"]}, "`instance_types`"),
        ({"resources": {"gpu": "L4:2"}}, "GPU count"),
    ],
)
def test_a_contradiction_names_the_field(fields, words):
    assert words in contradiction(spec(reservation="cr-1", **fields), reservation(), L4)
    assert contradiction(spec(reservation="cr-1"), reservation(), L4) is None


@pytest.mark.parametrize(
    ("held", "choice", "verdict"),
    [
        ([], "fail", "launch"),
        ([reservation()], "defer", "launch"),
        ([ENDED, SOON, reservation()], "fail", "launch"),
        ([SOON], "wait", "wait"),
        ([NEXT_WEEK, SOON], "wait", "wait"),
        ([ENDED, NEXT_WEEK], "defer", "defer"),
    ],
)
def test_a_create_launches_waits_or_defers(held, choice, verdict):
    assert admission(spec(reservation="cr-1", if_not_started=choice), held, NOW, loses_nodes=False) == verdict


@pytest.mark.parametrize(
    ("held", "choice", "loses_nodes", "words"),
    [
        (SOON, "fail", False, "starts at 2030-01-01 00:10 UTC"),
        (NEXT_WEEK, "wait", False, "timeouts.reservation"),
        (SOON, "wait", True, "would end the present nodes"),
        (ENDED, "defer", False, "has ended"),
        (reservation(reclaimed_at=NOW), "wait", False, "being reclaimed"),
        (reservation(state="unusable"), "defer", False, "cannot be used"),
    ],
)
def test_a_create_is_refused(held, choice, loses_nodes, words):
    with pytest.raises(FleetError, match=words):
        admission(spec(reservation="cr-1", if_not_started=choice), [held], NOW, loses_nodes=loses_nodes)


@pytest.mark.parametrize(
    ("placement", "held", "fits"),
    [
        ("any", [reservation(available=1), reservation(available=2)], True),
        ("cluster", [reservation(available=1), reservation(available=2)], False),
        ("cluster", [replace(SOON, available=0)], True),
        ("cluster", [replace(SOON, available=0, total=2)], False),
        ("cluster", [replace(SOON, available=0, total=0)], True),
    ],
)
def test_room_for_three(placement, held, fits):
    assert (room_fault(spec(placement=placement), held, 3) is None) == fits
