"""The decisions that need no running Ray. The other tests are in tests/hosts_apart."""

import json
from dataclasses import replace

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.model.probe_result import Lease
from fleet_provider.planning.jobs.queue_row import QueueRow
from fleet_provider.planning.nodes.in_use import own_work
from fleet_provider.schedulers.cluster import is_sure_to_stay, keeps_head, leavers, on_fleet, with_members
from fleet_provider.schedulers.ray.decisions import Cluster
from fleet_provider.schedulers.ray.job import find_job, read_job, read_posted, with_posted
from fleet_provider.schedulers.ray.state import dump_cluster, load_cluster, outputs_of
from fleet_provider.spec import SpecError
from tests.support.snapshots import IDLE, fleet, node, probe

LAB = fleet("lab", IDLE, IDLE, IDLE).record


def having(*nums, **fields):
    return replace(LAB, nodes=tuple(node(num) for num in nums), **fields)


def running_on(record):
    cluster = on_fleet(Cluster(LAB.desired.owner, "ray-0a", Cluster.load_spec({}), record, "hush"), record)
    return with_members(cluster, [replace(member, status="alive") for member in cluster.members])


@pytest.mark.parametrize(
    ("after", "reasons"),
    [
        (having(1, 2), []),
        (having(0, 1, 2), ["joining: lab-0"]),
        (having(1), ["leaving: lab-2"]),
        (having(2), ["leaving: lab-1", "the head moves to lab-2, so Ray restarts on every node"]),
        (replace(LAB, nodes=(node(1, status="busy"), node(2))), []),
    ],
)
def test_only_a_change_of_nodes_is_a_reason_and_the_head_stays_while_it_can(after, reasons):
    assert list(Cluster.reasons_to_update(running_on(having(1, 2)), after)) == reasons


def test_a_dead_worker_is_brought_back_unless_its_node_is_stopped():
    cluster = running_on(LAB)
    cluster = with_members(cluster, [replace(cluster.members[1], status="dead")])
    stopped = replace(LAB, nodes=(node(0), node(1, status="stopped"), node(2)))
    assert list(Cluster.reasons_to_update(cluster, LAB)) == ["to bring back: lab-1"]
    assert list(Cluster.reasons_to_update(cluster, stopped)) == []


def test_no_worker_is_due_while_the_heads_node_is_stopped():
    cluster = running_on(LAB)
    cluster = with_members(cluster, [replace(member, status="dead") for member in cluster.members])
    assert not list(
        Cluster.reasons_to_update(cluster, replace(LAB, nodes=(node(0, status="stopped"), *LAB.nodes[1:])))
    )


def test_a_preview_says_that_a_change_of_the_fleet_may_restart_ray():
    cluster = running_on(LAB)
    assert is_sure_to_stay(cluster, LAB.desired)
    assert not is_sure_to_stay(cluster, fleet("lab", ssh_config={"hosts": ["other"]}).record.desired)
    assert "lab-0, leaves or is dead, Ray restarts" in " ".join(cluster.reasons_to_follow())


def test_a_new_fleet_at_the_same_addresses_shares_no_member_with_the_old():
    before = running_on(LAB)
    after = on_fleet(before, replace(LAB, id="f" * 16))
    assert leavers(before, after) == before.members and not keeps_head(before, after)


def test_several_nodes_need_internal_addresses():
    with pytest.raises(FleetError, match=r'lab-1 has none.*placement="cluster"'):
        running_on(replace(LAB, nodes=(node(0), node(1, internal_ip=None)))).require_fit()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"pakages": "torch"}, "packages"),
        ({"start_options": "--dashboard-host=0.0.0.0"}, "sets itself"),
        ({"start_options": ["--num-cpus 4"]}, "--OPTION=VALUE"),
        ({"packages": ["a\n--index-url=b"]}, "one line"),
        ({"port": 8264}, "must differ"),
    ],
)
def test_bad_fields_are_named(fields, words):
    with pytest.raises(SpecError, match=words):
        Cluster.load_spec(fields)


def test_the_state_reads_back_and_a_newer_one_is_refused():
    cluster = running_on(LAB)
    assert load_cluster(dump_cluster(cluster)) == cluster
    assert {name for name, value in outputs_of(cluster).items() if "hush" in str(value)} == {
        "token",
        "record",
    }
    with pytest.raises(FleetError, match="Upgrade pulumi-fleet"):
        load_cluster(json.dumps(json.loads(dump_cluster(cluster)) | {"format": 2}))


@pytest.mark.parametrize(
    ("entry", "status", "code"),
    [
        ({"status": "PENDING"}, "starting", None),
        ({"status": "SUSPENDED"}, "running", None),
        ({"status": "SUCCEEDED"}, "succeeded", 0),
        ({"status": "FAILED", "driver_exit_code": -9}, "failed", 137),
        ({"status": "FAILED"}, "failed", 1),
        ({"status": "STOPPED"}, "cancelled", 130),
    ],
)
def test_a_job_is_told_in_our_terms(entry, status, code):
    job = read_job(running_on(LAB), {"submission_id": "a", **entry}).job
    assert (job.status, job.exit_code) == (status, code)


POSTED = '{"submission_id": "a", "status": "RUNNING", "cluster": "ray", "nodes": ["lab-1"]%s}'


@pytest.mark.parametrize(
    "line",
    ["", "[]", "{}", POSTED % ', "start_time": 1e99', POSTED % ', "metadata": 3', POSTED % ', "nodes": []'],
)
def test_a_damaged_line_of_posted_jobs_is_left_out(line):
    assert read_posted(LAB, line) is None


def test_a_job_is_listed_once_on_the_nodes_that_it_uses():
    posted = read_posted(LAB, POSTED % ', "entrypoint": "a\\u001b[2J"')
    asked = QueueRow.of(
        LAB, read_job(running_on(LAB), {"submission_id": "a", "status": "RUNNING"}).job, "ray"
    )
    assert [row.nodes for row in with_posted([asked], [posted])] == [("lab-1",)]
    assert [row.job.submission.command for row in with_posted([], [posted])] == ["a [2J"]


def test_a_clusters_lease_is_not_shown_as_the_id_of_a_job():
    leases = (Lease(Cluster.new(LAB.desired.owner, Cluster.load_spec({}), LAB).id), Lease("benchmark"))
    assert own_work(probe(leases=leases)) == ("a Ray job", "job benchmark")


def test_a_job_is_found_by_the_start_of_its_id_unless_that_could_be_one_of_ours():
    ids = ("train", "train-2", "abc-1")
    jobs = [read_job(running_on(LAB), {"submission_id": name, "status": "RUNNING"}) for name in ids]
    assert [find_job(jobs, name).id for name in ("train", "train-", "lab/a")] == list(ids)
    assert find_job(jobs, "abc") is None
    with pytest.raises(FleetError, match="lab/train, lab/train-2"):
        find_job(jobs, "tr")
