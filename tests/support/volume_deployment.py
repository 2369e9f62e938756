"""One Volume in one stack, in this process, as `deployment.py` has it for a fleet."""

import asyncio

from fleet_provider.engine.kinds.fleet import FleetKind
from fleet_provider.engine.kinds.volume import VolumeKind
from fleet_provider.engine.request import ResourceInputs
from fleet_provider.engine.tokens import DYNAMIC_FLEET, DYNAMIC_VOLUME
from fleet_provider.lifecycle.store.volume_codec import load_volume, volume_outputs
from tests.support.deployment import Transcript
from tests.support.volumes import TYPES

ZONES = {"aws": "us-east-1a", "gcp": "us-central1-a"}
QUICK = {"ready": 30, "snapshot": 30, "delete": 30, "settle": 0.3}


class VolumeDeployment:
    """Each command takes the fields that differ from a volume of 20GB. None leaves a field out."""

    def __init__(self, backend="aws", resource="data", stack="dev", config=None, protect=False):
        self.backend, self.resource, self.stack = backend, resource, stack
        self.config, self.protect, self.secrets = config or {}, protect, []
        self.outputs, self.log = None, Transcript()

    @property
    def record(self):
        return load_volume(self.outputs)

    @property
    def id(self):
        return self.record.id

    def preview(self, **fields):
        """Returns "create", "update" or "none". The plan is in `log`."""
        return asyncio.run(self._plan(self.kind(), self.request(**fields), preview=True))

    def up(self, **fields):
        return asyncio.run(self._up(self.kind(), self.request(**fields)))

    def refresh(self):
        self._save(asyncio.run(self.kind().read(self.record)))

    def destroy(self):
        asyncio.run(self.kind().delete(self.record))
        self.outputs = None

    def kind(self):
        self.log = Transcript()
        return VolumeKind(DYNAMIC_VOLUME, FleetKind(DYNAMIC_FLEET, lambda _: self.log))

    def request(self, **fields):
        urn = f"urn:pulumi:{self.stack}::tests::{DYNAMIC_VOLUME}::{self.resource}"
        context = {"urn": urn, "config": self.config, "protect": self.protect, "secrets": self.secrets}
        usual = {"backend": self.backend, "availability_zone": ZONES[self.backend], "size": "20GB"}
        usual["type"] = TYPES[self.backend]
        given = usual | fields | {"timeouts": QUICK | fields.get("timeouts", {}), "context": context}
        return ResourceInputs.of({name: value for name, value in given.items() if value is not None})

    async def _plan(self, kind, request, preview):
        await kind.check(request, has_state=self.outputs is not None, preview=preview)
        return (await kind.diff(self.record, request)).action if self.outputs else "create"

    async def _up(self, kind, request):
        action = await self._plan(kind, request, preview=False)
        if action == "create":
            self._save(await kind.create(request))
        elif action == "update":
            self._save(await kind.update(self.record, request))
        return action

    def _save(self, record):
        self.outputs = volume_outputs(record) if record else None
