"""Pulumi's calls for a Ray cluster. The fleet's record is one of its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fleet_provider.engine.dynamic_ray import RESOURCE_TYPE
from fleet_provider.engine.kinds.fleet import Adapter, Log
from fleet_provider.engine.request import ResourceInputs, urn_of
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.store.record_codec import load_record
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted, some
from fleet_provider.planning.redaction import hidden
from fleet_provider.schedulers.ray import decisions as ray
from fleet_provider.schedulers.ray.decisions import Cluster
from fleet_provider.schedulers.ray.spec import RaySpec, load_ray_spec
from fleet_provider.schedulers.ray.state import load_cluster
from fleet_provider.spec import UNKNOWN, Spec, has_unknowns

FLEET = "fleet"
_RETAINED = (
    "`retain_on_delete` keeps the old Ray running on the nodes that the new one needs. "
    "Remove the option and run `pulumi up` before you make this change."
)


@dataclass(frozen=True)
class Verdict:
    action: Literal["none", "update", "replace"]
    replaces: tuple[str, ...] = ()


@dataclass
class RayAdapter:
    fleets: Adapter
    _previewing: dict[str, bool] = field(default_factory=dict)
    """By URN, for each cluster that has been checked."""
    _successors: dict[str, RaySpec] = field(default_factory=dict)
    """What the program says now, by owner's key."""
    _records: dict[str, FleetRecord[Spec]] = field(default_factory=dict)
    """The fleets as they are now, by id."""
    _compared: dict[str, Cluster] = field(default_factory=dict)
    """By URN."""
    _replace_checked: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """By URN, the fields for which a replace was checked."""

    async def check(self, request: ResourceInputs, *, has_state: bool, preview: bool) -> None:
        self._previewing[request.urn] = preview
        spec = self._successors[request.owner.key] = _spec(request)
        if (fleet := _fleet(request)) is None:
            return
        self._records[fleet.id] = fleet
        ray.require_one_network(fleet)
        if has_state or self._replace_checked.get(request.urn) == request.fields:
            return
        if cluster := self._compared.get(request.urn):
            await self._check_replace(cluster, request, "a resource option")
        elif request.says_retain and (old := await self._saved(request)):
            await self._check_replace(old, request, "`--replace` or a resource option")
        elif request.is_known and fleet.spec.preflight != "off":
            from fleet_provider.schedulers.ray import lifecycle

            checks, owner = Checks(), request.owner
            empty = Cluster(owner, ray.cluster_id(owner, spec), spec, fleet, "")
            await lifecycle.check_start(ray.seated(empty, fleet), checks, self.fleets.log(request.urn))
            self._require(request, checks, "Cannot start Ray:", fleet)

    async def diff(self, cluster: Cluster, request: ResourceInputs) -> Verdict:
        if request.urn not in self._previewing:
            # A refresh, or something upstream is being replaced. If that is the fleet, Ray must go first.
            return Verdict("replace", (FLEET,)) if request.fields.get(FLEET) is UNKNOWN else Verdict("none")
        self._compared[request.urn] = cluster
        spec, fleet = _spec(request), _fleet(request)
        unknown = [name for name, value in request.fields.items() if has_unknowns(value)]
        if fields := ray.replacing_fields(cluster.spec, spec, unknown):
            await self._check_replace(cluster, request, some(fields))
            return Verdict("replace", tuple(fields))
        if fleet is None:
            reasons = list(ray.reasons_to_follow(cluster, self.fleets.successor(cluster.fleet)))
        else:
            reasons = list(ray.reasons_to_update(cluster, fleet))
        if spec != cluster.spec or request.owner != cluster.owner:
            reasons.append("it saves its new settings")
        self._tell(request, cluster, reasons)
        if fleet and cluster.head and not ray.is_same_fleet(cluster.fleet, fleet):
            await self._check_restart(cluster, request, f"Cannot move Ray to {fleet.name}:")
        return Verdict("update" if reasons else "none")

    async def create(self, request: ResourceInputs) -> Cluster:
        from fleet_provider.schedulers.ray import lifecycle

        fleet = load_record(request.fields.get(FLEET))
        return await lifecycle.create(request.owner, _spec(request), fleet, self.fleets.log(request.urn))

    async def read(self, cluster: Cluster) -> Cluster:
        from fleet_provider.schedulers.ray import lifecycle

        log = self._log_of(cluster)
        after = await lifecycle.read(cluster, log)
        changed = (
            new for old, new in zip(cluster.members, after.members, strict=True) if old.status != new.status
        )
        if found := [f"{after.name_of(one)} is {one.status}: {one.reason}".rstrip(": ") for one in changed]:
            log.warn(hidden(bulleted("Drift:", found, most=20), cluster.fleet.desired.secrets))
        return after

    async def update(self, cluster: Cluster, request: ResourceInputs) -> Cluster:
        from fleet_provider.schedulers.ray import lifecycle

        fleet, log = load_record(request.fields.get(FLEET)), self.fleets.log(request.urn)
        return await lifecycle.update(cluster, request.owner, _spec(request), fleet, log)

    async def delete(self, cluster: Cluster) -> None:
        from fleet_provider.schedulers.ray import lifecycle

        await lifecycle.delete(self._current(cluster), self._log_of(cluster), forced=self._is_forced(cluster))

    async def _saved(self, request: ResourceInputs) -> Cluster | None:
        """`up --replace` calls no diff."""
        snapshot = self.fleets.snapshot
        text = await snapshot.record(request) if snapshot else None
        return load_cluster(text) if text else None

    async def _check_replace(self, cluster: Cluster, request: ResourceInputs, cause: str) -> None:
        heading, fleet = "Cannot replace the Ray cluster:", _fleet(request)
        if fleet and ray.is_same_fleet(cluster.fleet, fleet) and await self.fleets.is_retained(request):
            raise FleetError(bulleted(heading, [_RETAINED]))
        self._tell(request, cluster, [f"it is stopped and started afresh, for {cause}"])
        await self._check_restart(cluster, request, heading)
        self._replace_checked[request.urn] = request.fields

    async def _check_restart(self, cluster: Cluster, request: ResourceInputs, heading: str) -> None:
        from fleet_provider.schedulers.ray import lifecycle

        checks, fleet, log = Checks(), _fleet(request), self.fleets.log(request.urn)
        if (fleet or cluster.fleet).spec.preflight == "off":
            return
        if not self._is_forced(cluster):
            await lifecycle.check_stop(self._current(cluster), checks, log)
        if fleet and request.is_known:
            await lifecycle.check_start(replace(ray.seated(cluster, fleet), spec=_spec(request)), checks, log)
        self._require(request, checks, heading, fleet or cluster.fleet)

    def _current(self, cluster: Cluster) -> Cluster:
        """With the fleet's present credentials, unless those would miss a host that has left it."""
        current = replace(cluster, fleet=self._records.get(cluster.fleet.id, cluster.fleet))
        return current if all(map(current.node_of, cluster.members)) else cluster

    def _is_forced(self, cluster: Cluster) -> bool:
        """By what the program says now, as a delete is given only the old outputs."""
        from fleet_provider.schedulers.ray import lifecycle

        desired = self.fleets.successor(cluster.fleet) or cluster.fleet.desired
        return lifecycle.is_forced(self._successors.get(cluster.owner.key, cluster.spec), desired.spec)

    def _require(
        self, request: ResourceInputs, checks: Checks, heading: str, fleet: FleetRecord[Spec]
    ) -> None:
        if checks.unchecked and self._previewing[request.urn] and fleet.spec.preflight != "strict":
            warning = bulleted("Not checked, so `up` may fail:", checks.unchecked, most=10)
            self.fleets.log(request.urn).warn(hidden(warning, fleet.desired.secrets))
            checks.unchecked.clear()
        try:
            checks.require(heading)
        except FleetError as error:
            raise FleetError(hidden(str(error), fleet.desired.secrets)) from None

    def _tell(self, request: ResourceInputs, cluster: Cluster, reasons: list[str]) -> None:
        if reasons and self._previewing[request.urn]:
            self.fleets.log(request.urn).info(
                hidden(bulleted("Ray:", reasons), cluster.fleet.desired.secrets)
            )

    def _log_of(self, cluster: Cluster) -> Log:
        return self.fleets.log(urn_of(cluster.owner, RESOURCE_TYPE))


def _spec(request: ResourceInputs) -> RaySpec:
    return load_ray_spec({name: value for name, value in request.fields.items() if name != FLEET})


def _fleet(request: ResourceInputs) -> FleetRecord[Spec] | None:
    """None in a preview in which the fleet changes."""
    text = request.fields.get(FLEET)
    return None if text is UNKNOWN else load_record(text)
