"""What a node offers, what a pod holds, and what each GPU is called."""

import pytest

from fleet_provider.planning.nodes.free_gpus import GpuCount
from fleet_provider.schedulers.kubernetes.counting import context_status, gpu_node, holder, tally
from tests.kube.objects import GPU, H100, container, node, pod, taint

GKE = "cloud.google.com/gke-"
PRODUCT = "nvidia.com/gpu.product"
MI300X = {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}


def seen(nodes, pods=(), pods_error=None):
    return context_status(
        "c", filter(None, map(gpu_node, nodes)), filter(None, map(holder, pods)), pods_error
    )


def counts(context, *models, least=0):
    return {one.model: one.count for one in tally(context, models, least)}


def sidecar(gpus):
    return container(gpus, restartPolicy="Always")


@pytest.mark.parametrize(
    ("given", "held"),
    [
        (pod("p", "a", 2), 2),
        (pod("p", "a", 2, "Pending"), 2),
        (pod("p", "a", 2, "Unknown"), 2),
        (pod("p", "a", 2, "Succeeded"), 0),
        (pod("p", "a", 2, "Failed"), 0),
        (pod("p", None, 2, "Pending"), 0),
        (pod("p", "gone", 2), 0),
        (pod("p", "a", 9), 8),
        (pod("p", "a", containers=[container(1), container(2), {"name": "bare"}]), 3),
        (pod("p", "a", containers=[{"resources": {"requests": {GPU: "2"}, "limits": {GPU: "2"}}}]), 2),
        (pod("p", "a", 2, initContainers=[container(1)]), 2),
        (pod("p", "a", 1, initContainers=[container(4), container(3)]), 4),
        (pod("p", "a", 2, initContainers=[sidecar(1)]), 3),
        (pod("p", "a", 1, initContainers=[sidecar(1), container(4)]), 5),
        (pod("p", "a", 1, initContainers=[container(4), sidecar(1)]), 4),
        (pod("p", "a", 1, overhead={GPU: "1", "cpu": "250m"}), 2),
    ],
)
def test_what_a_pod_holds(given, held):
    assert counts(seen([node("a")], [given])) == {"H100": GpuCount(8, 8 - held, 0)}


@pytest.mark.parametrize(
    ("given", "status", "total", "free"),
    [
        (node("a", {GPU: "7"}, capacity={GPU: "8"}), "degraded", 7, 7),
        (node("a", {GPU: "1k"}), "ready", 1000, 1000),
        (node("a", ready="False"), "not ready", 8, 0),
        (node("a", ready="Unknown"), "not ready", 8, 0),
        (node("a", ready=None), "not ready", 8, 0),
        (node("a", unschedulable=True, taints=[taint("node.kubernetes.io/unschedulable")]), "cordoned", 8, 0),
        (node("a", taints=[taint("node.kubernetes.io/disk-pressure")]), "not ready", 8, 0),
        (node("a", taints=[taint("karpenter.sh/disrupted")]), "not ready", 8, 0),
        (node("a", taints=[taint("ToBeDeletedByClusterAutoscaler")]), "not ready", 8, 0),
        (node("a", taints=[taint(GPU), taint("team", value="vision")]), "ready", 8, 8),
    ],
)
def test_what_a_node_offers(given, status, total, free):
    context = seen([given])
    assert (context.nodes[0].status, context.ready) == (status, status == "ready")
    assert counts(context) == {"H100": GpuCount(total, free, 0)}
    # Without pods, only what the node would offer is in doubt.
    assert counts(seen([given], pods_error="forbidden")) == {"H100": GpuCount(total, 0, free)}


def test_only_taints_that_keep_a_gpu_pod_out_are_named():
    taints = [
        taint(GPU),
        taint("team", value="vision"),
        taint("spot", "NoExecute"),
        taint("x", "PreferNoSchedule"),
    ]
    assert seen([node("a", taints=taints)]).nodes[0].taints == ("team=vision", "spot")


