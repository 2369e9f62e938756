"""The Volumes protocol on Compute Engine's zonal disks. Its methods are described there."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from fleet_provider.clouds import volume_rules
from fleet_provider.clouds.backoff import with_backoff
from fleet_provider.clouds.gcp import volume_labels, volume_reads, volume_types
from fleet_provider.clouds.gcp.api import Api, Request
from fleet_provider.clouds.gcp.catalog import Catalog
from fleet_provider.clouds.gcp.errors import NotFound
from fleet_provider.clouds.gcp.machines import by_id, own, relabelled
from fleet_provider.clouds.gcp.paths import name_of, part_of, path_of, region_of
from fleet_provider.clouds.gcp.prices import Prices, price_of_disk
from fleet_provider.clouds.gcp.tags import check_tags
from fleet_provider.clouds.gcp.volume_reads import address
from fleet_provider.model.capacity import MachineType
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Ownership, digest
from fleet_provider.model.resources import Machine
from fleet_provider.model.volumes import Disk, DiskRequest, FinalSnapshot, Snapshot

if TYPE_CHECKING:
    from google.cloud import compute_v1

_MASK_NAMES = {"provisioned_iops": "provisionedIops", "provisioned_throughput": "provisionedThroughput"}
_KEY = re.compile(r"projects/[^/]+/locations/[^/]+/keyRings/[^/]+/cryptoKeys/[^/]+(/cryptoKeyVersions/\d+)?")


class GcpVolumes:
    def __init__(self, api: Api, catalog: Catalog, prices: Prices) -> None:
        self._api, self._catalog, self._prices = api, catalog, prices

    def find(self, references: Sequence[str], regions: Sequence[str]) -> Mapping[str, Disk]:
        return volume_reads.find(self._api, references, regions)

    def list_ours(self, regions: Sequence[str], name: str | None) -> tuple[Disk, ...]:
        """Lists the whole project, whatever `regions` says, as that takes no more calls."""
        return volume_reads.list_ours(self._api, name)

    def check(self, request: DiskRequest) -> tuple[str, ...]:
        faults = list(volume_types.faults(request))
        try:
            check_tags(request.tags)
        except CloudError as error:
            faults.append(error.message)
        if request.kms_key and not _KEY.fullmatch(request.kms_key):
            faults.append("`kms_key` must be a path such as projects/P/locations/L/keyRings/R/cryptoKeys/K.")
        zones = self._catalog.zones()
        if request.zone not in (near := zones.get(region_of(request.zone), ())):
            choices = f"one of {', '.join(near)}" if near else f"a zone in one of {', '.join(sorted(zones))}"
            faults.append(f"There is no zone {request.zone}. Use {choices}.")
        if request.snapshot:
            project = part_of(request.snapshot, "projects") or self._api.project
            found = volume_reads.find_snapshot(self._api, request.snapshot)
            faults += volume_rules.snapshot_faults(request, found, f"project {project}")
        return tuple(faults)

    def monthly_price(self, disk: Disk | DiskRequest) -> float | None:
        rates = self._prices.rates(region_of(disk.zone))
        return price_of_disk(disk.type, disk.size_gb, *volume_types.speeds(disk), rates)

    def create(self, request: DiskRequest) -> Disk:
        check_tags(request.tags)
        volume_rules.require_readable(request.ownership)
        # With the create's id in the name, a repeat finds the first disk, and no later disk has this name.
        name = f"{request.ownership.fleet}-{request.ownership.id[:8]}"
        path = f"projects/{self._api.project}/zones/{request.zone}/disks/{name}"
        labels = {**request.tags, **volume_labels.of_ownership(request.ownership, path)}
        source = request.snapshot and (
            request.snapshot if "/" in request.snapshot else f"global/snapshots/{request.snapshot}"
        )
        body = _given(
            name=name,
            type_=f"zones/{request.zone}/diskTypes/{request.type}",
            size_gb=request.size_gb,
            labels=labels if source else labels | {volume_labels.BLANK: "true"},
            source_snapshot=source,
            provisioned_iops=request.iops,
            provisioned_throughput=request.throughput,
            disk_encryption_key=request.kms_key and {"kms_key_name": request.kms_key},
        )
        self._api.insert("Disks.insert", {"zone": request.zone, "disk_resource": body})
        disk = self._existing(path)
        if not disk.ownership or disk.ownership.id != request.ownership.id:
            raise CloudError("conflict", "alreadyExists", f"{path} exists, and is not this volume.")
        return disk

    def modify(self, disk: Disk, size_gb: int, iops: int | None, throughput: int | None) -> None:
        """The size comes first, as the most IOPS depend on it."""
        current = self._existing(disk.id)
        if size_gb != current.size_gb:
            resize = {"disks_resize_request_resource": {"size_gb": size_gb}}
            try:
                self._api.write("Disks.resize", address(disk.id) | resize)
            except CloudError:
                if self._existing(disk.id).size_gb != size_gb:  # Or an earlier run's resize has just ended.
                    raise
        speeds = _given(
            provisioned_iops=None if iops == current.iops else iops,
            provisioned_throughput=None if throughput == current.throughput else throughput,
        )
        if speeds:
            mask = ",".join(_MASK_NAMES[field] for field in speeds)
            update = {"update_mask": mask, "disk_resource": {"name": name_of(disk.id), **speeds}}
            self._api.write("Disks.update", address(disk.id) | update)

    def retag(
        self, disk: Disk, ownership: Ownership, tags: Mapping[str, str], dropped: Sequence[str]
    ) -> None:
        check_tags(tags)
        volume_rules.require_readable(ownership)
        unwanted = [*volume_labels.users_in(dict.fromkeys(dropped, "")), *volume_labels.OWNER]
        self._relabel(disk, {**tags, **volume_labels.of_ownership(ownership, disk.id)}, unwanted)

    def mark_formatted(self, disk: Disk) -> None:
        self._relabel(disk, {}, [volume_labels.BLANK])

    def snapshot(self, reference: str, region: str) -> Snapshot | None:
        return volume_reads.find_snapshot(self._api, reference)

    def final_snapshot(self, disk: Disk, attempt: str) -> Snapshot:
        """Google's operation lasts until the upload ends, so it is followed only until the snapshot shows."""
        name = f"{name_of(disk.id)[:46]}-{digest(disk.id, attempt)}"
        path = f"projects/{part_of(disk.id, 'projects')}/global/snapshots/{name}"
        ours = volume_labels.of_ownership(disk.ownership, disk.id) if disk.ownership else {}
        body = {"name": name, "labels": {**disk.tags, **ours}}

        def shown() -> Snapshot | None:
            return volume_reads.find_snapshot(self._api, path)

        def found() -> Snapshot:
            if snapshot := shown():
                return snapshot
            raise CloudError("transient", "notFound", f"Google does not show the snapshot {name} yet.")

        request = {**address(disk.id), "snapshot_resource": body}
        try:
            self._api.edit("Disks.create_snapshot", lambda: None if shown() else request, until=shown)
        except CloudError as error:
            if error.kind != "conflict":
                raise
        return with_backoff(found)

    def list_final_snapshots(self, regions: Sequence[str]) -> tuple[FinalSnapshot, ...]:
        """Lists the whole project, as a snapshot is in no region."""
        return volume_reads.final_snapshots(self._api)

    def delete(self, disk: Disk) -> None:
        current = volume_reads.read(self._api, disk.id)
        if current and current.state != "deleting":
            volume_rules.require_same_create(disk, current)
            volume_rules.require_free(current)
            with contextlib.suppress(NotFound):
                self._api.write("Disks.delete", address(disk.id))

    def misfit(self, disks: Sequence[Disk | DiskRequest], machine_type: MachineType) -> str | None:
        for disk in disks:
            if isinstance(disk, Disk) and part_of(disk.id, "projects") != self._api.project:
                return f"{disk.id} is not in the fleet's project, {self._api.project}. Set `gcp.project`."
        return volume_types.misfit(disks, machine_type.name)

    def has_local_ssd(self, machine_type: MachineType, region: str) -> bool:
        shapes = self._catalog.shapes(region)
        return any(shape.local_ssds for shape in shapes if shape.machine.name == machine_type.name)

    def attach(self, disk: Disk, machine: Machine) -> None:
        volume_rules.require_same_zone(disk, machine)
        instance = own(self._api, machine)
        if attached := _attachment(instance, disk):
            if attached.auto_delete or attached.device_name != disk.serial:
                raise volume_rules.attached_by_others(disk, machine)
            return
        volume_rules.require_free(self._existing(disk.id), machine)
        body = {"source": disk.id, "device_name": disk.serial, "mode": "READ_WRITE", "auto_delete": False}
        self._api.write("Instances.attach_disk", {**by_id(instance), "attached_disk_resource": body})

    def detach(self, disk: Disk, machine: Machine) -> None:
        with contextlib.suppress(NotFound):
            instance = own(self._api, machine)
            if attached := _attachment(instance, disk):
                if attached.boot:
                    raise volume_rules.attached_by_others(disk, machine)
                self._api.write(
                    "Instances.detach_disk", {**by_id(instance), "device_name": attached.device_name}
                )

    def _existing(self, path: str) -> Disk:
        return volume_reads.known(self._api.get("Disks.get", **address(path)))

    def _relabel(self, disk: Disk, labels: Mapping[str, str], dropped: Sequence[str]) -> None:
        place = address(disk.id)

        def prepare() -> Request | None:
            found = self._api.peek("Disks.get", **place)
            volume_reads.known(found)
            body = relabelled(labels, dropped, found)
            named = {"project": place["project"], "zone": place["zone"], "resource": place["disk"]}
            return body and {**named, "zone_set_labels_request_resource": body}

        self._api.edit("Disks.set_labels", prepare)


def _attachment(instance: "compute_v1.Instance", disk: Disk) -> "compute_v1.AttachedDisk | None":
    return next((attached for attached in instance.disks if path_of(attached.source) == disk.id), None)


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
