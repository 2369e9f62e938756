"""Completes a volume's plan for `pulumi-fleet preview`. The engine asks no provider about a delete."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from fleet_provider.engine.credentials import StackSettings
from fleet_provider.engine.exported import Resource, export, fleets_among, mounted_by, name_of, volumes_among
from fleet_provider.engine.saved_volumes import reachable, record_of
from fleet_provider.engine.tokens import FLEET_TOKENS, token_in
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.lifecycle.volumes.account import VolumeAccount
from fleet_provider.lifecycle.volumes.delete import attached_text
from fleet_provider.model.volume_record import VolumeRecord
from fleet_provider.planning.preview.plan import Action, Plan
from fleet_provider.planning.redaction import hidden
from fleet_provider.planning.volumes import plans
from fleet_provider.planning.volumes.references import names_volume


@dataclass
class VolumeReview:
    stack: str | None
    steps: Mapping[str, Resource]
    """The engine's step for each resource that changes, by URN."""

    def plan(self, urn: str, action: Action, sent: Plan | None) -> Plan:
        step = self.steps[urn]
        if step["op"] == "import":
            return Plan(name_of(step), action, notes=("it is imported, so a delete will only forget it",))
        if action != "delete":
            return sent or plans.of_unknown(name_of(step), action)
        saved = next(saved for saved in volumes_among(self._resources) if saved["urn"] == urn)
        record, is_retained = record_of(saved), bool(saved.get("retainOnDelete"))
        plan = plans.of_delete(record, is_retained=is_retained)
        if record.is_ours and not is_retained:
            checks = Checks(list(self._still_mounted(record)))
            if not checks.problems and record.spec.preflight != "off":
                asyncio.run(self._check_attachments(record, checks))
            if record.spec.preflight == "strict":
                checks = Checks(checks.problems + checks.unchecked)
            plan = replace(plan, problems=tuple(checks.problems), unchecked=tuple(checks.unchecked))
        return hidden(plan, record.desired.secrets)

    @cached_property
    def _resources(self) -> list[Resource]:
        return export(self.stack, secrets=True)

    def _still_mounted(self, record: VolumeRecord) -> Iterator[str]:
        """Yields a problem for each fleet that mounts the volume after this change."""
        after = {saved["urn"]: saved for saved in fleets_among(self._resources)}
        for urn, step in self.steps.items():
            if token_in(urn) in FLEET_TOKENS:
                after.pop((step.get("oldState") or step)["urn"], None)
                after |= {urn: step["newState"]} if step.get("newState") else {}
        for fleet in after.values():
            if _mounts(fleet, record):
                yield f"The fleet {name_of(fleet)} still mounts {record.id}. Take it out of `mounts`."

    async def _check_attachments(self, record: VolumeRecord, checks: Checks) -> None:
        with checks.asking():
            record = await reachable(record, StackSettings(), Silent(), hints=True)
            disk = await (await VolumeAccount.of(record)).look(record)
            if disk and disk.attachments and not self._is_released(record):
                checks.problems.append(f"{attached_text(disk)}, which this change does not detach it from.")

    def _is_released(self, record: VolumeRecord) -> bool:
        """Whether a fleet that mounts the volume now will detach it. A retained one does not."""
        return any(
            _mounts(fleet, record)
            and (not fleet.get("retainOnDelete") or self.steps.get(fleet["urn"], {}).get("op") == "update")
            for fleet in fleets_among(self._resources)
        )


def _mounts(fleet: Resource, record: VolumeRecord) -> bool:
    return any(names_volume(reference, record.id) for reference in mounted_by(fleet))
