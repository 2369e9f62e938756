import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_provider.clouds.gcp import tags
from fleet_provider.errors import FleetError
from fleet_provider.model.identity import Progress
from tests.clouds.gcp.driver import BEGUN, HEIR, OWNERSHIP, Driver, refusal

DONE = Progress(finished=True, beat=2, applied="spec", login="key")


@pytest.fixture
def made(fleet):
    fleet.open_firewall()
    group = fleet.cloud.make_group(OWNERSHIP, fleet.spec, fleet.offer())
    fleet.launch(group=group.id)
    return fleet.list_resources()


@given(st.text() | st.text(min_size=400, alphabet='"\U0001f600'))
def test_any_owner_fits_labels_and_descriptions(owner):
    ownership = replace(OWNERSHIP, owner=owner)
    labels = tags.labels_of(ownership)
    tags.check_tags({key.removeprefix(tags.PREFIX): value for key, value in labels.items()})
    assert tags.read_labels(labels, "train").id == ownership.id
    text = tags.describe(tags.Description(ownership, "team-a", DONE))
    read = tags.read_description(text, "train")
    assert len(text) <= 2048
    assert owner.startswith(read.ownership.owner)
    assert read == tags.Description(replace(ownership, owner=read.ownership.owner), "team-a", DONE)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "mine",
        "[]",
        "7",
        "[" * 2000,
        '{"pulumi-fleet": 1}',
        '{"pulumi-fleet": {"format": 1, "name": "train", "id": 5}}',
    ],
)
def test_a_malformed_description_is_passed_over(text):
    assert tags.read_description(text, "train") is None


def test_a_newer_format_is_refused_only_for_the_fleet_asked_for():
    text = json.dumps({"pulumi-fleet": {"format": 2, "name": "train"}})
    labels = {"pulumi-fleet-format": "2", "pulumi-fleet-name": "train"}
    for read, mark in ((tags.read_description, text), (tags.read_labels, labels)):
        assert read(mark, None) is read(mark, "other") is None
        with pytest.raises(FleetError, match="format 2"):
            read(mark, "train")


def test_holdings_cover_the_whole_project(fleet):
    fleet.launch(fleet.offer(zone="europe-west4-b"))
    assert [each.region for each in fleet.list_resources().machines] == ["europe-west4"] * 2


@pytest.mark.parametrize(
    "partial",
    [
        {"unreachables": ["zones/us-east4-a"]},
        {"items": {"zones/us-east4-a": {"warning": {"code": "UNREACHABLE"}}}},
    ],
)
def test_a_list_that_missed_a_zone_is_not_believed(sandbox, serve, monkeypatch, partial):
    zone = "projects/team-a/zones/us-east4-a"
    vm = {
        "name": "train-0",
        "zone": zone,
        "labels": tags.labels_of(OWNERSHIP),
        "creationTimestamp": "2026-01-01T00:00:00Z",
    }
    replies = iter([partial, {"items": {"zones/us-east4-a": {"instances": [vm]}}}])
    url = serve(lambda path: next(replies) if "/instances" in path else {})
    monkeypatch.setenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", f"{url}/compute/v1/")
    assert [each.id for each in Driver().list_resources().machines] == ["train-0"]


def test_a_restamp_moves_disks_and_policies_too(sandbox, fleet, made):
    fleet.cloud.set_ownership(made, HEIR)
    after = fleet.list_resources()
    assert after.of(HEIR.id) == after
    assert sorted(each.kind for each in after.support_resources) == ["firewall", "firewall", "placement"]
    assert {vm.disks[0].labels["pulumi-fleet-id"] for vm in sandbox.gcp.instances()} == {HEIR.id}
    assert fleet.cloud.make_group(HEIR, fleet.spec, fleet.offer()).ownership == HEIR
    fleet.cloud.write_progress(made.anchors[0], DONE)
    assert [(each.ownership, each.progress) for each in fleet.list_resources().anchors] == [(HEIR, DONE)]


