"""Converts a volume's record to the outputs in Pulumi's state, and back. `record` holds secrets."""

import json
from collections.abc import Mapping
from typing import Any

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.store.codec import Codec
from fleet_provider.lifecycle.store.record_codec import STORED_KEYS
from fleet_provider.model.volume_record import DesiredVolume, VolumeRecord

VOLUME_FORMAT = 1

# The rules of `STORED_KEYS` hold here too.
_CODEC = Codec(
    STORED_KEYS
    | {
        VolumeRecord: "desired id create_id account region zone type size_gb created_at changed_at iops "
        "throughput price_per_month has_lost_tags",
        DesiredVolume: "owner name spec config added_tags secrets protected",
    }
)


def volume_outputs(record: VolumeRecord) -> dict[str, Any]:
    values = {"format": VOLUME_FORMAT, **_CODEC.dump(record)}
    return {
        "name": record.name,
        "backend": record.spec.backend,
        "availability_zone": record.zone,
        "type": record.type,
        "size_gb": record.size_gb,
        "price_per_month": record.price_per_month,
        # These two can be read without the stack's passphrase.
        "is_ours": record.is_ours,
        "format": VOLUME_FORMAT,
        "record": json.dumps(values, separators=(",", ":"), sort_keys=True),
    }


def load_volume(outputs: Mapping[str, Any]) -> VolumeRecord:
    try:
        values = json.loads(str(outputs.get("record")))
        if values["format"] > VOLUME_FORMAT:
            raise FleetError(
                f"The volume's saved state has format {values['format']:g}, and this pulumi-fleet knows "
                f"formats up to {VOLUME_FORMAT}. Upgrade pulumi-fleet. Nothing was changed."
            )
        return _CODEC.load(VolumeRecord, values)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        # The parser's own message is dropped, as it may quote a secret.
        raise FleetError(
            "The volume's saved state cannot be read: its `record` output is missing or damaged. Restore the "
            "state from a backup, or drop the resource with `pulumi state delete` and set adopt=True."
        ) from None
