"""Which nodes a job gets where several have room, and where `--on` or its name sends it."""

from dataclasses import replace
from itertools import permutations

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.model.probe_result import Lease
from fleet_provider.planning.jobs import rerun
from fleet_provider.planning.jobs.folders import JobFolder
from fleet_provider.planning.jobs.job import Job, Rank, Submission
from fleet_provider.planning.jobs.named_nodes import on_nodes
from fleet_provider.planning.jobs.queue_row import QueueRow
from fleet_provider.planning.jobs.selection import NoRoom, choose
from tests.support.snapshots import H100, IDLE, TAKEN, cloud, demand, fleet, probe

A6000 = probe(replace(H100, name="NVIDIA RTX A6000", memory_mib=49140), dict.fromkeys(range(4, 8)))
RTX4090 = probe(replace(H100, name="NVIDIA GeForce RTX 4090", memory_mib=24564), dict.fromkeys(range(2, 8)))
ONE_TAKEN = probe(leases=(Lease("x", (0,), 8),))
NFS = {"mounts": {"/shared": "nfs://files.lab/export"}, "job_dir": "/shared/jobs"}


def mixed(name, *probes):
    seen = fleet(name, *probes)
    nodes = (replace(node, gpu_count=len(probes[node.num].inventory.gpus)) for node in seen.record.nodes)
    return replace(seen, record=replace(seen.record, nodes=tuple(nodes)))


def place(fleets, wanted, **options):
    choice = choose(fleets, wanted, **options)
    return choice.record.name, [free_node.node.num for free_node in choice.free_nodes]


def test_two_jobs_of_one_gpu_share_a_host_and_leave_the_cluster_whole():
    pair = fleet("pair", IDLE, IDLE)
    assert place([pair, fleet("shared", IDLE, IDLE, IDLE, blocks=8)], demand(gpu="H100:1")) == ("shared", [0])
    after = fleet("shared", IDLE, ONE_TAKEN, IDLE, blocks=8)
    assert place([pair, after], demand(gpu="H100:1")) == ("shared", [1])
    for whole in (None, "H100:8"):
        assert place([pair, after], demand(gpu=whole)) == ("pair", [0])


@pytest.mark.parametrize(
    "fleets, gpu, expected",
    [
        (
            [fleet("a", IDLE), fleet("b", IDLE, IDLE, blocks=2), fleet("c", *[IDLE] * 3, blocks=4)],
            "3",
            ("b", [0]),
        ),
        ([fleet("a", IDLE, blocks=8), fleet("b", IDLE, ONE_TAKEN, blocks=8)], "1", ("b", [1])),
        ([mixed("a", IDLE, A6000, RTX4090)], "2", ("a", [2])),
        ([mixed("a", IDLE, A6000, RTX4090)], "3", ("a", [1])),
        ([fleet("a", IDLE), mixed("b", IDLE, probe(cards=dict.fromkeys(range(8))))], "0", ("b", [1])),
        ([fleet("a", IDLE), fleet("b", TAKEN, TAKEN, blocks=8)], "1", ("a", [0])),
    ],
)
def test_a_job_goes_where_it_strands_the_fewest_gpus(fleets, gpu, expected):
    for order in permutations(fleets):
        assert place(order, demand(gpu=gpu)) == expected


@pytest.mark.parametrize("gpu", [None, "1", "2.."])
def test_ranks_get_nodes_that_are_alike(gpu):
    for hosts in permutations([A6000, RTX4090, A6000, RTX4090]):
        choice = choose([mixed("a", *hosts)], demand(2, gpu))
        assert choice.free_nodes[0].probe is choice.free_nodes[1].probe
        assert choice.warning == ""


def test_unlike_nodes_are_the_last_resort_and_get_a_warning():
    odd = mixed("a", A6000, RTX4090)
    assert place([odd, fleet("b", IDLE, IDLE, IDLE)], demand(2)) == ("b", [0, 1])
    warning = choose([odd], demand(2)).warning
    assert "4 x RTXA6000 (48 GB) on a-0; 2 x RTX4090 (24 GB) on a-1" in warning


def test_on_gives_the_ranks_their_nodes_in_order_and_never_grows_a_fleet():
    lab = cloud("a", IDLE, TAKEN, IDLE)
    assert place([lab], on_nodes([lab.record], ["a:2", "h0"], demand())[1]) == ("a", [2, 0])
    for gpu, words, may_pass in ((None, "busy", True), ("A100", "without such GPUs", False)):
        with pytest.raises(NoRoom) as caught:
            choose([lab], on_nodes([lab.record], ["a-1"], demand(gpu=gpu))[1], may_grow=True)
        assert (caught.value.shortfalls, caught.value.may_pass) == ({"a": f"a-1 ({words})"}, may_pass)


