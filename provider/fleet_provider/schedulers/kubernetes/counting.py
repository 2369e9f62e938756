"""Counts GPUs as Kubernetes' scheduler does, from nodes and pods as its API gives them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from fleet_provider.model.kubernetes import ContextGpus, ContextNode, ContextPod, ContextStatus
from fleet_provider.planning.nodes.free_gpus import GpuCount
from fleet_provider.planning.nodes.gpu_tally import Tally
from fleet_provider.schedulers.kubernetes.labels import (
    GPU_RESOURCE,
    is_model,
    memory_of,
    model_of,
    names_a_gpu,
)

Json = Mapping[str, Any]
Holder = tuple[str, ContextPod]
"""A node's name, and a pod on it whose GPUs are still counted by resource."""

# The API writes 1000 as 1k.
_UNITS = {"k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
# Kubernetes and the autoscalers put these on nodes that are failing, starting or leaving.
_OUT_OF_SERVICE = re.compile(
    r"node\.(cloudprovider\.)?kubernetes\.io/.*|ToBeDeletedByClusterAutoscaler"
    r"|karpenter\.sh/(disrupted|disruption|unregistered)|cloud\.google\.com/impending-node-termination"
)


def holder(pod: Json) -> Holder | None:
    """A pod holds its GPUs from when it is bound to a node until it has finished or is gone."""
    spec, about, phase = pod["spec"], pod["metadata"], pod.get("status", {}).get("phase", "Pending")
    if not spec.get("nodeName") or phase in ("Succeeded", "Failed"):
        return None
    sidecars, peak = Counter[str](), Counter[str]()
    # Init containers run one at a time, each beside the sidecars that were started before it.
    for container in spec.get("initContainers", ()):
        peak |= sidecars + _requests(container)
        if container.get("restartPolicy") == "Always":
            sidecars += _requests(container)
    held = (sum(map(_requests, spec["containers"]), sidecars) | peak) + _gpus(spec.get("overhead", {}))
    phase = "Terminating" if about.get("deletionTimestamp") else phase
    found = ContextPod(namespace=about["namespace"], name=about["name"], phase=phase, gpus=held)
    return (spec["nodeName"], found) if held else None


def gpu_node(node: Json) -> Json | None:
    """Returns the node if it has GPUs, even if it offers none."""
    has_gpus = _gpus(node["status"].get("capacity", {})) or names_a_gpu(node["metadata"].get("labels", {}))
    return node if has_gpus else None


def context_status(
    name: str, nodes: Iterable[Json], holders: Iterable[Holder], pods_error: str | None = None
) -> ContextStatus:
    pods = defaultdict(list)
    for node_name, pod in holders:
        pods[node_name].append(pod)
    seen = tuple(_node(node, None if pods_error else pods[node["metadata"]["name"]]) for node in nodes)
    counts = Counter(node.status for node in seen)
    problems = [f"{counts[status]:,} {status}" for status in ("not ready", "degraded") if counts[status]]
    if not (problems or counts["ready"]):
        problems.append("every GPU node is cordoned" if seen else "no node has a GPU")
    return ContextStatus(
        name=name, ready=not problems, problems=tuple(problems), pods_error=pods_error, nodes=seen
    )


def tally(context: ContextStatus, models: Sequence[str] = (), least: int = 0) -> list[Tally]:
    """Counts the GPUs of each model, on the nodes where at least `least` of them are or may be free."""
    found: dict[str, dict[int | str, GpuCount]] = defaultdict(dict)
    for node in context.nodes:
        for gpus in node.gpus:
            count = GpuCount(gpus.total, gpus.free or 0, gpus.total if gpus.free is None else 0)
            is_wanted = not models or any(is_model(gpus.model, gpus.memory_gb, name) for name in models)
            if is_wanted and count.free + count.unknown >= least:
                found[gpus.model][node.name] = found[gpus.model].get(node.name, GpuCount()) + count
    return [Tally(model, by_node) for model, by_node in found.items()]


def _node(node: Json, pods: Sequence[ContextPod] | None) -> ContextNode:
    labels, offered = node["metadata"].get("labels", {}), _gpus(node["status"].get("allocatable", {}))
    taints = [taint for taint in node["spec"].get("taints", ()) if taint["effect"] != "PreferNoSchedule"]
    status, reason = _condition(node, [taint["key"] for taint in taints], offered.total())

    def free(resource: str) -> int | None:
        if status in ("not ready", "cordoned"):
            return 0
        if pods is None:
            return None
        # A card that fails under a pod leaves more held than allocatable.
        return max(offered[resource] - sum(pod.gpus.get(resource, 0) for pod in pods), 0)

    def by_model(pod: ContextPod) -> ContextPod:
        held = Counter[str]()
        for resource, count in pod.gpus.items():
            held[model_of(resource, labels, offered)] += count
        return replace(pod, gpus=dict(held))

    return ContextNode(
        name=node["metadata"]["name"],
        status=status,
        reason=" ".join(reason.split()),
        taints=tuple(
            f"{taint['key']}={taint.get('value', '')}".removesuffix("=")
            for taint in taints
            if not (GPU_RESOURCE.fullmatch(taint["key"]) or _OUT_OF_SERVICE.fullmatch(taint["key"]))
        ),
        gpus=tuple(
            ContextGpus(
                model=model_of(resource, labels, offered),
                memory_gb=memory_of(resource, labels),
                total=total,
                free=free(resource),
            )
            for resource, total in offered.items()
        ),
        pods=None if pods is None else tuple(map(by_model, pods)),
    )


def _condition(
    node: Json, taints: Sequence[str], offered: int
) -> tuple[Literal["ready", "degraded", "cordoned", "not ready"], str]:
    ready: Json = next((one for one in node["status"].get("conditions", ()) if one["type"] == "Ready"), {})
    if ready.get("status") != "True":
        return "not ready", ready.get("message") or ready.get("reason") or "its kubelet has not reported"
    if node["spec"].get("unschedulable"):
        return "cordoned", ""
    if taint := next(filter(_OUT_OF_SERVICE.fullmatch, taints), None):
        return "not ready", f"it has the taint {taint}"
    if offered < (present := _gpus(node["status"].get("capacity", {})).total()):
        return "degraded", f"{offered} of its {present} GPUs are allocatable"
    return ("ready", "") if offered else ("degraded", "no device plugin offers its GPUs")


def _requests(container: Json) -> Counter[str]:
    """A limit without a request is also the request."""
    resources = container.get("resources", {})
    return _gpus(resources.get("limits", {}) | resources.get("requests", {}))


def _gpus(resources: Mapping[str, str]) -> Counter[str]:
    return +Counter({name: _number(text) for name, text in resources.items() if GPU_RESOURCE.fullmatch(name)})


def _number(quantity: str) -> int:
    digits = quantity.rstrip("kKMGi")
    return int(float(digits) * _UNITS.get(quantity[len(digits) :], 1))
