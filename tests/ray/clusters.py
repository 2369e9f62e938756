"""One Ray or Slurm cluster in this process, as tests/support/deployment.py has it for a fleet."""

import asyncio

from fleet_provider.engine.kinds.fleet import FleetKind
from fleet_provider.engine.kinds.ray import RayKind
from fleet_provider.engine.kinds.slurm import SlurmKind
from fleet_provider.engine.request import ResourceInputs
from fleet_provider.engine.tokens import DYNAMIC_FLEET
from fleet_provider.lifecycle.store.record_codec import dump_record
from tests.support.deployment import Transcript


class RayDeployment:
    kind = RayKind

    def __init__(self, resource="ray", **fields):
        self.resource = resource
        self.fields, self.cluster, self.log = fields, None, Transcript()

    @property
    def statuses(self):
        return [member.status for member in self.cluster.members]

    def up(self, fleet, **fields):
        """Returns "create", "update", "replace" or "none"."""
        context = {"urn": f"urn:pulumi:dev::tests::{self.kind.token}::{self.resource}"}
        request = ResourceInputs.of(
            {**self.fields, **fields, "fleet": dump_record(fleet), "context": context}
        )
        return asyncio.run(self._up(self._adapter(), request))

    def refresh(self):
        self._save(asyncio.run(self._adapter().read(self.cluster)))
        return self.statuses

    def destroy(self):
        asyncio.run(self._adapter().delete(self.cluster))
        self.cluster = None

    async def _up(self, kind, request):
        await kind.check(request, has_state=bool(self.cluster), preview=False)
        action = (await kind.diff(self.cluster, request)).action if self.cluster else "create"
        if action == "replace":
            await kind.delete(self.cluster)
        if action in ("create", "replace"):
            self._save(await kind.create(request))
        elif action == "update":
            self._save(await kind.update(self.cluster, request))
        return action

    def _save(self, cluster):
        self.cluster = self.kind.codec.load(self.kind.codec.dump(cluster))

    def _adapter(self):
        self.log = Transcript()
        return self.kind(FleetKind(DYNAMIC_FLEET, lambda _: self.log))


class SlurmDeployment(RayDeployment):
    kind = SlurmKind
