"""Builds the environment variables for one rank of a job."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleet_provider.planning.jobs.gpu_fit import visible_cards
from fleet_provider.planning.jobs.selection import Choice, Demand
from fleet_provider.planning.nodes import nccl


@dataclass(frozen=True)
class RankLayout:
    """The port and the blocks that a job's leases gave it."""

    job: str
    port: int
    blocks: tuple[tuple[int, ...], ...]
    """The blocks of each rank."""


def leader_address(choice: Choice) -> str:
    return (len(choice.free_nodes) > 1 and choice.free_nodes[0].node.internal_ip) or "127.0.0.1"


def rank_env(
    choice: Choice, demand: Demand, layout: RankLayout, rank: int, extra: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the defaults, which the fleet's `env` may override, and the variables that always apply."""
    free_node, desired = choice.free_nodes[rank], choice.record.desired
    cards = visible_cards(demand.gpu, free_node.node, free_node.probe, layout.blocks[rank])
    rendezvous = {
        "MASTER_ADDR": leader_address(choice),
        "MASTER_PORT": str(layout.port),
        "NODE_RANK": str(rank),
        "NNODES": str(len(choice.free_nodes)),
    }
    # torchrun takes the default of each of its options from PET_OPTION.
    torchrun = {f"PET_{name}": value for name, value in rendezvous.items()}
    torchrun["PET_NPROC_PER_NODE"] = str(len(cards) or 1)
    derived = nccl.derive(free_node.probe.inventory, free_node.node.internal_ip)
    defaults = {name: value for name, value in derived.items() if name not in desired.spec.nccl}
    own = {"PULUMI_FLEET_JOB": layout.job, "GPUS_PER_NODE": str(len(cards)), **rendezvous}
    indexes = ",".join(str(card.index) for card in cards)
    if any(card.vendor == "amd" for card in free_node.probe.inventory.gpus):
        own["HIP_VISIBLE_DEVICES"] = indexes
    # By default CUDA numbers the cards by speed, and nvidia-smi does not.
    own |= {"CUDA_VISIBLE_DEVICES": indexes, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return (
        {"PYTHONUNBUFFERED": "1", **torchrun, **defaults},
        {**desired.env, **nccl.shared([], desired.spec.nccl), **extra, **own},
    )


RESERVED = frozenset(
    {"PULUMI_FLEET_JOB", "PULUMI_FLEET_LEASE", "GPUS_PER_NODE", "MASTER_ADDR", "MASTER_PORT", "NODE_RANK"}
    | {"NNODES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"}
)
"""The variables that a job cannot set with --env."""
