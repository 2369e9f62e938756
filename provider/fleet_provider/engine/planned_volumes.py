"""Lets a preview plan a fleet whose only unknown values are the ids of volumes that are yet to be made."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fleet_provider.engine.request import ResourceInputs
from fleet_provider.model.backends import TRAITS
from fleet_provider.model.identity import digest
from fleet_provider.spec import UNKNOWN, SpecError, has_unknowns
from fleet_provider.spec.mounts import PlannedVolume, stand_in_id
from fleet_provider.spec.volume import load_volume_spec


def with_stand_ins(request: ResourceInputs) -> tuple[ResourceInputs, dict[str, PlannedVolume]]:
    """Puts an id in the place of each unknown one whose Volume the SDK has described."""
    mounts, planned = request.fields.get("mounts"), dict[str, PlannedVolume]()
    if not isinstance(mounts, Mapping):
        return request, planned
    mounts = dict(mounts)
    for entry in request.volumes:
        if has_unknowns(entry) or not isinstance(entry, Mapping) or entry["path"] not in mounts:
            continue
        mount = mounts[entry["path"]]
        mount = dict(mount) if isinstance(mount, Mapping) else {"source": mount}
        sources = list(mount["source"]) if isinstance(mount.get("source"), list) else [mount.get("source")]
        index = int(entry["index"])
        if sources[index : index + 1] == [UNKNOWN] and (name := _id_of(entry, planned)):
            sources[index] = name
            mounts[entry["path"]] = mount | {"source": sources}
    # These are the texts to hide, and a value that is not known cannot be shown.
    secrets = [texts for texts in request.context.get("secrets", ()) if texts is not UNKNOWN]
    fields, context = {**request.fields, "mounts": mounts}, {**request.context, "secrets": secrets}
    return replace(request, fields=fields, context=context), planned


def _id_of(entry: Mapping[str, Any], planned: dict[str, PlannedVolume]) -> str | None:
    try:
        volume = load_volume_spec(entry["fields"])
    except SpecError:
        return None  # The Volume reports its own faults.
    if volume.volume_id or not volume.availability_zone:
        return volume.volume_id
    name = stand_in_id(volume.backend, volume.availability_zone, digest(entry["name"]))
    kind = volume.type or TRAITS[volume.backend].volume_type
    planned[name] = PlannedVolume(
        entry["name"], volume.availability_zone, kind, volume.size or 1, is_blank=not volume.snapshot
    )
    return name
