"""What we saw of Kubernetes clusters. `Client` returns these values, and `--json` prints them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Context:
    """One context of the kubeconfig."""

    name: str
    current: bool
    server: str | None
    answers: bool
    """Whether its API server answered, even with a refusal."""
    error: str | None
    """Why its nodes cannot be listed."""


@dataclass(frozen=True, kw_only=True)
class ContextGpus:
    """A Kubernetes node's GPUs of one model."""

    model: str
    memory_gb: int | None
    total: int
    """How many are allocatable."""
    free: int | None
    """None if that depends on pods that could not be listed."""


@dataclass(frozen=True, kw_only=True)
class ContextPod:
    """A pod that holds GPUs."""

    namespace: str
    name: str
    phase: str
    """As Kubernetes gives it, or `Terminating`."""
    gpus: Mapping[str, int]
    """How many it holds, by model."""


@dataclass(frozen=True, kw_only=True)
class ContextNode:
    """A Kubernetes node with GPUs."""

    name: str
    status: Literal["ready", "degraded", "cordoned", "not ready"]
    reason: str
    """Why it has that status."""
    taints: tuple[str, ...]
    """What a pod must tolerate to run there, apart from the GPU's own taint."""
    gpus: tuple[ContextGpus, ...]
    pods: tuple[ContextPod, ...] | None
    """None if pods could not be listed."""


@dataclass(frozen=True, kw_only=True)
class ContextStatus:
    """The GPU nodes of one Kubernetes context."""

    name: str
    ready: bool
    problems: tuple[str, ...]
    """Why it is not ready."""
    pods_error: str | None
    """Why pods could not be listed."""
    nodes: tuple[ContextNode, ...]
