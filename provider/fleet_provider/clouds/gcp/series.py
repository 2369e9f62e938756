"""What the API does not say about a machine type or a GPU.

The tables list the exceptions, which are old, so a series released tomorrow gets the newest rules.
"""

import re
from dataclasses import dataclass

from fleet_provider.model.capacity import Accelerators

_VIRTIO = frozenset({"a2", "c2", "c2d", "e2", "f1", "g1", "g2", "m1", "m2", "n1", "n2", "n2d", "t2d"})
_PERSISTENT_DISK = _VIRTIO | {"a3", "c3", "c3d", "m3", "t2a", "z3"}
_BEFORE_HYPERDISK = _VIRTIO | {"t2a"}
_REFUSED_BY = {
    "hyperdisk-balanced": _BEFORE_HYPERDISK - {"m1", "m2"},
    "hyperdisk-extreme": _BEFORE_HYPERDISK - {"m1", "m2", "n2"}
    | {"a3-highgpu-1g", "a3-highgpu-2g", "n4", *(f"g4-standard-{cpus}" for cpus in (6, 12, 24, 48))},
    "hyperdisk-ml": _BEFORE_HYPERDISK - {"a2", "g2"},
    "hyperdisk-throughput": _BEFORE_HYPERDISK - {"g2", "n2", "n2d", "t2d"}
    | {"a3-ultragpu", "a4", "a4x-highgpu"},
    "pd-extreme": frozenset({"a2", "a3", "g2", "n1"}),
}
"""The series and types that take no such disk. It is complete for machines with GPUs."""
_NO_COMPACT_POLICY = frozenset({"c4a", "e2", "f1", "g1", "n1", "n4", "n4a", "n4d", "t2a", "t2d", "x4"})
_TPU = re.compile(r"(ct|tpu)[0-9]")
_NO_ON_DEMAND = ("a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g", "a3-ultragpu-", "a4-", "a4x-")
_NO_SPOT = frozenset({"a4x", "h3", "m2", "x4"})
_NO_LIVE_MIGRATION = frozenset({"h3", "h4d"})
_NVLINK_DOMAINS = {"a4x": 18}
_LOCAL_SSD_GIB = {"a4x": 3000, "z3": 3000, "z4d": 3500, "z4m": 14000}
_METAL_SSD_GIB = _LOCAL_SSD_GIB | {"c4": 3000, "z3": 6000, "z4d": 7000}

GPU_SHARES = {"g4-standard-6": 1 / 8, "g4-standard-12": 1 / 4, "g4-standard-24": 1 / 2}
"""The types with a share of one GPU. The API counts in whole cards."""

_GPU_MEMORY_GB = {
    "A100": 40,
    "B200": 180,
    "GB200": 186,
    "GB300": 279,
    "L4": 24,
    "P100": 16,
    "P4": 8,
    "RTXPRO6000": 96,
    "T4": 16,
    "V100": 16,
}

ATTACHABLE: dict[str, dict[int, int]] = {
    "nvidia-tesla-p100": {1: 16, 2: 32, 4: 64},
    "nvidia-tesla-p4": {1: 24, 2: 48, 4: 96},
    "nvidia-tesla-t4": {1: 48, 2: 48, 4: 96},
    "nvidia-tesla-v100": {1: 12, 2: 24, 4: 48, 8: 96},
}
"""The GPUs that N1 takes: the most CPUs for each count."""


@dataclass(frozen=True)
class Fabric:
    name: str
    extra_networks: int
    rdma_nics: int = 0


_FABRICS = {
    "a3-highgpu-8g": Fabric("GPUDirect-TCPX", 4),
    "a3-edgegpu-8g": Fabric("GPUDirect-TCPX", 4),
    "a3-megagpu-8g": Fabric("GPUDirect-TCPXO", 8),
    "a3-ultragpu-8g": Fabric("RoCE", 1, 8),
    "a4-highgpu-8g": Fabric("RoCE", 1, 8),
    "a4x-highgpu-4g": Fabric("RoCE", 1, 4),
    "a4x-maxgpu-4g-metal": Fabric("RoCE", 1, 8),
}


def series_of(machine_type: str) -> str:
    return machine_type.partition("-")[0]


def takes_attached_gpus(machine_type: str) -> bool:
    return series_of(machine_type) == "n1"


def can_cluster(machine_type: str) -> bool:
    if series_of(machine_type) == "z3":
        return is_metal(machine_type)
    return series_of(machine_type) not in _NO_COMPACT_POLICY and not _TPU.match(machine_type)


def fabric_of(machine_type: str) -> Fabric | None:
    return _FABRICS.get(machine_type.removesuffix("-nolssd"))


def nvlink_domain(machine_type: str) -> int:
    return _NVLINK_DOMAINS.get(series_of(machine_type), 0)


def local_ssd_gib(machine_type: str) -> int:
    """Returns the size of each local SSD."""
    return (_METAL_SSD_GIB if is_metal(machine_type) else _LOCAL_SSD_GIB).get(series_of(machine_type), 375)


def can_on_demand(machine_type: str) -> bool:
    return not machine_type.startswith(_NO_ON_DEMAND)


def can_spot(machine_type: str) -> bool:
    return series_of(machine_type) not in _NO_SPOT and not is_metal(machine_type)


def can_migrate(machine_type: str) -> bool:
    return series_of(machine_type) not in _NO_LIVE_MIGRATION and not is_metal(machine_type)


def disk_type(machine_type: str) -> str:
    newer = machine_type.startswith("a3-ultragpu") or is_metal(machine_type)
    return (
        "pd-balanced" if series_of(machine_type) in _PERSISTENT_DISK and not newer else "hyperdisk-balanced"
    )


def takes_disk(machine_type: str, kind: str) -> bool:
    if any(f"{machine_type}-".startswith(f"{name}-") for name in _REFUSED_BY.get(kind, ())):
        return False
    if kind == "pd-standard":
        return series_of(machine_type) in _BEFORE_HYPERDISK - {"g2"}
    return not kind.startswith("pd-") or disk_type(machine_type) == "pd-balanced"


def nic_type(machine_type: str) -> str | None:
    """Returns the type of network card, or None to leave the choice to the image."""
    if is_metal(machine_type):
        return "IDPF"
    return None if series_of(machine_type) in _VIRTIO else "GVNIC"


def accelerators(accelerator_type: str, count: int) -> Accelerators:
    """Parses a name such as nvidia-h100-mega-80gb. Those without a vendor are Google's TPUs."""
    words = accelerator_type.split("-")
    vendor = words.pop(0) if words[0] in ("nvidia", "amd") else "google"
    sizes = [word for word in words if re.fullmatch(r"[0-9]+gb", word)]
    name = "".join(word for word in words if word not in ("tesla", "mega", *sizes)).upper()
    return Accelerators(vendor, name, count, int(sizes[0][:-2]) if sizes else _GPU_MEMORY_GB.get(name))


def gpus_of(machine_type: str, accelerator_type: str, count: int) -> Accelerators:
    """A share of a GPU gets another name, so that a request for the card never yields it."""
    gpus = accelerators(accelerator_type, count)
    if not (share := GPU_SHARES.get(machine_type)):
        return gpus
    return Accelerators(gpus.vendor, f"{gpus.name}-VGPU", 1, gpus.memory_gb and gpus.memory_gb * share)


def attached_type(gpus: Accelerators) -> str:
    return f"nvidia-tesla-{gpus.name.lower()}"


def is_metal(machine_type: str) -> bool:
    return machine_type.endswith("-metal")
