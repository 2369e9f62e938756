"""Turns each kind of resource into the outputs that Pulumi saves, and back.

The commands read states through this module, so it must not import Pulumi's SDK.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Generic, TypeVar

from fleet_provider.engine.tokens import DYNAMIC_RAY, DYNAMIC_SLURM, FLEET_TOKENS
from fleet_provider.lifecycle.outputs import generated_key, public_outputs
from fleet_provider.lifecycle.store.record_codec import STATE_FORMAT, check_format, dump_record, load_record
from fleet_provider.model.record import FleetRecord
from fleet_provider.schedulers.ray import state as ray_state
from fleet_provider.spec import Spec

State = TypeVar("State")
Properties = Mapping[str, Any]

SECRET_OUTPUTS = ("private_key", "record")


@dataclass(frozen=True)
class OutputCodec(Generic[State]):
    dump: Callable[[State], dict[str, Any]]
    load: Callable[[Properties], State]
    """Needs only the output `record`."""
    node_outputs: Callable[[Properties, Properties], list[str]]
    """Takes the outputs and the inputs. Names the outputs that must be secret if the nodes are."""


def outputs_of(record: FleetRecord[Spec]) -> dict[str, Any]:
    """Returns a fleet's outputs. The caller must mark `SECRET_OUTPUTS` secret."""
    secret = {"private_key": generated_key(record), "record": dump_record(record)}
    return {**public_outputs(record), **secret, "format": STATE_FORMAT}


def record_in(outputs: Properties) -> FleetRecord[Spec]:
    if isinstance(version := outputs.get("format"), int | float):
        check_format(version)
    return load_record(outputs.get("record"))


def _slurm_state() -> ModuleType:
    """Imports it on first use, so that a stack without Slurm does not wait for it."""
    from fleet_provider.schedulers.slurm import state

    return state


FLEET_CODEC = OutputCodec(
    outputs_of,
    record_in,
    # The engine marks an entry of `nccl` only if the program wrote its name as the output has it.
    lambda _, inputs: ["instances", "addresses", *(["nccl"] if inputs.get("nccl") else [])],
)
RAY_CODEC = OutputCodec(
    ray_state.outputs_of,
    lambda outputs: ray_state.load_cluster(outputs.get("record")),
    lambda outputs, _: [name for name in ("address", "nodes") if outputs[name]],
)
SLURM_CODEC: OutputCodec[Any] = OutputCodec(
    lambda cluster: _slurm_state().outputs_of(cluster),
    lambda outputs: _slurm_state().load_cluster(outputs.get("record")),
    lambda outputs, _: ["nodes"] if outputs["nodes"] else [],
)
CODECS: Mapping[str, OutputCodec[Any]] = {
    **dict.fromkeys(FLEET_TOKENS, FLEET_CODEC),
    DYNAMIC_RAY: RAY_CODEC,
    DYNAMIC_SLURM: SLURM_CODEC,
}
"""By type token."""
