"""Lets a preview check and plan a fleet whose volumes are yet to be made."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fleet_provider.engine.request import ResourceInputs
from fleet_provider.errors import FleetError
from fleet_provider.model.backends import TRAITS
from fleet_provider.model.identity import digest
from fleet_provider.planning.launch.mounts import as_disk, volume_faults
from fleet_provider.spec import UNKNOWN, CloudSpec, SpecError, has_unknowns, load_spec
from fleet_provider.spec.mounts import PlannedVolume, stand_in_id, volume_backend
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


def check_zones(fields: Mapping[str, Any], planned: Mapping[str, PlannedVolume]) -> None:
    """Raises if the known fields already rule out a planned volume, so that it is not made in vain."""
    if has_unknowns(fields["mounts"]):
        return
    places = {name: fields.get(name) for name in ("regions", "availability_zones")}
    known = {name: value for name, value in places.items() if not has_unknowns(value)}
    spec = load_spec({"nodes": 0, "mounts": fields["mounts"], **known})
    assert isinstance(spec, CloudSpec)
    disks = {
        name: as_disk(name, one, backend)
        for name, one in planned.items()
        if (backend := volume_backend(name))
    }
    if faults := list(volume_faults(spec.with_planned_volumes(planned), disks)):
        raise FleetError("\n".join(faults[:10]))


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
