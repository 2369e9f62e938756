"""Turns a Ray or Slurm cluster into what Pulumi saves, and back."""

import json
from collections.abc import Mapping
from typing import Any, Generic

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.store.codec import Codec
from fleet_provider.lifecycle.store.record_codec import STORED_KEYS, dump_record, load_record
from fleet_provider.model.identity import Owner
from fleet_provider.schedulers.cluster import C, FleetCluster, Member
from fleet_provider.schedulers.spec import ClusterSpec


def public_nodes(cluster: FleetCluster[ClusterSpec]) -> list[dict[str, Any]]:
    """Returns the output `nodes`, whose shape is public."""
    return [
        {
            "num": member.num,
            "name": cluster.name_of(member),
            "role": cluster.roles[member != cluster.head],
            "internal_ip": member.ip,
            "status": member.status,
            "reason": member.reason,
        }
        for member in sorted(cluster.members, key=lambda member: member.num)
    ]


class ClusterCodec(Generic[C]):
    """Stores the output `record`. `lists` has the item type of each list that the class adds."""

    def __init__(
        self, kind: type[C], version: int, lists: Mapping[str, type], keys: Mapping[type, str]
    ) -> None:
        self._kind, self._format, self._lists = kind, version, {"members": Member, **lists}
        self._codec = Codec({**STORED_KEYS, Member: "num machine ip status reason", **keys})

    def dump(self, cluster: C) -> str:
        values = {
            "format": self._format,
            "owner": self._codec.dump(cluster.owner),
            "id": cluster.id,
            "spec": cluster.spec.model_dump(mode="json"),
            "fleet": dump_record(cluster.fleet),
            "token": cluster.token,
            "version": cluster.version,
            **{name: list(map(self._codec.dump, getattr(cluster, name))) for name in self._lists},
        }
        return json.dumps(values, separators=(",", ":"), sort_keys=True)

    def load(self, text: object) -> C:
        scheduler, load = self._kind.scheduler, self._codec.load
        try:
            values = json.loads(str(text))
            if values["format"] > self._format:
                raise FleetError(
                    f"The {scheduler} cluster's saved state has format {values['format']}, and this "
                    f"pulumi-fleet knows formats up to {self._format}. Upgrade pulumi-fleet. "
                    "Nothing was changed."
                )
            lists: dict[str, Any] = {
                name: tuple(load(kind, item) for item in values[name]) for name, kind in self._lists.items()
            }
            return self._kind(
                load(Owner, values["owner"]),
                values["id"],
                load(self._kind.spec_type, values["spec"]),
                load_record(values["fleet"]),
                values["token"],
                version=values["version"],
                **lists,
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            raise FleetError(
                f"The {scheduler} cluster's saved state cannot be read: its `record` output is missing or "
                "damaged. Drop the resource with `pulumi state delete`; the next `up` then starts "
                f"{scheduler} afresh."
            ) from None
