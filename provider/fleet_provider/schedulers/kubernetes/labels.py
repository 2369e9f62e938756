"""Names a node's GPUs from its labels, as a fleet would name them."""

import re
from collections.abc import Collection, Mapping

from fleet_provider.model.gpus import fits_named_size, marketed_gb, model_name, same_model

GPU_RESOURCE = re.compile(r"nvidia\.com/(gpu(\.shared)?|mig-.+)|amd\.com/(gpu|[a-z]px_nps\d)")
_GKE = "cloud.google.com/gke-"
_VENDORS_LABELS = {
    "nvidia.com": ("nvidia.com/gpu.product",),
    "amd.com": ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name"),
}
_CLOUDS_LABELS = (
    f"{_GKE}accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
)
_MIB_LABELS = ("karpenter.k8s.aws/instance-gpu-memory", "eks.amazonaws.com/instance-gpu-memory")
_PART_OF_A_CARD = re.compile(r"-(shared|[a-z]px_nps\d)$", re.IGNORECASE)


def names_a_gpu(labels: Mapping[str, str]) -> bool:
    return any(_product(vendor, labels) for vendor in _VENDORS_LABELS)


def model_of(resource: str, labels: Mapping[str, str], offered: Collection[str]) -> str:
    """A part of a card gets a name of its own, so that it is never added to whole cards."""
    vendor, _, kind = resource.removesuffix(".shared").partition("/")
    product = _product(vendor, labels)
    words = re.sub("[-_]", " ", product.removesuffix("-SHARED"))
    model = model_name(words.upper() if words.islower() else words) or "unknown"
    if vendor == "amd.com":
        mode = labels.get("amd.com/compute-memory-partition", "spx") if kind == "gpu" else kind
        return model if mode.startswith("spx") else f"{model}-{mode}"
    # Under the MIG strategy "single", and on GKE, slices are offered as nvidia.com/gpu.
    profile = (
        kind.partition("mig-")[2]
        or product.removesuffix("-SHARED").partition("-MIG-")[2]
        or labels.get(f"{_GKE}gpu-partition-size")
    )
    if profile:
        model = "MIG-" + profile.replace("gb.", "gb-")
    is_replicated = (
        labels.get(f"{resource}.replicas", "1") not in ("0", "1")
        or (kind == "gpu" and product.endswith("-SHARED"))
        or f"{_GKE}gpu-sharing-strategy" in labels
    )
    is_shared = resource.endswith(".shared") or (is_replicated and f"{resource}.shared" not in offered)
    return f"{model}-shared" if is_shared else model


def memory_of(resource: str, labels: Mapping[str, str]) -> int | None:
    product = _product(resource.partition("/")[0], labels)
    # A slice's size comes after its card's. GKE gives no size in the name of the smaller A100.
    sizes = re.findall(r"(?i)\b(\d+)gb\b", f"{product.replace('tesla-a100', 'a100-40gb')} {resource}")
    if profile := re.search(r"(\d+)gb", labels.get(f"{_GKE}gpu-partition-size", "")):
        return int(profile[1])
    if sizes:
        return int(sizes[-1])
    mib = next(filter(None, map(labels.get, (f"{resource}.memory", *_MIB_LABELS))), "")
    return marketed_gb(int(mib)) if mib.isdecimal() else None


def is_model(model: str, memory_gb: int | None, wanted: str) -> bool:
    """An unknown size may be any."""
    if _PART_OF_A_CARD.search(model) or _PART_OF_A_CARD.search(wanted):
        return model.lower() == wanted.lower()
    return same_model(model, wanted) and (memory_gb is None or fits_named_size(wanted, memory_gb))


def _product(vendor: str, labels: Mapping[str, str]) -> str:
    return next(filter(None, map(labels.get, (*_VENDORS_LABELS[vendor], *_CLOUDS_LABELS))), "")
