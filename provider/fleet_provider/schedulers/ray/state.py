"""Turns a Ray cluster into the outputs that Pulumi saves, and back."""

import json
from typing import Any

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.store.codec import Codec
from fleet_provider.lifecycle.store.record_codec import STORED_KEYS, dump_record, load_record
from fleet_provider.model.identity import Owner
from fleet_provider.schedulers.ray.decisions import Cluster, Member
from fleet_provider.schedulers.ray.spec import RaySpec

FORMAT = 1
_CODEC = Codec(STORED_KEYS | {Member: "num machine ip status reason"})


def outputs_of(cluster: Cluster) -> dict[str, Any]:
    """Returns the outputs, whose names and shapes are public. `token` and `record` must be marked secret."""
    nodes = [
        {
            "num": member.num,
            "name": cluster.name_of(member),
            "role": "head" if member == cluster.head else "worker",
            "internal_ip": member.ip,
            "status": member.status,
            "reason": member.reason,
        }
        for member in sorted(cluster.members, key=lambda member: member.num)
    ]
    return {
        "address": cluster.address,
        "version": cluster.version,
        "nodes": nodes,
        "token": cluster.token,
        "record": dump_cluster(cluster),
    }


def dump_cluster(cluster: Cluster) -> str:
    values = {
        "format": FORMAT,
        "owner": _CODEC.dump(cluster.owner),
        "id": cluster.id,
        "spec": cluster.spec.model_dump(mode="json"),
        "fleet": dump_record(cluster.fleet),
        "token": cluster.token,
        "members": list(map(_CODEC.dump, cluster.members)),
        "version": cluster.version,
    }
    return json.dumps(values, separators=(",", ":"), sort_keys=True)


def load_cluster(text: object) -> Cluster:
    try:
        values = json.loads(str(text))
        if values["format"] > FORMAT:
            raise FleetError(
                f"The Ray cluster's saved state has format {values['format']}, and this pulumi-fleet knows "
                f"formats up to {FORMAT}. Upgrade pulumi-fleet. Nothing was changed."
            )
        return Cluster(
            _CODEC.load(Owner, values["owner"]),
            values["id"],
            _CODEC.load(RaySpec, values["spec"]),
            load_record(values["fleet"]),
            values["token"],
            tuple(_CODEC.load(Member, member) for member in values["members"]),
            values["version"],
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FleetError(
            "The Ray cluster's saved state cannot be read: its `record` output is missing or damaged. Drop "
            "the resource with `pulumi state delete`; the next `up` then starts Ray afresh."
        ) from None