def test_the_former_owner_can_change_nothing_with_what_it_saw_before(sandbox, fleet, made):
    Driver().cloud.set_ownership(made, HEIR)
    adopted = fleet.list_resources()
    assert set(fleet.cloud.terminate(made.machines)) == {"train-0", "train-1"}
    for support_resource in made.support_resources:
        fleet.cloud.remove(support_resource)
    assert refusal(fleet.cloud.write_progress, made.anchors[0], DONE).kind == "conflict"
    assert refusal(fleet.cloud.set_ownership, made, replace(OWNERSHIP, id="c" * 16)).kind == "conflict"
    assert refusal(fleet.cloud.make_group, OWNERSHIP, fleet.spec, fleet.offer()).kind == "conflict"
    assert fleet.list_resources() == adopted


def test_a_retried_report_does_not_undo_a_restamp_that_came_between(sandbox, fleet, made):
    sandbox.faults.add(action="firewalls.patch", code="resourceNotReady", times=1)
    pending = [made]

    def adopt(call, moment):
        if (call.action, moment) == ("firewalls.patch", "after") and pending:
            Driver().cloud.set_ownership(pending.pop(), HEIR)

    with sandbox.faults.watch(adopt):
        assert refusal(fleet.cloud.write_progress, made.anchors[0], DONE).kind == "conflict"
    assert [(each.ownership, each.progress) for each in fleet.list_resources().anchors] == [(HEIR, BEGUN)]


def test_tags_change_on_machines_and_disks_despite_a_stale_fingerprint(sandbox, fleet, made):
    fleet.cloud.retag(made, {"team": "a", "old": "x"}, [])
    stale = "Labels fingerprint either invalid or resource labels have changed"
    sandbox.faults.add(action="*.setLabels", code="conditionNotMet", message=stale, times=2)
    fleet.cloud.retag(made, {"team": "b"}, ["old"])
    ours = tags.labels_of(OWNERSHIP) | {"pulumi-fleet-launch": made.machines[0].launch}
    for vm in sandbox.gcp.instances():
        assert vm.labels == vm.disks[0].labels == {"team": "b", **ours}


def test_a_machine_that_is_being_deleted_is_not_taken_for_stopped(start_gcp):
    sandbox = start_gcp(operation_polls=6)
    fleet = Driver()
    doomed, stopped = fleet.launch()
    sandbox.gcp.stop_instance(stopped.id)
    assert fleet.cloud.terminate([doomed]) == {}
    assert [each.state for each in Driver().list_resources().machines] == ["ending", "stopped"]


def test_every_write_has_a_request_id(sandbox, fleet, made):
    fleet.cloud.set_ownership(made, HEIR)
    held = fleet.list_resources()
    fleet.cloud.attach_firewalls(held.machines, Driver(gcp={"network_tags": ["nfs"]}).spec)
    fleet.cloud.terminate(held.machines)
    for support_resource in held.support_resources:
        fleet.cloud.remove(support_resource)
    writes = [call for call in sandbox.faults.calls if call.mutating]
    assert len({call.action for call in writes}) == 10
    assert len({call.parameters["requestId"] for call in writes}) == len(writes)
    assert sandbox.gcp.leftovers() == []


LATE_CALLS = {
    "delete": lambda cloud, machine: cloud.terminate([machine]),
    "stop": lambda cloud, machine: cloud.stop([machine], discard_local_ssd=False),
    "start": lambda cloud, machine: cloud.start([machine]),
    "reset": lambda cloud, machine: refusal(cloud.reboot, machine),
    "setLabels": lambda cloud, machine: cloud.mark_prepared([machine]),
}


@pytest.mark.parametrize("verb", LATE_CALLS)
def test_a_late_call_never_reaches_a_later_machine_of_the_same_name(sandbox, fleet, verb):
    (machine,) = fleet.launch(nums=(0,))
    assert machine.uid == str(sandbox.gcp.instances()[0].id)
    later = []

    def replace_it(call, moment):
        if (call.action, moment) == (f"instances.{verb}", "before"):
            sandbox.gcp.delete_instance(machine.id)
            fleet.launch(nums=(0,))
            if verb == "start":
                sandbox.gcp.stop_instance(machine.id)
            later.append(fleet.list_resources())

    with sandbox.faults.watch(replace_it):
        LATE_CALLS[verb](fleet.cloud, machine)
    for stale in (machine, replace(machine, uid="")):
        LATE_CALLS[verb](fleet.cloud, stale)
    assert later == [fleet.list_resources()]
