"""One fleet in one stack, in this process: the provider's own code, called in the engine's order.

It is for the many cases that a real `pulumi` command would make too slow. The state goes through its
saved form after every step, and each command gets a new `FleetKind`, as it would get a new process.
"""

import asyncio
import os

from fleet_provider.engine.kinds.fleet import FleetKind
from fleet_provider.engine.request import ResourceInputs
from fleet_provider.engine.saved import outputs_of, record_in
from fleet_provider.engine.tokens import DYNAMIC_FLEET

QUICK = {"connect": 5, "probe": 10, "ready": 15, "delete": 30, "settle": 0.5, "takeover": 0.5}


class Transcript:
    def __init__(self):
        self.infos, self.warnings, self.statuses = [], [], []
        self.info, self.warn, self.status = self.infos.append, self.warnings.append, self.statuses.append

    def __str__(self):
        return "\n".join(self.infos + self.warnings)


class Deployment:
    def __init__(self, resource="train", stack="dev", config=None, protect=False):
        self.resource, self.stack, self.config = resource, stack, config or {}
        self.protect = protect
        self.outputs = None
        self.log = Transcript()
        """The messages of the last command."""

    @property
    def record(self):
        return record_in(self.outputs)

    @property
    def instances(self):
        return self.outputs["instances"]

    @property
    def statuses(self):
        return [instance["status"] for instance in self.instances]

    def preview(self, **fields):
        """Returns "create", "update", "replace" or "none". The plan is in `log`."""
        return asyncio.run(self._plan(self._adapter(), self._request(fields), preview=True))

    def up(self, **fields):
        return asyncio.run(self._up(self._adapter(), self._request(fields)))

    def refresh(self):
        self._save(asyncio.run(self._adapter().read(self.record)))

    def destroy(self):
        if self.outputs:
            asyncio.run(self._adapter().delete(self.record))
        self.outputs = None

    async def _plan(self, kind, request, preview):
        await kind.check(request, has_state=self.outputs is not None, preview=preview)
        if self.outputs is None:
            return "create"
        action = (await kind.diff(self.record, request)).action
        if action == "replace":
            await kind.check(request, has_state=False, preview=preview)
        return action

    async def _up(self, kind, request):
        action = await self._plan(kind, request, preview=False)
        if action == "replace":
            # The engine keeps the deleted fleet in the state until its successor exists.
            await kind.delete(self.record)
        if action in ("create", "replace"):
            self._save(await kind.create(request))
        elif action == "update":
            self._save(await kind.update(self.record, request))
        return action

    def _save(self, record):
        self.outputs = outputs_of(record) if record else None

    def _adapter(self):
        self.log = Transcript()
        return FleetKind(DYNAMIC_FLEET, lambda _: self.log)

    def _request(self, fields):
        urn = f"urn:pulumi:{self.stack}::tests::{DYNAMIC_FLEET}::{self.resource}"
        bare = [name for name in fields.get("env", ()) if isinstance(name, str) and name in os.environ]
        context = {"urn": urn, "config": self.config, "env": {name: os.environ[name] for name in bare}}
        context["protect"] = self.protect
        return ResourceInputs.of(
            {**fields, "timeouts": QUICK | fields.get("timeouts", {}), "context": context}
        )
