"""Fleets of one stack that count on the same reservation, addresses or name."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet_provider.errors import FleetError
from tests.lifecycle.cloud.seen import both_clouds, refusal, small, vms
from tests.lifecycle.cloud.test_networking import EFA, _address_quota
from tests.lifecycle.cloud.test_reservations import NEW, OLD, reserve
from tests.support.deployment import Deployment
from tests.support.one_command import Command


def pair(fields):
    fleets = Deployment("left"), Deployment("right")
    for fleet in fleets:
        fleet.up(**fields)
    return fleets


@pytest.mark.parametrize(("cloud", "steps"), [("aws", 0), ("aws", 2), ("gcp", 1)])
def test_of_two_fleets_that_move_to_room_for_one_the_second_keeps_its_nodes(sandbox, cloud, steps):
    left, right = pair(reserve(sandbox, cloud, count=4))
    new, command = reserve(sandbox, cloud, which=1, count=3), Command()
    command.plan(left, **new)
    for step in (command.delete, command.create)[:steps]:
        step(left)
    said = refusal(lambda: command.plan(right, **new, retry=True))
    assert "room for 1 more node of its 3, and the fleet needs 2" in said
    assert f"2 for {left.record.name}" in said
    assert command.plan(Deployment("third"), **new | {"nodes": 1}) == "create"


def test_room_is_counted_once_wherever_the_first_replace_has_got_to(sandbox):
    fields = reserve(sandbox, count=5)
    (left, right), command = pair(fields), Command()
    command.plan(left, **fields, ports=[80])
    for step in (lambda _: None, command.delete, command.create):
        step(left)
        assert "room for 3 more" in refusal(lambda: command.plan(right, **fields | {"nodes": 4}))
        assert command.plan(right, **fields | {"nodes": 3}) == "replace"
    command.delete(right)
    assert command.plan(right, **fields | {"nodes": 3}) == "replace"
    command.create(right)
    assert len(vms(sandbox)) == 5


@pytest.mark.parametrize(("cloud", "updates"), [("aws", "strict"), ("gcp", "extended")])
def test_places_pass_between_fleets_in_the_two_steps_that_the_plan_names(sandbox, cloud, updates):
    fields = reserve(sandbox, cloud, count=4) | {"updates": updates}
    left, right = pair(fields)
    grown, shrunk = fields | {"nodes": 3}, fields | {"nodes": 1}
    steps = f"two steps: first shrink, move or remove {right.record.name} and run `pulumi up`, then make"
    command = Command(preview=True)
    for _ in ("before the shrink is planned", "and after"):
        said = refusal(lambda: command.plan(left, **grown))
        assert steps in said and said.endswith(f"{left.record.name}.")
        command.plan(right, **shrunk)
    right.up(**shrunk)
    left.up(**grown)
    assert len(vms(sandbox)) == 4


def test_a_plan_shows_the_room_that_earlier_plans_have_left(sandbox):
    fields, command = reserve(sandbox, count=4), Command(preview=True)
    for name in ("left", "right"):
        command.plan(Deployment(name), **fields)
    assert ["room for 4 of 4" in command.log.infos[0], "room for 2 of 4" in command.log.infos[1]] == [
        True
    ] * 2


def test_fleets_that_wait_for_one_reservation_share_it_too(sandbox):
    fields = reserve(sandbox, count=3, start="1d") | {"if_not_started": "defer"}
    command = Command(preview=True)
    command.plan(Deployment("left"), **fields)
    assert "room for 1 more" in refusal(lambda: command.plan(Deployment("right"), **fields))


def test_a_resource_group_is_shared_member_by_member(sandbox):
    reserve(sandbox, count=1, resource_group="team")
    member = reserve(sandbox, which=1, count=2, resource_group="team", zone="us-east-1b") | {"nodes": 1}
    group = member | {"reservation": "arn:aws:resource-groups:us-east-1:111111111111:group/team", "nodes": 2}
    command = Command(preview=True)
    command.plan(Deployment("left"), **group)
    assert f"{NEW} has room for 0" in refusal(lambda: command.plan(Deployment("right"), **member))
    command.plan(Deployment("third"), **member | {"reservation": OLD})


def test_plans_in_several_threads_spend_each_place_once(sandbox):
    fields, command = reserve(sandbox, count=5), Command(preview=True)

    def fits(name):
        try:
            return bool(command.plan(Deployment(name), **fields))
        except FleetError:
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(fits, "abcd")) == 2


def test_elastic_ips_that_one_plan_takes_are_not_there_for_the_next(start_sandbox):
    start_sandbox(_address_quota(3))
    command = Command(preview=True)
    command.plan(Deployment("first"), **EFA, nodes=2)
    assert "jump host" not in str(command.log)
    command.plan(Deployment("second"), **EFA, nodes=2)
    assert "jump host" in str(command.log)
    assert "quota is used up" in refusal(lambda: command.plan(Deployment("third"), **EFA, nodes=2))


@both_clouds
def test_two_fleets_of_one_name_are_refused_where_they_would_meet(sandbox, cloud):
    command, other = Command(preview=True), {"aws": "gcp", "gcp": "aws"}[cloud]
    command.plan(Deployment("left"), **small(cloud, name="train"))
    said = refusal(lambda: command.plan(Deployment("right"), **small(cloud, name="train")))
    assert "taken by train (the resource left)" in said
    command.plan(Deployment("third"), **small(other, name="train"))


def test_the_engine_leaves_the_fleet_that_does_not_fit_its_nodes(sandbox, stack):
    old = reserve(sandbox, count=4) | {"timeouts": {"settle": 0.3}}
    new = old | reserve(sandbox, which=1, count=3)
    stack.declare(left=old, right=old)
    stack.up()
    stack.declare(left=new, right=new)
    assert "room for 1 more node" in stack.up(fails=True)
    assert [vm.reservation for vm in vms(sandbox)].count(OLD) >= 2
