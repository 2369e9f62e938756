"""stop, start, reboot and remove, on fleets that the provider made."""

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.power import reboot, stop
from fleet_provider.planning.drift import drift
from tests.support.power import AWS, GCP, Fleet, history

both = pytest.mark.parametrize("fields", [AWS, GCP], ids=["aws", "gcp"])


@both
def test_stop_and_start_keep_disks_ids_and_numbers_and_up_undoes_neither(sandbox, fields):
    fleet = Fleet(fields)
    before = [(one["num"], one["instance_id"]) for one in fleet.instances]
    (fleet.guest(sandbox, 1).home / "checkpoint").touch()
    running = fleet.record
    fleet.stop()
    assert fleet.seen() == ["stopped"] * 2
    assert fleet.up(**fields) == "none"
    fleet.start()
    assert fleet.up(**fields) == "none"
    assert fleet.seen() == ["idle"] * 2
    assert [node.hostname for node in fleet.record.nodes] != [node.hostname for node in running.nodes]
    assert list(drift(running, fleet.record)) == []
    assert fleet.up(**fields) == "none"
    assert [(one["num"], one["instance_id"]) for one in fleet.instances] == before
    assert (fleet.guest(sandbox, 1).home / "checkpoint").exists()
    fleet.destroy()
    assert history(0) == [("started", True), ("stopped", True), ("started", True), ("ended", True)]
    assert sandbox.leftovers() == []


@both
def test_a_start_with_room_for_one_of_two_leaves_both_stopped(sandbox, fields):
    fleet = Fleet(fields, placement="cluster")
    fleet.stop()
    zone = fleet.instances[0]["zone"]
    if fields is AWS:
        sandbox.aws.set_capacity(zone, "m7i.large", 1)
    else:
        sandbox.gcp.set_capacity(zone, 1)
    with pytest.raises(FleetError, match=r"(?s)(InstanceCapacity|POOL_EXHAUSTED).*stopped again"):
        fleet.start()
    assert fleet.seen() == ["stopped"] * 2


def test_a_start_whose_node_never_answers_is_undone_and_a_failed_undo_says_what_runs(sandbox):
    fleet = Fleet(AWS)
    fleet.up(**AWS, timeouts={"ready": 1})
    fleet.stop()
    fleet.guest(sandbox, 1).go_down()
    with pytest.raises(FleetError, match=r"(?s)did not start.*-1: .*stopped again"):
        fleet.start()
    assert [instance.state for instance in sandbox.aws.instances()] == ["stopped"] * 2
    sandbox.faults.add(effect="deny", action="StopInstances")
    with pytest.raises(FleetError, match=r"(?s)may cost money.*-0, .*-1: Unauthorized.*pulumi-fleet stop"):
        fleet.start()


def test_a_plan_does_not_count_an_earlier_stop_or_removal_as_its_own_saving(sandbox):
    fleet = Fleet(AWS, nodes="2..3", prices={"m7i.large": 5})
    fleet.stop(0)
    fleet.do(stop.remove, 1, force=True)
    assert fleet.preview(**fleet.fields, force_destroy=True) == "update"
    assert "keeps: 1 node\n" in str(fleet.log)
    assert "cost: nothing -> $5.00/h" in str(fleet.log)
    assert fleet.preview(**fleet.fields, blocks=2) == "replace"
    assert "cost: nothing -> $10.00/h" in str(fleet.log)


def test_a_list_that_lags_does_not_make_a_stop_pass_over_a_node(sandbox):
    fleet = Fleet(AWS, timeouts={"settle": 30})
    sandbox.faults.add(effect="lag", action="DescribeInstances", times=2)
    fleet.stop()
    assert [instance.state for instance in sandbox.aws.instances()] == ["stopped"] * 2


def test_the_discard_flag_is_always_sent_and_scratch_data_goes_only_by_choice(sandbox):
    fleet = Fleet(GCP, instance_types=["a3-highgpu-8g"])
    losses, notes = fleet.terms()
    assert (losses, "kept, and billed" in notes) == ("", True)
    fleet.stop(0)
    fleet.stop(1, discard_local_ssd=True)
    assert [vm.local_ssd_erased for vm in sandbox.gcp.instances()] == [False, True]


def test_what_a_stop_loses_or_cannot_do_is_known_before_any_change(sandbox):
    reserved = Fleet({"nodes": 2, "reservation": "cr-0123456789abcdef0"})
    losses, _ = reserved.terms()
    assert all(words in losses for words in ("local SSDs", "place in the reservation", "cannot start in it"))
    assert "SSDs" not in reserved.terms(discard_local_ssd=True)[0]
    reserved.destroy()
    with pytest.raises(FleetError, match="cannot stop spot"):
        Fleet(AWS, spot_policy="spot").terms()


def test_a_node_in_use_or_out_of_sight_is_left_alone_unless_forced(sandbox):
    fleet = Fleet(GCP)
    fleet.guest(sandbox, 0).start_gpu_process("trainer")
    fleet.guest(sandbox, 1).go_down()
    calls = len(sandbox.faults.calls)
    for act in (reboot.reboot, stop.remove):
        for num, words in ((0, "in use.*trainer"), (1, "Cannot tell")):
            with pytest.raises(FleetError, match=f"(?s){words}.*--force"):
                fleet.do(act, num, force=False)
    with pytest.raises(FleetError, match="in use"):
        fleet.stop()
    assert not any(call.mutating for call in sandbox.faults.calls[calls:])
    assert fleet.do(reboot.reboot, 0, force=True)
    assert fleet.seen()[0] == "idle"


def test_a_reboot_fails_if_the_node_does_not_go_down_or_does_not_come_back(sandbox, monkeypatch):
    fleet = Fleet(AWS, nodes=1)
    fleet.up(**fleet.fields, timeouts={"ready": 1})
    guest = fleet.guest(sandbox, 0)
    for behaviour, words in ((lambda: None, "has not gone down"), (guest.stop, "not back in 1 s")):
        monkeypatch.setattr(guest, "reboot", behaviour)
        with pytest.raises(FleetError, match=words):
            fleet.do(reboot.reboot, 0, force=False)
    monkeypatch.setattr(guest, "reboot", guest.start)
    assert fleet.do(reboot.reboot, 0, force=True)


@pytest.mark.parametrize(("nodes", "action"), [(2, "update"), ({"min": 1, "target": 2}, "none")])
def test_remove_frees_the_address_and_up_heals_only_a_fleet_that_is_short(sandbox, nodes, action):
    fleet = Fleet(AWS, nodes=nodes, placement="cluster", instance_types=["p5.48xlarge"])
    kept = fleet.instances[0]["instance_id"]
    fleet.do(stop.remove, 1, force=False)
    assert [address.instance for address in sandbox.aws.addresses()] == [kept]
    with pytest.raises(FleetError, match="The fleet's nodes: 0"):
        fleet.do(stop.remove, 1, force=False)
    fleet.refresh()
    assert fleet.up(**fleet.fields) == action
    assert [instance.id for instance in sandbox.aws.instances()][:1] == [kept]
    assert len(sandbox.aws.instances()) == (2 if action == "update" else 1)
    assert history(1)[:2] == [("started", True), ("ended", True)]
