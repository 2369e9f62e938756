"""Reads facts about a resource from the stack's state, where the engine's calls leave them out.

No call tells of the option `retain_on_delete`, and the check of `up --replace` looks like that of a first
create. The state is read only when a plan depends on one of the two.
"""

import asyncio
import threading
from typing import Any

from fleet_provider.engine.request import ResourceInputs
from fleet_provider.errors import FleetError


class StackState:
    """Each answer is None where the state lacks the resource or cannot be read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._exports: dict[bool, dict[str, dict[str, Any]]] = {}

    async def resource_id(self, request: ResourceInputs) -> str | None:
        return (await self._resource(request, secrets=False)).get("id")

    async def is_retained(self, request: ResourceInputs) -> bool | None:
        saved = await self._resource(request, secrets=False)
        return bool(saved.get("retainOnDelete")) if saved else None

    async def record(self, request: ResourceInputs) -> object:
        """Returns the output `record`. Secrets are decrypted only if the state has the resource."""
        from fleet_provider.engine.pulumi_cli.stacks import revealed

        if await self.resource_id(request) and (saved := await self._resource(request, secrets=True)):
            return revealed(saved["outputs"].get("record"))
        return None

    async def _resource(self, request: ResourceInputs, *, secrets: bool) -> dict[str, Any]:
        owner = request.owner
        stack = f"{owner.organization}/{owner.project}/{owner.stack}"
        return (await asyncio.to_thread(self._export, stack, secrets)).get(request.urn, {})

    def _export(self, stack: str, secrets: bool) -> dict[str, dict[str, Any]]:
        from fleet_provider.engine.pulumi_cli.stacks import managed_resources

        with self._lock:
            if secrets not in self._exports:
                try:
                    self._exports[secrets] = managed_resources(stack, secrets=secrets)
                except FleetError:
                    self._exports[secrets] = {}
            return self._exports[secrets]
