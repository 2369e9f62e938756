"""Pulumi's calls for a Ray cluster. The record of its fleet is one of its inputs."""

from dataclasses import replace

from fleet_provider.engine.credentials import with_config
from fleet_provider.engine.kinds.fleet import FleetKind
from fleet_provider.engine.kinds.memory import Declared, Memory
from fleet_provider.engine.kinds.protocol import NO_CHANGE, ResourceKind, because
from fleet_provider.engine.request import ResourceInputs
from fleet_provider.engine.saved import RAY_CODEC
from fleet_provider.engine.tokens import DYNAMIC_RAY
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.lifecycle.store.record_codec import load_record
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted, some
from fleet_provider.planning.redaction import hidden
from fleet_provider.schedulers.ray import decisions as ray
from fleet_provider.schedulers.ray.decisions import Cluster
from fleet_provider.schedulers.ray.spec import RaySpec, load_ray_spec
from fleet_provider.spec import UNKNOWN, Comparison, Spec, has_unknowns

_DeclaredRay = Declared[Cluster, RaySpec]

_FLEET = "fleet"
_RETAINED = (
    "`retain_on_delete` keeps the old Ray running on the nodes that the new one needs. "
    "Remove the option and run `pulumi up` before you make this change."
)


class RayKind(ResourceKind[Cluster]):
    token = DYNAMIC_RAY
    codec = RAY_CODEC

    def __init__(self, fleets: FleetKind) -> None:
        self._fleets = fleets
        self._memory = Memory[Cluster, RaySpec](self.token, fleets.memory.open_log, fleets.memory.stack_state)
        self._records: dict[str, FleetRecord[Spec]] = {}
        """The fleets as they are now, by id."""

    async def check(self, request: ResourceInputs, *, has_state: bool, preview: bool) -> None:
        declared = self._memory.note_check(request, preview)
        spec = declared.desired = _spec(request)
        if (fleet := _fleet(request)) is None:
            return
        self._records[fleet.id] = fleet
        ray.require_one_network(fleet)
        if has_state or declared.has_replace_plan:
            return
        if declared.saved:
            await self._plan_replace(declared, declared.saved, "a resource option")
        elif request.says_retain and (old := await self._memory.find_saved(declared)):
            await self._plan_replace(declared, old, "`--replace` or a resource option")
        elif request.is_known and fleet.spec.preflight != "off":
            from fleet_provider.schedulers.ray import lifecycle

            checks, owner = Checks(), request.owner
            empty = Cluster(owner, ray.cluster_id(owner, spec), spec, fleet, "")
            await lifecycle.check_start(ray.on_fleet(empty, fleet), checks, self._memory.log(request.urn))
            self._require(declared, checks, "Cannot start Ray:", fleet)

    async def diff(self, state: Cluster, request: ResourceInputs, *, moved: bool = False) -> Comparison:
        """Only one provider serves Ray, so a cluster is never `moved`."""
        if (declared := self._memory.declared.get(request.urn)) is None:
            # This is a refresh, or a dependency is being replaced. If that is the fleet, Ray must go first.
            is_fleet_replaced = request.fields.get(_FLEET) is UNKNOWN
            return because("replace", "its fleet is replaced", [_FLEET]) if is_fleet_replaced else NO_CHANGE
        declared.saved, declared.request = state, request
        spec, fleet = _spec(request), _fleet(request)
        unknown = [name for name, value in request.fields.items() if has_unknowns(value)]
        if fields := ray.replacing_fields(state.spec, spec, unknown):
            await self._plan_replace(declared, state, some(fields))
            return because("replace", "Ray reads it only when it starts", fields)
        if fleet is None:
            reasons = list(ray.reasons_to_follow(state, self._fleets.desired_now(state.fleet)))
        else:
            reasons = list(ray.reasons_to_update(state, fleet))
        if spec != state.spec or request.owner != state.owner:
            reasons.append("it saves its new settings")
        self._show(declared, state, reasons)
        if fleet and state.head and not ray.is_same_fleet(state.fleet, fleet):
            await self._check_restart(declared, state, f"Cannot move Ray to {fleet.name}:")
        # The update saves every input, so it covers whichever of them was edited.
        return (
            because("update", "; ".join(reasons), [_FLEET, *RaySpec.model_fields]) if reasons else NO_CHANGE
        )

    async def create(self, request: ResourceInputs) -> Cluster:
        from fleet_provider.schedulers.ray import lifecycle

        saved, log = load_record(request.fields.get(_FLEET)), self._memory.log(request.urn)
        fleet = await self._fleets.reachable(saved, Silent())
        return _as_saved(await lifecycle.create(request.owner, _spec(request), fleet, log), saved)

    async def read(self, state: Cluster) -> Cluster:
        from fleet_provider.schedulers.ray import lifecycle

        log = self._memory.log_of(state.owner)
        after = _as_saved(await lifecycle.read(await self._reachable(state), log), state.fleet)
        found = [
            f"{after.name_of(new)} is {new.status}: {new.reason}".rstrip(": ")
            for old, new in zip(state.members, after.members, strict=True)
            if old.status != new.status
        ]
        if found:
            log.warn(hidden(bulleted("Drift:", found, most=20), state.fleet.desired.secrets))
        return after

    async def update(self, state: Cluster, request: ResourceInputs) -> Cluster:
        from fleet_provider.schedulers.ray import lifecycle

        saved, log = load_record(request.fields.get(_FLEET)), self._memory.log(request.urn)
        state, fleet = await self._reachable(state), await self._fleets.reachable(saved, Silent())
        return _as_saved(await lifecycle.update(state, request.owner, _spec(request), fleet, log), saved)

    async def delete(self, state: Cluster) -> None:
        from fleet_provider.schedulers.ray import lifecycle

        log = self._memory.log_of(state.owner)
        cluster = await self._reachable(self._with_current_fleet(state))
        await lifecycle.delete(cluster, log, forced=self._is_forced(state))

    async def _reachable(self, cluster: Cluster) -> Cluster:
        """The fleet's own calls warn if its credentials are not the stack's."""
        return replace(cluster, fleet=await self._fleets.reachable(cluster.fleet, Silent()))

    async def _plan_replace(self, declared: _DeclaredRay, cluster: Cluster, cause: str) -> None:
        heading, request = "Cannot replace the Ray cluster:", declared.request
        fleet = _fleet(request)
        if fleet and ray.is_same_fleet(cluster.fleet, fleet) and await self._memory.is_retained(request):
            raise FleetError(bulleted(heading, [_RETAINED]))
        self._show(declared, cluster, [f"it is stopped and started afresh, for {cause}"])
        await self._check_restart(declared, cluster, heading)
        declared.replace_planned = request.fields

    async def _check_restart(self, declared: _DeclaredRay, cluster: Cluster, heading: str) -> None:
        from fleet_provider.schedulers.ray import lifecycle

        request = declared.request
        checks, fleet, log = Checks(), _fleet(request), self._memory.log(request.urn)
        if (fleet or cluster.fleet).spec.preflight == "off":
            return
        if not self._is_forced(cluster):
            await lifecycle.check_stop(self._with_current_fleet(cluster), checks, log)
        if fleet and request.is_known:
            await lifecycle.check_start(
                replace(ray.on_fleet(cluster, fleet), spec=_spec(request)), checks, log
            )
        self._require(declared, checks, heading, fleet or cluster.fleet)

    def _with_current_fleet(self, cluster: Cluster) -> Cluster:
        """Takes the fleet's present credentials, unless a member's host has since left the fleet."""
        current = replace(cluster, fleet=self._records.get(cluster.fleet.id, cluster.fleet))
        return current if all(map(current.node_of, cluster.members)) else cluster

    def _is_forced(self, cluster: Cluster) -> bool:
        """Goes by what the program says now, because a delete is given only the old outputs."""
        from fleet_provider.schedulers.ray import lifecycle

        declared = self._memory.by_owner(cluster.owner)
        fleet = self._fleets.desired_now(cluster.fleet) or cluster.fleet.desired
        return lifecycle.is_forced((declared and declared.desired) or cluster.spec, fleet.spec)

    def _require(
        self, declared: _DeclaredRay, checks: Checks, heading: str, fleet: FleetRecord[Spec]
    ) -> None:
        """Raises for the problems found. In a preview, what could not be checked is only a warning."""
        if checks.unchecked and declared.preview and fleet.spec.preflight != "strict":
            warning = bulleted("Not checked, so `up` may fail:", checks.unchecked, most=10)
            self._memory.log(declared.request.urn).warn(hidden(warning, fleet.desired.secrets))
            checks.unchecked.clear()
        try:
            checks.require(heading)
        except FleetError as error:
            raise FleetError(hidden(str(error), fleet.desired.secrets)) from None

    def _show(self, declared: _DeclaredRay, cluster: Cluster, reasons: list[str]) -> None:
        if reasons and declared.preview:
            text = hidden(bulleted("Ray:", reasons), cluster.fleet.desired.secrets)
            self._memory.log(declared.request.urn).info(text)


def _as_saved(cluster: Cluster, fleet: FleetRecord[Spec]) -> Cluster:
    """Puts back the credentials that the fleet saved, as others would show as a change."""
    return replace(cluster, fleet=with_config(cluster.fleet, fleet.desired.config))


def _spec(request: ResourceInputs) -> RaySpec:
    return load_ray_spec({name: value for name, value in request.fields.items() if name != _FLEET})


def _fleet(request: ResourceInputs) -> FleetRecord[Spec] | None:
    """Returns the fleet's record, or None in a preview in which the fleet changes."""
    text = request.fields.get(_FLEET)
    return None if text is UNKNOWN else load_record(text)