@pytest.mark.parametrize(
    "names, nodes, words",
    [
        (["a:7"], 1, "names no node. The nodes here: a-0, a-1."),
        (["h0"], 1, "several nodes: a:0, b:0"),
        (["a:0", "b:0"], 1, "one fleet"),
        (["a:1", "h1"], 2, "a-1 twice"),
        (["a:0"], 2, "names 1 node, and --nodes asks for 2"),
    ],
)
def test_a_bad_on_is_explained(names, nodes, words):
    with pytest.raises(FleetError, match=words):
        on_nodes([fleet("a", IDLE, IDLE).record, fleet("b", IDLE).record], names, demand(nodes))


def folder(rank=0, job="0000000b", modified=250, in_use=False):
    return JobFolder("/f", "tune", job, rank, modified, in_use)


def last_run(seen, *nums, gone=(), silent=()):
    submission = Submission("0000000b", "dev1", "train", len(nums), 200, "tune")
    ranks = {
        num: Rank(submission, rank, "ml", "lost", node=f"a-{num}", lost_to="has gone" * (num in gone))
        for rank, num in enumerate(nums)
    }
    unknown = tuple(replace(ranks.pop(num), phase="running") for num in silent)
    return replace(QueueRow.of(seen.record, Job(submission, tuple(ranks.values()))), unknown=unknown)


def run_again(seen, held, last=None, nodes=1):
    folders = {(seen.record.id, num): held.get(num) for num in seen.probes}
    unasked = [f"a-{node.num}" for node in seen.record.nodes if node.num not in seen.probes]
    traces = rerun.Traces("tune", [seen.record], [last] if last else [], folders, unasked)
    rerun.refuse_if_running(traces)
    home = rerun.home_of(traces)
    choice = choose(
        [seen], rerun.bound_to(home, traces, demand(nodes)) if home else demand(nodes), may_grow=True
    )
    return [free_node.node.num for free_node in choice.free_nodes], rerun.warning(traces, home, choice)


FOUR, ONE_SILENT = fleet("a", *[IDLE] * 4), fleet("a", IDLE, IDLE, None)
OLDER = folder(job="0000000a", modified=100)


@pytest.mark.parametrize(
    "seen, held, last, nodes, expected, words",
    [
        (FOUR, {}, None, 1, [0], None),
        (FOUR, {3: folder(0), 1: folder(1)}, None, 2, [3, 1], None),
        (FOUR, {3: folder(0), 1: folder(1)}, None, 1, [3], None),
        (FOUR, {3: folder(0)}, None, 2, [3, 0], "On a-0, tune lacks the folder"),
        (FOUR, {0: OLDER, 2: folder()}, None, 1, [2], None),
        (FOUR, {2: folder(1)}, last_run(FOUR, 9, 2, gone=[9]), 2, [0, 2], "On a-0, tune lacks"),
        (FOUR, {}, last_run(FOUR, 9, gone=[9]), 1, [0], "on a-9, so it starts with an empty one"),
        (FOUR, {1: OLDER}, last_run(FOUR, 9, gone=[9]), 1, [1], "an earlier run's"),
        (FOUR, {2: folder(in_use=True)}, last_run(FOUR, 2), 1, [2], None),
        (ONE_SILENT, {}, None, 1, [0], "No answer came from a-2"),
        # The hosts share their homes.
        (fleet("a", TAKEN, IDLE, IDLE), dict.fromkeys(range(3), folder(1)), None, 2, [1, 2], None),
        (ONE_SILENT, dict.fromkeys(range(2), folder()), last_run(FOUR, 2), 1, [0], None),
        # The fleet grows, as a new node mounts the folder too.
        (cloud("a", TAKEN, **NFS), {0: folder()}, last_run(FOUR, 0), 1, [], None),
        (cloud("a", **NFS), {}, last_run(FOUR, 0, gone=[0]), 1, [], None),
    ],
)
def test_a_rerun_goes_back_rank_for_rank_or_says_what_it_lacks(seen, held, last, nodes, expected, words):
    nums, warning = run_again(seen, held, last, nodes)
    assert nums == expected
    assert words in warning if words else warning == ""


@pytest.mark.parametrize(
    "seen, held, last, words",
    [
        (cloud("a", IDLE, TAKEN), {1: folder()}, None, r"a-1 \(busy\)\ntune goes back"),
        (ONE_SILENT, {0: OLDER}, last_run(FOUR, 2), r"a-2 \(unreachable\)\ntune goes back"),
        (cloud("a", IDLE, None, **NFS), {0: folder()}, last_run(FOUR, 1, silent=[1]), "may still be running"),
    ],
)
def test_a_rerun_does_not_start_afresh_while_its_node_may_yet_be_had(seen, held, last, words):
    with pytest.raises(NoRoom, match=words) as caught:
        run_again(seen, held, last)
    assert caught.value.may_pass


def test_a_folder_that_another_fleet_is_using_is_refused():
    with pytest.raises(FleetError, match=r"tune \(0000000b\) is still running"):
        run_again(FOUR, {0: folder(in_use=True)})
    # The journal has that run, but its fleet was not asked.
    elsewhere = replace(last_run(FOUR, 9, gone=[9], silent=[9]), fleet_id="other")
    with pytest.raises(FleetError, match=r"tune \(0000000b\) is still running"):
        run_again(FOUR, {0: folder(in_use=True)}, elsewhere)
