"""Checks each resource as the provider does, makes up its state, and remembers it for those that follow."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from fleet_provider.engine.credentials import StackSettings
from fleet_provider.engine.kinds.fleet import FleetKind
from fleet_provider.engine.kinds.fleet_planner import FleetPlanner
from fleet_provider.engine.kinds.volume import VolumeKind
from fleet_provider.engine.log import Log
from fleet_provider.engine.plugin.import_id import fields_of
from fleet_provider.engine.plugin.wire import Values
from fleet_provider.engine.request import ResourceInputs
from fleet_provider.lifecycle.store.record_codec import load_record
from fleet_provider.model.backends import TRAITS
from fleet_provider.model.capacity import Accelerators
from fleet_provider.model.desired import DesiredFleet, wants_cloud, wants_ssh
from fleet_provider.model.identity import digest
from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.volume_record import DesiredVolume, VolumeRecord
from fleet_provider.model.volumes import Disk
from fleet_provider.model.zones import region_of
from fleet_provider.planning.launch.mounts import as_disk
from fleet_provider.schedulers.cluster import C, on_fleet
from fleet_provider.schedulers.ray.spec import RaySpec
from fleet_provider.schedulers.spec import FLEET
from fleet_provider.spec import UNKNOWN, Spec
from fleet_provider.spec.mounts import PlannedVolume
from fleet_provider.spec.volume import validate_known
from pulumi_fleet.testing._clouds import MockCloud
from pulumi_fleet.testing._fleets import cloud_fleet, ssh_fleet, zone_in

_CREATED = datetime(2026, 1, 1, tzinfo=UTC)
_VERSIONS = {"Ray": "2.61.0", "Slurm": "23.11"}


@dataclass
class MockStack:
    """A method returns None if an input is unknown. The policy is read anew each time, as tests change it."""

    gpus: Mapping[str, Accelerators | None] = field(default_factory=dict)
    fleets: dict[str, FleetObservation[Spec]] = field(default_factory=dict)
    """By name."""
    _volumes: dict[str, Disk] = field(default_factory=dict)

    async def fleet(self, request: ResourceInputs) -> FleetObservation[Spec] | None:
        planner = FleetPlanner(StackSettings())
        if not request.is_known:
            planner.check_known(request)
            return None
        fleet = await self.made_up(planner.desired(request, None))
        self.fleets[fleet.record.name] = fleet
        return fleet

    async def find(self, reference: str, asker: ResourceInputs) -> FleetRecord[Spec]:
        """Returns the fleet that an import id names. One that the program lacks is made up."""
        if reference in self.fleets:
            return self.fleets[reference].record
        fields: Values = {"name": reference, "nodes": 1, "resources": {"gpu": "H100:8"}}
        if set(":./") & set(reference):
            fields = await fields_of(reference, asker)
            fields.setdefault("name", f"fleet-{digest(reference)[:6]}")
        return (await self.made_up(replace(asker, fields=fields).desired())).record

    async def made_up(self, desired: DesiredFleet[Spec]) -> FleetObservation[Spec]:
        if wants_ssh(desired):
            return ssh_fleet(desired, self.gpus)
        assert wants_cloud(desired)
        return await cloud_fleet(desired, self._volumes)

    def volume(self, request: ResourceInputs) -> VolumeRecord | None:
        if not request.is_known:
            validate_known(request.fields)
            return None
        record = _volume(VolumeKind("", FleetKind("", _no_log)).desired(request))
        spec = record.spec
        is_blank = not (spec.volume_id or spec.snapshot or spec.adopt)
        if spec.availability_zone or zone_in(record.id):
            planned = PlannedVolume(
                name=record.name,
                zone=record.zone,
                type=record.type,
                size_gb=record.size_gb,
                is_blank=is_blank,
            )
            self._volumes[record.id] = as_disk(record.id, planned, spec.backend)
        return record


def made_up_cluster(kind: type[C], request: ResourceInputs) -> C | None:
    spec = kind.load_spec(request.fields)
    if request.fields[FLEET] is UNKNOWN:
        return None
    fleet, owner = load_record(request.fields[FLEET]), request.owner
    cluster = on_fleet(kind.new(owner, spec, fleet, digest(owner.key) * 4), fleet)
    cluster.require_fit()
    packages = "\n".join(spec.packages) if isinstance(spec, RaySpec) else ""
    pinned = re.search(r"^ray(?:\[.*\])? *== *([\w.]+)", packages, re.MULTILINE)
    version = pinned[1] if pinned else _VERSIONS[kind.scheduler]
    members = tuple(replace(member, status="alive") for member in cluster.members)
    return replace(cluster, members=members, version=version if members else None)


def _volume(desired: DesiredVolume) -> VolumeRecord:
    spec, key = desired.spec, digest(desired.owner.key, desired.name)
    cloud = MockCloud(spec.backend, spec.as_fleet, desired.config)
    account = cloud.account().id
    region = desired.config.settings(spec.backend).get("region") or cloud.default_region() or ""
    zone = zone_in(spec.volume_id or "") or spec.availability_zone or cloud.zones(region)[0]
    made = f"vol-0{key}" if spec.backend == "aws" else f"projects/{account}/zones/{zone}/disks/{desired.name}"
    size, price = spec.size or 100, TRAITS[spec.backend].disk_price
    where = (account, region_of(zone), zone)
    record = VolumeRecord(
        desired, spec.volume_id or made, key, *where, desired.disk_type, size, _CREATED, _CREATED
    )
    return replace(record, iops=spec.iops, throughput=spec.throughput, price_per_month=round(size * price, 2))


def _no_log(urn: str) -> Log:
    raise AssertionError("The policy logs nothing.")
