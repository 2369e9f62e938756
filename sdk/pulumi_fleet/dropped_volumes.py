"""Stops a program that has dropped a Volume by what looks like a mistake.

Pulumi calls no provider for a delete in a preview, so only the program can notice. The state is read only for
a new Volume, and for a fleet that mounts a written-out id which none of the program's Volumes has.
"""

import asyncio
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import pulumi
from pulumi import Output

from fleet_provider.errors import FleetError
from fleet_provider.planning.redaction import texts_in
from fleet_provider.planning.volumes.references import names_volume
from pulumi_fleet.program import installed_mocks

_Saved = Mapping[str, Any]


@dataclass
class _Program:
    ids: list[Output[str]] = field(default_factory=list)
    """Of its Volumes. The list grows while we wait for them, if one is declared in an `apply`."""
    state: "asyncio.Task[list[_Saved]] | None" = None

    async def declares(self, reference: str) -> bool:
        return any([names_volume(reference, str(await volume_id.future())) for volume_id in self.ids])

    async def dropped(self) -> list[_Saved]:
        """Returns the volumes that Pulumi would delete."""
        self.state = self.state or asyncio.create_task(asyncio.to_thread(_deletable))
        return [saved for saved in await self.state if not await self.declares(saved["id"])]


# By the stack's root resource, because the Automation API runs many programs in one process.
_programs: "WeakKeyDictionary[pulumi.Resource, _Program]" = WeakKeyDictionary()


def guard_rename(volume: pulumi.CustomResource, arguments: Mapping[str, Any]) -> None:
    """Notes a Volume. A preview fails if it is new while another is dropped, as a rename looks like that."""
    if (root := pulumi.runtime.get_root_resource()) and not installed_mocks():
        (program := _programs.setdefault(root, _Program())).ids.append(volume.id)
        if pulumi.runtime.is_dry_run():
            _start(_refuse_renamed(program, volume, arguments))


def guard_mounts(mounts: object) -> None:
    """Fails the program, before any delete, if it has dropped a Volume whose id is written in `mounts`."""
    from fleet_provider.model.backends import backend_of_volume

    written = [text for text in texts_in(mounts) if backend_of_volume(text)]
    if written and not installed_mocks() and (root := pulumi.runtime.get_root_resource()):
        _start(_refuse_mounted(_programs.setdefault(root, _Program()), written))


def _start(check: Coroutine[Any, Any, Any]) -> None:
    """The check runs once the program's own code has ended. Pulumi waits for it, as for every Output."""
    Output.from_input(check)


async def _refuse_renamed(program: _Program, volume: pulumi.CustomResource, given: Mapping[str, Any]) -> None:
    if await volume.id.is_known() or not (dropped := await program.dropped()):
        return
    reference, adopt, name = [
        await Output.from_input(given.get(key)).future() for key in ("volume_id", "adopt", "name")
    ]
    if "volume_id" in given:
        # A provider spares a volume that it was asked to use, but the other provider does not hear of that.
        dropped = [saved for saved in dropped if names_volume(str(reference), saved["id"])]
        dropped = [saved for saved in dropped if saved["type"] != volume._type]
    elif adopt and any(saved["outputs"].get("name") == name for saved in dropped):
        return
    for saved in dropped:
        old, new = saved["name"], volume._name
        raise pulumi.RunError(
            f"This would add the Volume {new} and delete the Volume {old}, with its data. If they are the "
            f"same, give it the option `aliases`, with {saved['urn']}. If they are not, run `pulumi up` "
            f"twice: first with both in the program, and then without {old}."
        )


async def _refuse_mounted(program: _Program, references: list[str]) -> None:
    if all([await program.declares(reference) for reference in references]):
        return
    for saved in await program.dropped():
        if any(names_volume(reference, saved["id"]) for reference in references):
            raise pulumi.RunError(
                f"The program no longer declares the Volume {saved['name']}, so Pulumi would delete "
                f"{saved['id']}, which a fleet still mounts. Declare it again, or take it out of `mounts`. "
                "To keep it outside this stack, first deploy it with the option `retain_on_delete`."
            )


def _deletable() -> list[_Saved]:
    """Returns the state's volumes that a delete would remove from the cloud."""
    from fleet_provider.engine.exported import export, name_of, volumes_among

    try:
        resources = export(f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}")
    except FleetError:
        return []  # The delete itself still refuses an attached volume, and takes the final snapshot.
    return [
        {**saved, "name": name_of(saved)}
        for saved in volumes_among(resources)
        if saved.get("outputs", {}).get("is_ours") and not saved.get("retainOnDelete")
    ]
