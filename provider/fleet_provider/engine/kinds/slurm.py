"""Pulumi's calls for a Slurm cluster."""

from dataclasses import replace
from typing import cast

from fleet_provider.engine.kinds.cluster import ClusterKind, Lifecycle, fleet_in
from fleet_provider.engine.kinds.memory import Declared
from fleet_provider.engine.saved import SLURM_CODEC
from fleet_provider.engine.tokens import DYNAMIC_SLURM
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.access import takes_access
from fleet_provider.schedulers.cluster import is_same_fleet, on_fleet
from fleet_provider.schedulers.slurm.decisions import Cluster, gone, require_suitable, without
from fleet_provider.schedulers.slurm.spec import SlurmSpec
from fleet_provider.schedulers.spec import ClusterSpec
from fleet_provider.spec import Spec, SshSpec


class SlurmKind(ClusterKind[Cluster]):
    token = DYNAMIC_SLURM
    codec = SLURM_CODEC
    cluster_type = Cluster

    def _lifecycle(self) -> Lifecycle[Cluster]:
        from fleet_provider.schedulers.slurm import lifecycle

        return lifecycle

    async def _replaced(
        self, declared: Declared[Cluster, ClusterSpec], fleet: FleetRecord[Spec]
    ) -> Cluster | None:
        """The old cluster has the nodes, and its id is not the new one's if the resource was renamed."""
        old = await self._memory.find_saved(declared)
        return old if old and is_same_fleet(old.fleet, fleet) else None

    async def _plan_joining(self, declared: Declared[Cluster, ClusterSpec], state: Cluster | None) -> None:
        from fleet_provider.schedulers.slurm.checks import check_cloud, check_hosts, check_joining

        if not declared.preview:
            return
        request, spec, checks = declared.request, cast(SlurmSpec, declared.desired), Checks()
        planned = self._fleets.memory.declared.get(request.context.get("fleet_urn", ""))
        if state and (fleet := fleet_in(request)):
            desired, after = fleet.desired, on_fleet(state, fleet)
            if desired.spec.preflight != "off":
                after = without(after, {member.num for member in gone(state, after)})
                await check_joining(await self._reachable(after), checks, self._memory.log(request.urn))
        elif planned and planned.desired:
            desired = planned.desired
            require_suitable(spec, desired.spec)
            if not isinstance(desired.spec, SshSpec):
                if not state or len(state.members) < desired.spec.nodes.target:
                    check_cloud(desired.spec, checks)
            elif desired.spec.preflight != "off":
                record = replace(state.fleet, desired=desired) if state else FleetRecord(desired, "", "")
                old = (
                    state
                    or await self._memory.find_saved(declared)
                    or Cluster.new(request.owner, spec, record)
                )
                cluster = replace(old, fleet=record, listings=state.listings if state else ())
                await check_hosts(cluster, desired.spec, checks)
                if planned.saved and takes_access(planned.saved.spec, desired.spec):
                    # A refused preview would also stop the fleet's update, which locks people out.
                    found = [
                        f"Slurm's own change will fail. {text}" for text in checks.problems + checks.unchecked
                    ]
                    checks = Checks(warnings=[*found, *checks.warnings])
        else:
            # The plugin has the fleet, or its own inputs are not known.
            self._memory.log(request.urn).warn(
                "Slurm's nodes are not known yet, so only `up` can check them."
            )
            return
        self._require(declared, checks, "Cannot start Slurm:", desired)
