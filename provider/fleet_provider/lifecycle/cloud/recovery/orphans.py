"""Finds and deletes cloud fleets that no state lists, by their tags alone."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud import teardown
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.gate import Reason
from fleet_provider.lifecycle.cloud.in_use import look_for_work
from fleet_provider.lifecycle.cloud.offers import offers_of
from fleet_provider.lifecycle.cloud.read import with_machines
from fleet_provider.lifecycle.cloud.tracker import ResourceTracker, resources_in
from fleet_provider.lifecycle.cloud.writer import Writer
from fleet_provider.lifecycle.concurrency import each, in_thread, rounds
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store.journal import record_change
from fleet_provider.model.desired import DesiredFleet, StackConfig
from fleet_provider.model.identity import Owner
from fleet_provider.model.record import FleetRecord, Scope
from fleet_provider.model.resources import CloudResources
from fleet_provider.model.wording import bulleted, some
from fleet_provider.planning.launch.scopes import listing_scopes
from fleet_provider.planning.nodes.in_use import InUseVerdict, in_use_verdict
from fleet_provider.planning.orphans import Orphan, signs
from fleet_provider.planning.ownership import STILL_RUNNING, silence_needed
from fleet_provider.planning.preview.hourly_cost import Cost, cost_of
from fleet_provider.spec import Backend, CloudSpec


@dataclass(frozen=True)
class Search:
    """A search for orphans. `spec` replaces their lost specs, with credentials, login and time limits."""

    spec: CloudSpec
    clouds: Clouds
    scopes: tuple[Scope, ...]
    """The clouds and regions that were searched."""
    seen: CloudResources
    unsearched: dict[str, str]
    """The reason for each cloud or region that could not be searched."""

    @classmethod
    async def run(cls, spec: CloudSpec, config: StackConfig) -> Self:
        clouds = Clouds(spec, config)
        listed, unsearched = await searchable(clouds, spec)
        found, failures = await each(listed, lambda scope: resources_in(clouds, [scope], None), at_once=8)
        unsearched |= {
            f"{scope.backend} {some(scope.regions, 3)}": str(error) for scope, error in failures.items()
        }
        if not found:
            lines = [f"{place}: {why}" for place, why in unsearched.items()] or ["no region has that name"]
            raise FleetError(bulleted("Nothing could be searched:", lines))
        return cls(spec, clouds, tuple(found), sum(found.values(), CloudResources()), unsearched)

    async def cost(self, orphan: Orphan) -> Cost:
        running = [machine for machine in orphan.resources.alive if machine.state != "stopped"]
        try:
            offers = await offers_of(self.clouds, self.spec, running)
        except FleetError:
            return Cost(None)
        return cost_of(
            replace(offers[machine.id], market="reserved") if machine.reservation else offers[machine.id]
            for machine in running
        )

    async def examine(self, orphan: Orphan, reporter: Reporter) -> InUseVerdict:
        """Returns whether the orphan is in use, or raises if its create is still running. Changes nothing."""
        tracker, before = self._tracker(orphan), signs(orphan.resources)
        if not any(sign.finished for sign in before) and (
            wait := silence_needed(before, time.time(), self.spec)
        ):
            reporter.status(f"its create did not finish; watching it for {wait:g} s")
            async for _ in rounds(wait):
                await tracker.look()
                if signs(tracker.resources) - before:
                    raise FleetError(STILL_RUNNING.format(fleet=orphan.ownership.fleet))
        reporter.status("checking that no node is in use")
        record = await self._record(tracker)
        seen = await look_for_work(record, record.desired, [node for node in record.nodes if node.is_running])
        return in_use_verdict(list(seen.values()))

    async def delete(self, orphan: Orphan, reporter: Reporter, *, force: bool = False) -> None:
        """Deletes the orphan. The user has already agreed to end the nodes that we cannot check."""
        tracker = self._tracker(orphan)
        await tracker.look(everywhere=True)
        writer = Writer(await self._record(tracker), tracker, reporter)
        async with writer.locked("cleanup"):
            # While the user made up their mind, a rerun may have taken it over.
            if signs(tracker.resources) - signs(orphan.resources) or _is_being_taken_over(orphan, tracker):
                raise FleetError(
                    f"Another run is working on {orphan.ownership.fleet}, so it was not deleted."
                )
            remedy = f"{orphan.ownership.fleet} was not deleted. To go ahead regardless, add --force."
            await teardown.clear(writer, Reason(remedy, forced=force, excused=None))
        record_change("delete", writer.record, None)

    def _tracker(self, orphan: Orphan) -> ResourceTracker:
        regions: dict[tuple[Backend, str], tuple[str, ...]] = {}
        for scope in self.scopes:
            key = scope.backend, scope.account
            regions[key] = (*regions.get(key, ()), *scope.regions)
        scopes = [Scope(backend, account, names) for (backend, account), names in regions.items()]
        tracker = ResourceTracker(self.clouds, scopes, orphan.ownership, self.spec.timeouts.settle)
        tracker.add(orphan.resources, listed=True)
        return tracker

    async def _record(self, tracker: ResourceTracker) -> FleetRecord[CloudSpec]:
        ownership = tracker.ownership
        organization, project, stack, resource = [*ownership.owner.split("/", 3), "", "", ""][:4]
        desired = DesiredFleet(Owner(organization, project, stack, resource), ownership.fleet, self.spec)
        return await with_machines(FleetRecord(desired, ownership.id, ""), tracker)


async def searchable(clouds: Clouds, spec: CloudSpec) -> tuple[list[Scope], dict[str, str]]:
    """Returns a scope for each list call, and the error of each cloud that cannot be reached."""
    parts, closed = await each(clouds.backends(), lambda backend: _scopes_of(clouds, spec, backend))
    listed = [scope for scopes in parts.values() for scope in scopes]
    return listed, {str(backend): str(error) for backend, error in closed.items()}


async def _scopes_of(clouds: Clouds, spec: CloudSpec, backend: Backend) -> Sequence[Scope]:
    account = await in_thread(clouds[backend].account)
    regions = await in_thread(clouds[backend].regions)
    return listing_scopes(spec, backend, account.id, regions)


def _is_being_taken_over(orphan: Orphan, tracker: ResourceTracker) -> bool:
    held = orphan.resources
    ids = {machine.id for machine in held.alive} | {anchor.id for anchor in held.anchors}
    return not ids.isdisjoint(tracker.strangers)
