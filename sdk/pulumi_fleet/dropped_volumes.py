"""Stops a program that has dropped a Volume which one of its fleets still mounts by a written-out id.

Pulumi calls no provider for a delete in a preview, so only the program can notice. The state is read only if
a fleet mounts an id that none of the program's Volumes has.
"""

import asyncio
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import pulumi
from pulumi import Output

from fleet_provider.errors import FleetError
from fleet_provider.planning.redaction import texts_in
from fleet_provider.planning.volumes.references import names_volume

# By the stack's root resource, because the Automation API runs many programs in one process.
_ids: "WeakKeyDictionary[pulumi.Resource, list[Output[str]]]" = WeakKeyDictionary()


def note_volume(volume: pulumi.CustomResource) -> None:
    if root := pulumi.runtime.get_root_resource():
        _ids.setdefault(root, []).append(volume.id)


def guard_mounts(mounts: object) -> None:
    """Starts the check. It runs once the program has declared its resources, and before any delete."""
    from fleet_provider.model.backends import backend_of_volume

    written = [text for text in texts_in(mounts) if backend_of_volume(text)]
    if written and (root := pulumi.runtime.get_root_resource()):
        # Pulumi waits for every Output, and fails the program if one raises.
        check: Any = _refuse_dropped(written, _ids.setdefault(root, []))
        Output.from_input(check)


async def _refuse_dropped(references: list[str], declared: list[Output[str]]) -> None:
    from fleet_provider.engine.exported import export, name_of, volumes_among

    if not await _undeclared(references, declared):
        return
    stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    try:
        resources = await asyncio.to_thread(export, stack)
    except FleetError:
        return  # The volume's own delete still refuses while it is attached.
    # The program may have declared more Volumes meanwhile, in an `apply`.
    dropped = await _undeclared(references, declared)
    for saved in volumes_among(resources):
        is_deleted = saved["outputs"].get("is_ours") and not saved.get("retainOnDelete")
        if is_deleted and any(names_volume(reference, saved["id"]) for reference in dropped):
            raise pulumi.RunError(
                f"The program no longer declares the Volume {name_of(saved)}, so Pulumi would delete "
                f"{saved['id']}, which a fleet still mounts. Declare it again, or take it out of `mounts`. "
                "To keep it outside this stack, first deploy it with the option `retain_on_delete`."
            )


async def _undeclared(references: list[str], declared: Iterable[Output[str]]) -> list[str]:
    ids = [str(await volume_id.future()) for volume_id in declared]
    return [one for one in references if not any(names_volume(one, known) for known in ids)]
