"""A launch on a cloud that throttles, lags, pages, denies, kills machines and loses replies."""

import pytest

from tests.lifecycle.cloud.seen import (
    LAUNCH,
    ZONES,
    both_clouds,
    changes,
    launches,
    refusal,
    small,
    vms,
    zones,
)

LIST = {"aws": "DescribeInstances", "gcp": "instances.*ist"}
PATIENT = {"settle": 20}


def _tokens(sandbox):
    return {call.parameters.get("ClientToken") or call.parameters["requestId"] for call in launches(sandbox)}


@pytest.mark.parametrize("effect", ["throttle", "lose-reply"])
@both_clouds
def test_an_unclear_launch_is_replayed_with_its_token(start_sandbox, train, cloud, effect):
    sandbox = start_sandbox({"faults": [{"effect": effect, "action": LAUNCH[cloud], "times": 2}]})
    train.up(**small(cloud, nodes=2))

    assert zones(sandbox) == [ZONES[cloud][0]] * 2
    assert (len(launches(sandbox)), len(_tokens(sandbox))) == (3, 1)
    assert train.statuses == ["idle", "idle"]


def test_a_launch_whose_every_reply_is_lost_is_found_by_its_tags(sandbox, train):
    sandbox.faults.add(effect="lose-reply", action="RunInstances")
    train.up(**small("aws", nodes=2))

    assert len(_tokens(sandbox)) == 1
    assert {one["instance_id"] for one in train.instances} == {one.id for one in sandbox.aws.instances()}
    assert len(train.instances) == 2


@both_clouds
def test_lists_that_lag_after_the_launch_cause_no_second_one(sandbox, train, cloud):
    def lag(call, moment):
        if (call.action, moment) == (LAUNCH[cloud], "after"):
            sandbox.faults.add(effect="lag", action=LIST[cloud], times=3)

    with sandbox.faults.watch(lag):
        train.up(**small(cloud, nodes=2, timeouts=PATIENT))
    assert sandbox.faults.armed == []
    assert (len(launches(sandbox)), len(vms(sandbox)), train.statuses) == (1, 2, ["idle", "idle"])


@both_clouds
def test_every_page_is_followed(start_sandbox, train, cloud):
    sandbox = start_sandbox({"faults": [{"effect": "page"}]})
    train.up(**small(cloud, nodes=3))
    assert train.statuses == ["idle"] * 3
    assert train.outputs["price_per_hour"] > 0
    train.destroy()
    assert sandbox.leftovers() == []


@both_clouds
def test_a_denied_launch_names_the_refusal_and_leaves_nothing(sandbox, train, cloud):
    sandbox.faults.add(effect="deny", action=LAUNCH[cloud])
    error = refusal(train.up, **small(cloud))
    assert {"aws": "UnauthorizedOperation", "gcp": "forbidden"}[cloud] in error
    assert len(launches(sandbox)) == 1
    assert sandbox.leftovers() == []


@both_clouds
def test_a_cloud_that_cannot_be_asked_warns_in_a_preview_and_fails_up(sandbox, train, cloud):
    sandbox.faults.add(effect="deny")
    assert train.preview(**small(cloud)) == "create"
    assert "Not checked" in str(train.log)
    assert "Cannot create" in refusal(train.up, **small(cloud))
    assert changes(sandbox) == []


def test_a_cloud_that_cannot_be_asked_is_passed_over_with_a_warning(sandbox, train):
    sandbox.faults.add(service="gcp", effect="deny")
    train.up(nodes=1, readiness="cloud")
    assert [vm.type for vm in vms(sandbox)] == ["t3.large"]
    assert "Skipped gcp: forbidden" in str(train.log)


def test_prices_that_cannot_be_read_do_not_block_a_launch(sandbox, train):
    sandbox.faults.add(effect="deny", action="GetProducts")
    assert "of unknown price" in refusal(train.preview, **small("aws", max_price=5))
    train.up(**small("aws"))
    assert train.outputs["price_per_hour"] is None


@both_clouds
def test_a_single_node_that_dies_is_launched_again_beside_the_rest(sandbox, train, cloud):
    sandbox.faults.add(effect="kill-pending", action=LAUNCH[cloud], times=1)
    train.up(**small(cloud, nodes=3, placement="cluster"))

    assert [call.zone for call in launches(sandbox)] == [ZONES[cloud][0]] * 2
    assert (len(vms(sandbox)), len(set(vms(sandbox)))) == (3, 1)
    assert [one["num"] for one in train.instances] == [0, 1, 2]
    assert "Launching it again" in str(train.log)


@both_clouds
def test_a_node_that_dies_twice_moves_the_whole_cluster(sandbox, train, cloud):
    first, second, _ = ZONES[cloud]
    sandbox.faults.add(effect="kill-pending", action=LAUNCH[cloud], zone=first)
    train.up(**small(cloud, nodes=2, placement="cluster"))

    assert [call.zone for call in launches(sandbox)] == [first, first, second]
    assert zones(sandbox) == [second] * 2
    train.destroy()
    assert sandbox.leftovers() == []


def test_a_new_gcp_machine_is_not_taken_for_the_ended_one_of_its_name_while_lists_lag(sandbox, train):
    def lag(call, moment):
        if (call.action, moment, len(launches(sandbox))) == (LAUNCH["gcp"], "after", 2):
            sandbox.faults.add(effect="lag", action=LIST["gcp"], times=3)

    # The first node to run it fails, and so is ended and launched again.
    setup = f"if mkdir {sandbox.directory}/first; then exit 1; fi"
    with sandbox.faults.watch(lag):
        train.up(**small("gcp", nodes=2, setup=setup, timeouts=PATIENT))
    assert sandbox.faults.armed == []
    assert (len(launches(sandbox)), len(vms(sandbox)), train.statuses) == (2, 2, ["idle", "idle"])


def test_a_node_that_dies_twice_is_given_up_if_the_rest_are_enough(sandbox, train):
    sandbox.faults.add(effect="kill-pending", action="RunInstances")
    train.up(**small("aws", nodes={"min": 2, "target": 3}, placement="cluster"))
    assert zones(sandbox) == ["us-east-1a"] * 2
    assert "ended while starting" in str(train.log)


def test_a_spell_of_throttling_while_nodes_boot_does_not_cost_them(sandbox, train):
    # More than one call's retries.
    sandbox.faults.add(effect="throttle", action="GetConsoleOutput", times=9)
    train.up(**small("aws", timeouts={"ready": 120}))
    assert (len(launches(sandbox)), train.statuses) == (1, ["idle"])
