from dataclasses import replace

import pytest

from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.planning.launch import failover
from fleet_provider.planning.launch.failed_nodes import DiedStarting, Fault, deserves_relaunch, error_of
from fleet_provider.planning.launch.failover import Attempt, Try
from fleet_provider.planning.launch.sizing import Goal
from tests.planning.supply import H100, L4, NOW, node, offer, reservation, spec

OTHERS = {
    "same": (offer(), 4),
    "fewer": (offer(), 2),
    "zone": (offer("us-east-1b"), 4),
    "region": (offer("us-west-2a", replace(L4, zones=("us-west-2a",))), 4),
    "type": (offer(machine=H100), 4),
    "market": (offer(market="spot"), 4),
    "cloud": (offer("us-central1-a"), 4),
}
WHOLE_REGION = "same fewer zone type market"
A, B, DEAR = offer(), offer("us-east-1b"), offer(machine=H100)


def failed(kind, count=4):
    return Attempt(offer(), count, CloudError(kind, "Code", "words"))


@pytest.mark.parametrize(
    ("kind", "ruled_out"),
    [
        ("capacity", "same"),
        ("reservation", "same"),
        ("not-offered", "same fewer"),
        ("unknown", "same fewer"),
        ("quota", "same zone"),
        ("cloud-quota", "same zone region"),
        ("region", WHOLE_REGION),
        ("permission", WHOLE_REGION),
        ("transient", WHOLE_REGION),
        ("market", "same fewer zone region type"),
        ("credentials", f"{WHOLE_REGION} region"),
    ],
)
def test_a_refusal_rules_out_its_true_scope(kind, ruled_out):
    out = {
        name
        for name, (one, count) in OTHERS.items()
        if failover.is_ruled_out(Try(one, True), count, [failed(kind)])
    }
    assert out == set(ruled_out.split())


def test_a_full_reservation_says_nothing_of_its_neighbour():
    full = Attempt(A, 4, CloudError("reservation", "Full", ""), reservation())
    assert failover.is_ruled_out(Try(A, True, reservation()), 4, [full])
    assert not failover.is_ruled_out(Try(A, True, reservation(id="cr-2")), 4, [full])


@pytest.mark.parametrize(
    ("placement", "peers", "expected"),
    [
        ("cluster", [], [(A, True), (B, True), (DEAR, True), (A, False), (B, False), (DEAR, False)]),
        ("any", [], [(A, True), (B, True), (A, False), (B, False), (DEAR, False)]),
        ("cluster", [node(offer=B)], [(B, True), (B, False)]),
    ],
    ids=[
        "a cluster is whole before it is cheap",
        "others spread before they pay more",
        "new nodes join their cluster",
    ],
)
def test_the_order_of_tries(placement, peers, expected):
    tries = failover.options([A, B, DEAR], {}, spec(placement=placement), peers, NOW)
    assert [(one.offer, one.whole) for one in tries] == expected


def test_with_a_reservation_nothing_else_is_tried():
    assert failover.options([A, B], {reservation(state="ended"): A}, spec(), [], NOW) == []


@pytest.mark.parametrize(
    ("whole", "cluster", "at_least", "needed"),
    [(True, True, 3, 2), (False, True, 2, 2), (True, False, 3, 1), (False, False, 1, 1)],
)
def test_an_order_takes_the_free_numbers(whole, cluster, at_least, needed):
    order = failover.order(Try(A, whole), Goal(3, 4), [node(1)], cluster=cluster)
    assert (order.nums, order.at_least, order.needed) == ((0, 2, 3), at_least, needed)


def test_a_request_holds_no_more_runs_of_numbers_than_a_tag_does():
    assert len(failover.one_request(range(2000))) == 2000
    assert failover.one_request(range(0, 200, 2)) == tuple(range(0, 80, 2))


@pytest.mark.parametrize(
    ("error", "event"),
    [
        (CloudError("capacity", "", ""), "no-capacity"),
        (CloudError("quota", "", ""), "no-capacity"),
        (DiedStarting("", spot=False), "no-capacity"),
        (DiedStarting("", spot=True), "interruption"),
        (CloudError("transient", "", ""), "error"),
        (CloudError("permission", "", ""), None),
        (CloudError("not-offered", "", ""), None),
    ],
)
def test_retry_follows_its_events(error, event):
    for named in ("no-capacity", "interruption", "error"):
        retry = spec(retry={"on_events": [named]}).retry
        assert failover.worth_retrying(retry, [Attempt(A, 1, error)]) == (named == event)


@pytest.mark.parametrize(
    ("kinds", "good", "relaunches", "then"),
    [
        (["died"], 3, True, "capacity"),
        (["died"], 0, True, "capacity"),
        (["died", "died"], 0, False, "capacity"),
        (["unready"], 3, True, "capacity"),
        (["unready", "unready"], 0, False, "request"),
        (["setup"], 3, True, "request"),
        (["setup"], 0, False, "request"),
        (["unready", "stranded", "stranded"], 0, True, "request"),
        (["died", "stranded"], 0, True, "capacity"),
        (["unreserved"], 3, False, "reservation"),
    ],
)
def test_what_follows_bad_nodes(kinds, good, relaunches, then):
    faults = [Fault(kind, "why") for kind in kinds]
    assert deserves_relaunch(faults, good) == relaunches
    assert error_of(faults, A, good).kind == then


def test_a_long_table_keeps_the_attempt_that_stopped_it():
    last = Attempt(A, 1, CloudError("request", "Stop", "words"))
    lines = failover.table("Heading:", [failed("capacity")] * 99 + [last]).splitlines()
    assert lines[1] == f"  - aws us-east-1a  4 x {L4.name}  on-demand  Code: words"
    assert (len(lines), lines[-2]) == (51, "  - (51 more attempts)")
    assert lines[-1].endswith("Stop: words")
