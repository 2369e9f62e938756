from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_provider.model.nodes import Node, free_numbers, numbered
from fleet_provider.model.probe_result import Gpu, GpuProcess, Inventory, ProbeResult
from fleet_provider.planning.nodes.hardware import with_probe
from fleet_provider.planning.nodes.health import health_of, unreachable, with_health

NEW = Node(0, "ssh", "a", 22)


def probe(gpus=0, processes=(), cpus=None, **fields):
    cards = tuple(Gpu(index, "nvidia", "NVIDIA H100 80GB HBM3") for index in range(gpus))
    return ProbeResult(inventory=Inventory(cpus, None, None, gpus=cards, **fields), gpu_processes=processes)


@pytest.mark.parametrize(
    ("seen", "status", "reason"),
    [
        (probe(2), "idle", ""),
        (probe(2, processes=(GpuProcess(7, "python", 0, 30_000),)), "busy", ""),
        (probe(1), "degraded", "it shows 1 of 2 GPUs"),
        (
            probe(0, gpu_tool="failed", gpu_faults=("no driver",)),
            "degraded",
            "it shows 0 of 2 GPUs (no driver)",
        ),
        (probe(2, gpu_faults=("GPU 1 needs a reset",)), "degraded", "GPU 1 needs a reset"),
        (probe(0, gpu_tool="unresponsive"), "degraded", "its GPU tool does not answer"),
    ],
)
def test_a_node_is_judged_against_the_hardware_that_it_had_and_recovers(seen, status, reason):
    healthy = with_probe(NEW, probe(2, cpus=64))
    node = with_probe(healthy, seen)
    assert (node.status, node.reason) == (status, reason)
    assert (node.cpus, node.gpu_name, node.gpu_count) == (64, "H100", 2)
    assert with_probe(node, probe(2)) == healthy


def test_a_failing_gpu_tool_degrades_a_host_that_has_not_shown_a_card_yet():
    assert with_probe(NEW, probe(0, gpu_tool="failed", gpu_faults=("no driver",))).status == "degraded"


def test_a_fault_does_not_hide_that_a_node_is_busy():
    health = health_of(replace(NEW, gpu_count=2), probe(1, processes=(GpuProcess(7, "python", 0, 30_000),)))
    assert (health.status, list(health.faults), health.busy) == ("degraded", ["gpu"], True)


def test_a_hung_tool_degrades_a_node_but_is_not_saved():
    seen, node = replace(probe(), blind_spots=("containers",)), unreachable(NEW, "no route")
    assert (health_of(node, seen).status, health_of(node, seen).reason) == (
        "degraded",
        "could not check containers",
    )
    assert with_probe(node, seen) == NEW


@pytest.mark.parametrize("status", ["idle", "busy", "degraded", "unreachable", "stopped", "missing"])
def test_a_node_that_was_not_looked_at_keeps_its_saved_health(status):
    saved = replace(NEW, status=status, reason="why")
    assert with_health(NEW, health_of(saved, None)) == saved


def test_the_lowest_free_numbers_go_first():
    assert (free_numbers([1, 3], 3), free_numbers([0], -1)) == ((0, 2, 4), ())
    assert numbered("abcd", {"b": 0, "c": 0, "d": 7}, [1]) == {"a": 2, "b": 0, "c": 3, "d": 7}


@given(st.dictionaries(st.sampled_from("abcde"), st.integers(0, 6)), st.sets(st.integers(0, 6)))
def test_no_number_is_given_twice_and_none_in_use_is_given_anew(kept, used):
    nums = numbered("abcde", kept, used)
    assert len(set(nums.values())) == 5
    assert set(kept.values()) <= set(nums.values())
    assert all(num == kept.get(item) or num not in used for item, num in nums.items())