def test_a_node_whose_gpus_are_not_offered_is_shown_and_one_without_any_is_not():
    context = seen([node("no-plugin", {}), node("cpu", {"cpu": "4", GPU: "0"}, {})])
    assert [(one.name, one.reason) for one in context.nodes] == [
        ("no-plugin", "no device plugin offers its GPUs")
    ]
    assert counts(context) == {}
    assert seen([]).problems == ("no node has a GPU",)
    assert seen([node("a"), node("b", unschedulable=True)]).ready


@pytest.mark.parametrize(
    ("resource", "labels", "model", "memory_gb"),
    [
        (GPU, H100, "H100", 80),
        (GPU, {PRODUCT: "Tesla-T4", f"{GPU}.memory": "15360", f"{GPU}.replicas": "1"}, "T4", 16),
        (GPU, {PRODUCT: "NVIDIA-GeForce-RTX-4090"}, "RTX4090", None),
        (GPU, {f"{GKE}accelerator": "nvidia-tesla-a100"}, "A100", 40),
        (GPU, {f"{GKE}accelerator": "nvidia-h100-mega-80gb"}, "H100", 80),
        (GPU, {f"{GKE}accelerator": "nvidia-rtx-pro-6000"}, "RTXPRO6000", None),
        (GPU, {"karpenter.k8s.aws/instance-gpu-name": "a10g"}, "A10G", None),
        (GPU, {"eks.amazonaws.com/instance-gpu-name": "l40s"}, "L40S", None),
        (GPU, {}, "unknown", None),
        ("amd.com/gpu", MI300X, "MI300X", None),
        ("amd.com/spx_nps1", MI300X, "MI300X", None),
        ("amd.com/cpx_nps4", MI300X, "MI300X-cpx_nps4", None),
        ("amd.com/gpu", MI300X | {"amd.com/compute-memory-partition": "cpx_nps4"}, "MI300X-cpx_nps4", None),
        ("nvidia.com/mig-1g.10gb", H100, "MIG-1g.10gb", 10),
        ("nvidia.com/mig-1g.10gb.me", H100, "MIG-1g.10gb-me", 10),
        ("nvidia.com/mig-1g.10gb.shared", H100, "MIG-1g.10gb-shared", 10),
        (GPU, {PRODUCT: "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"}, "MIG-1g.5gb", 5),
        (
            GPU,
            {f"{GKE}accelerator": "nvidia-tesla-a100", f"{GKE}gpu-partition-size": "1g.5gb"},
            "MIG-1g.5gb",
            5,
        ),
        (GPU, {PRODUCT: "Tesla-T4-SHARED"}, "T4-shared", None),
        (GPU, H100 | {f"{GPU}.replicas": "4"}, "H100-shared", 80),
        (f"{GPU}.shared", H100, "H100-shared", 80),
        (GPU, {f"{GKE}accelerator": "nvidia-l4", f"{GKE}gpu-sharing-strategy": "mps"}, "L4-shared", None),
    ],
)
def test_what_a_gpu_is_called(resource, labels, model, memory_gb):
    holding = pod("p", "a", containers=[container(1, resource=resource)])
    (found,) = seen([node("a", {resource: "4"}, labels)], [holding]).nodes
    assert [(gpus.model, gpus.memory_gb, gpus.free) for gpus in found.gpus] == [(model, memory_gb, 3)]
    assert found.pods[0].gpus == {model: 1}


def test_a_model_matches_whole_cards_of_its_size_and_a_count_one_node():
    mixed = node(
        "a", {GPU: "2", f"{GPU}.shared": "8", "nvidia.com/mig-1g.10gb": "7"}, H100 | {f"{GPU}.replicas": "4"}
    )
    context = seen([mixed, node("b")], [pod("p", "b", 5)])
    assert counts(context, "h100") == counts(context, "H100-80GB") == {"H100": GpuCount(10, 5, 0)}
    assert counts(context, "H100-94GB") == {}
    assert counts(context, "H100", least=3) == {"H100": GpuCount(8, 3, 0)}
    assert list(counts(context, "h100-shared", "1g.10gb")) == ["H100-shared", "MIG-1g.10gb"]
