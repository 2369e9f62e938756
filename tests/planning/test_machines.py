"""What the cloud says, folded into a record; and scopes, scarce addresses and masked output."""

from dataclasses import replace

import pytest

from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Owner, Ownership
from fleet_provider.model.record import FleetRecord, Scope
from fleet_provider.model.resources import Machine
from fleet_provider.planning.launch.gateway import needs_gateway
from fleet_provider.planning.launch.machines import mismatches, with_machine, with_reservations
from fleet_provider.planning.launch.namesakes import told_apart
from fleet_provider.planning.launch.scopes import in_use, widened
from fleet_provider.planning.redaction import masked
from tests.planning.supply import NOW, node, offer, reservation, spec

MACHINE = Machine(
    "aws", "i-0", Ownership("f", "1", "k", "o"), 0, "us-east-1", "us-east-1a", "g6.xlarge", "running"
)
RESERVED = node(offer=offer(market="reserved"), reservation="cr-1")
AWS, GCP = Scope("aws", "1", ("us-east-1", "us-west-2", "eu-west-1")), Scope("gcp", "p", ("us-central1",))


def record(nodes, status="active"):
    desired = DesiredFleet(Owner("org", "project", "dev", "train"), "train", spec(reservation="cr-1"))
    return FleetRecord(desired, "1", "1", tuple(nodes), status)


@pytest.mark.parametrize(
    ("before", "state", "after"),
    [
        ("busy", "running", "busy"),
        ("stopped", "running", "idle"),
        ("idle", "pending", "unreachable"),
        ("idle", "stopped", "stopped"),
        ("idle", "ending", "missing"),
        ("stopped", "ended", "missing"),
    ],
)
def test_a_machines_state_sets_its_nodes_status(before, state, after):
    assert with_machine(node(status=before), replace(MACHINE, state=state)).status == after


@pytest.mark.parametrize(("public", "hostname"), [("203.0.113.9", "203.0.113.9"), (None, "10.0.0.9")])
def test_a_node_is_reached_by_its_public_address_if_it_has_one(public, hostname):
    found = with_machine(node(), replace(MACHINE, public_ip=public, private_ip="10.0.0.9"))
    assert (found.hostname, found.is_public, found.internal_ip) == (hostname, bool(public), "10.0.0.9")


@pytest.mark.parametrize(
    ("before", "found", "status"),
    [
        (record([RESERVED]), [reservation()], "active"),
        (record([RESERVED], "expired"), [reservation()], "active"),
        (record([RESERVED]), [], "expired"),
        (record([RESERVED]), [reservation(reclaimed_at=NOW)], "expired"),
        (record([], "scheduled"), [reservation(state="not-started")], "scheduled"),
        (record([], "scheduled"), [reservation()], "scheduled"),
        (record([], "scheduled"), [reservation(state="unusable")], "scheduled"),
        (record([RESERVED]), [reservation(state="unusable")], "active"),
        (record([]), [reservation(state="unusable")], "active"),
        (record([RESERVED]), [reservation(state="ended"), reservation(state="unusable")], "active"),
        (record([RESERVED]), [reservation(state="ended")], "expired"),
    ],
)
def test_a_fleets_status_follows_its_reservation(before, found, status):
    assert with_reservations(before, found, NOW).status == status


@pytest.mark.parametrize(
    ("listed", "zones", "awaited", "ids"),
    [
        ({"a": {}, "b": {}}, {"f-0": "b"}, (), ["f-0.a", "f-0"]),
        ({"a": {}, "b": {"prepared": True}}, {}, (), ["f-0.a", "f-0"]),
        ({"a": {}}, {"f-0": "b"}, (), ["f-0"]),
        ({"a": {}, "b": {"state": "ending"}}, {"f-0": "b"}, (), ["f-0", "f-0.b"]),
        ({"a": {}}, {"f-0": "b"}, ("f-0",), ["f-0.a"]),
        ({"a": {}}, {"f-0.a": "a"}, (), ["f-0.a"]),
        ({"a": {}}, {"f-0.a": "a", "f-0": "a"}, (), ["f-0"]),
    ],
)
def test_only_a_machine_whose_name_is_taken_gets_its_zone_in_its_id(listed, zones, awaited, ids):
    machines = [replace(MACHINE, id="f-0", uid=zone, zone=zone, **fields) for zone, fields in listed.items()]
    assert [machine.id for machine in told_apart(machines, zones, awaited)] == ids


def test_a_node_that_outlives_its_reservation_is_billed_on_demand():
    after = with_reservations(record([replace(RESERVED, reservation=None)]), [], NOW)
    assert after.nodes[0].offer.market == "on-demand"


@pytest.mark.parametrize(
    ("fields", "held", "words"),
    [
        ({}, [], None),
        ({"nodes": 1}, [], "`nodes` allows 1"),
        ({"placement": "cluster"}, [], "several zones"),
        ({"resources": {"gpu": "H100"}}, [], "another GPU model"),
        ({"availability_zones": ["us-east-1a"]}, [], "nodes in us-east-1b"),
        ({"spot_policy": "spot"}, [], "`spot_policy` is spot"),
        ({"reservation": "cr-1"}, [reservation()], "not in the reservation"),
    ],
)
def test_machines_that_are_not_what_the_spec_describes(fields, held, words):
    nodes = [node(0), node(1, offer=offer("us-east-1b"))]
    found = set(mismatches(spec(**{"resources": {"gpu": "L4"}} | fields), nodes, held))
    assert [words in line for line in found] == ([True] if words else [])


def test_only_clouds_that_hold_something_stay_in_scope():
    kept = in_use([AWS, GCP], {("aws", "us-east-1")}, [offer("us-west-2a"), offer("us-central1-a")])
    assert kept == (replace(AWS, regions=("us-east-1", "us-west-2")),)
    assert in_use([AWS, GCP], {("gcp", "")}, []) == (GCP,)


def test_a_search_widens_only_within_the_same_account():
    tried = [Scope("aws", "1", ("eu-west-1", "us-east-1")), Scope("aws", "2", ("ap-south-1",))]
    assert widened([Scope("aws", "1", ("us-east-1",))], tried) == (
        Scope("aws", "1", ("us-east-1", "eu-west-1")),
    )


@pytest.mark.parametrize(
    ("room", "peers", "expected"),
    [(None, [], False), (4, [], False), (3, [], True), (0, [node(is_public=True)], True)],
)
def test_four_nodes_share_an_address_when_there_are_too_few(room, peers, expected):
    assert needs_gateway(room, 4, peers) == expected


def test_a_stopped_node_is_no_way_in():
    with pytest.raises(CloudError, match="raise the quota"):
        needs_gateway(0, 4, [node(is_public=True, status="stopped")])


@pytest.mark.parametrize(
    ("script", "output", "shown"),
    [
        ("fetch --key hunter2", "+ fetch --key hunter2", "+ [secret]"),
        ('export KEY="hunter 2"', "+ KEY='hunter 2'", "+ [secret]"),
        ("KEY='hunter2' fetch", "+ KEY=hunter2", "+ [secret]"),
        ("", "bad token from-env", "bad token [secret]"),
        ("for x in y; do\n  z\ndone", "download done", "download done"),
    ],
)
def test_a_failed_setup_repeats_no_secret(script, output, shown):
    assert masked(output, script, ["from-env", "1"]) == shown
