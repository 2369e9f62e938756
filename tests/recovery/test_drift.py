"""What a refresh shows, and what the next `up` does about it."""

import copy

from tests.recovery.grounds import HASTY, launches, refused
from tests.recovery.interrupts import Blow, Step, strike


def names(ground, fleet):
    return [ground.name_of(one) for one in fleet.instances]


def test_a_lost_node_comes_back_with_its_number_in_its_cluster_and_a_stopped_one_stays(cloud, fleet):
    fields = cloud.fields("train", 3, placement="cluster")
    fleet.up(**fields)
    stopped, lost, sound = names(cloud, fleet)
    before = cloud.held("train")
    cloud.stop(stopped)
    cloud.lose(lost)
    fleet.refresh()
    assert fleet.statuses == ["stopped", "missing", "idle"]
    assert "train-0 is stopped" in str(fleet.log) and "train-1 is missing" in str(fleet.log)

    assert fleet.up(**fields) == "update"
    assert [(one["num"], one["status"]) for one in fleet.instances] == [
        (0, "stopped"),
        (1, "idle"),
        (2, "idle"),
    ]
    after = cloud.held("train")
    assert len(after) == 3 and {one.name for one in after if one in before} == {stopped, sound}
    assert len({cloud.place_of(cloud.machine(one.name)) for one in after}) == 1
    assert fleet.preview(**fields) == "none"


def test_a_fleet_heals_to_its_minimum_and_in_a_reservation_to_its_target(cloud, fleet):
    open_market = cloud.fields("train", {"min": 1, "target": 2, "max": 2})
    reserved = open_market | {"reservation": cloud.reservation, "instance_types": None}
    for fields, healed in ((open_market, 1), (reserved, 2)):
        fleet.up(**fields)
        cloud.lose(names(cloud, fleet)[0])
        fleet.refresh()
        fleet.up(**fields)
        assert len(cloud.held("train")) == healed


def test_a_node_that_is_down_short_of_a_gpu_or_under_another_key_is_shown_and_kept(ground, fleet):
    fields = ground.fields("train", 3)
    fleet.up(**fields)
    down, short, changed = map(ground.guest, names(ground, fleet))
    before = ground.held("train")
    down.go_down()
    short.lose_gpu()
    changed.change_host_key()
    fleet.refresh()
    assert fleet.statuses == ["unreachable", "degraded", "unreachable"]
    assert "host key" in fleet.record.nodes[2].reason and "GPU" in fleet.record.nodes[1].reason
    assert fleet.up(**fields) == "none"
    down.come_back()
    fleet.refresh()
    assert fleet.statuses[0] == "idle" and ground.held("train") == before


def test_a_lost_claim_is_taken_again(rack, fleet):
    fields = rack.fields("train", 2, env={"STAGE": "a"})
    fleet.up(**fields)
    rack.lose("gpu2")
    fleet.refresh()
    assert "claim is gone" in str(fleet.log)
    assert fleet.up(**fields) == "update"
    rack.assert_is(fleet, fields)


def test_after_a_blocks_end_the_fleet_is_expired_and_is_not_healed(aws, fleet):
    fields = aws.fields("train", 1, reservation=aws.reservation, instance_types=None)
    fleet.up(**fields)
    aws.sandbox.aws.expire_reservation(aws.reservation)
    fleet.refresh()
    assert (fleet.outputs["status"], fleet.statuses) == ("expired", ["missing"])
    assert fleet.up(**fields) == "none"
    fleet.destroy()
    assert aws.sandbox.leftovers() == []


def test_a_gcp_machine_that_a_killed_heal_launched_is_not_taken_for_its_namesake(gcp, fleet):
    fields = gcp.fields("train", 1, setup='touch "$HOME/set-up"', env={"STAGE": "a"}, timeouts=HASTY)
    fleet.up(**fields)
    gcp.lose("train-0")
    fleet.refresh()
    assert strike(gcp.sandbox, Blow("kill", "before", Step("ssh", 0)), fleet, "up", fields)
    fleet.up(**fields)
    fleet.refresh()
    gcp.assert_is(fleet, fields)
    assert launches(gcp.sandbox) == 2


def test_credentials_for_another_account_are_an_error_that_names_both(cloud, fleet, monkeypatch):
    fields = cloud.fields("train", 1)
    fleet.up(**fields)
    saved = copy.deepcopy(fleet.outputs)
    both = {"aws": ("111111111111", "222222222222"), "gcp": ("team-a", "team-b")}[cloud.backend]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "SANDBOX222222222222")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "team-b")
    for command in (fleet.refresh, fleet.destroy, lambda: fleet.up(**fields, blocks="auto")):
        with refused(cloud.sandbox, *both):
            command()
    assert fleet.outputs == saved


def test_an_update_from_a_stale_state_is_refused_until_a_refresh(ground, fleet):
    def program(*variables):
        return ground.fields("train", 1, updates="extended", env=dict.fromkeys(variables, "1"))

    fleet.up(**program("A"))
    colleague = copy.copy(fleet)
    colleague.up(**program("A", "THEIRS"))
    with refused(ground.sandbox, "another copy", "pulumi refresh"):
        fleet.up(**program("A", "OURS"))
    fleet.refresh()
    fleet.up(**program("A", "OURS"))
    ground.assert_is(fleet, program("A", "OURS"))


def test_our_own_killed_update_is_not_stale_and_leaves_no_tag_behind(aws, fleet):
    def program(**tags):
        return aws.fields("train", 1, updates="extended", tags=tags)

    fleet.up(**program())
    # The sixth call puts the new spec's digest on the fleet.
    assert strike(aws.sandbox, Blow("kill", "after", Step("aws", 5)), fleet, "up", program(first="1"))
    assert aws.sandbox.aws.security_groups()[0].tags["pulumi-fleet:applied"] != fleet.record.applied
    fleet.up(**program(second="2") | {"timeouts": HASTY})
    assert {"first", "second"} & aws.sandbox.aws.instances()[0].tags.keys() == {"second"}
