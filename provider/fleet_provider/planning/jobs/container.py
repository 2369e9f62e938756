"""Says what the container of one rank gets of its node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet_provider.errors import FleetError
from fleet_provider.model.probe_result import Gpu, Inventory
from fleet_provider.spec import CloudSpec, Spec

_USUAL_MEMORY_GB = 16


@dataclass(frozen=True)
class Container:
    image: str
    nvidia: tuple[str, ...]
    """The numbers of its cards, or the ids of its MIG slices."""
    amd: tuple[int, ...]
    """The numbers of its cards in HIP."""
    masks: Mapping[str, str]
    """What replaces the job's masks where the container has only its own cards, which count from 0."""
    shm_mib: int
    mounts: tuple[str, ...]
    fleet_variables: tuple[str, ...]
    """The names that the `env` file on the node may set."""


def container_for(image: str, spec: Spec, inventory: Inventory, cards: Sequence[Gpu]) -> Container:
    for path in (*spec.mounts, spec.job_dir or ""):
        if {":", ","} & set(path):
            raise FleetError(f"A container cannot be given {path}, because its path has a colon or a comma.")
    ordered = sorted(cards, key=lambda card: card.ordinal)
    nvidia = [card for card in ordered if card.vendor == "nvidia"]
    amd = tuple(card.ordinal for card in ordered if card.vendor == "amd")
    slices = [card.uuid if card.is_slice else None for card in nvidia]
    devices = tuple(uuid or str(card.index) for uuid, card in zip(slices, nvidia, strict=True))
    hip = ",".join(map(str, range(len(amd))))
    masks = {
        "CUDA_VISIBLE_DEVICES": ",".join(uuid or str(place) for place, uuid in enumerate(slices)) or hip,
        # CUDA's images ask for all cards, and get them where NVIDIA's runtime is Docker's default.
        "NVIDIA_VISIBLE_DEVICES": ",".join(devices) or "void",
        **({"HIP_VISIBLE_DEVICES": hip} if amd else {}),
    }
    # Half of the memory is what /dev/shm has outside a container. It is a limit, and reserves nothing.
    asked = spec.resources.shm_size if isinstance(spec, CloudSpec) else None
    shm_gb = asked or (inventory.memory_gb or _USUAL_MEMORY_GB) / 2
    variables = (*spec.env, *spec.nccl)
    return Container(image, devices, amd, masks, max(round(shm_gb * 1024), 1), tuple(spec.mounts), variables)
