"""Serves `VolumeKind` over gRPC, and adds import and the outputs that a preview can know."""

from dataclasses import dataclass, field, replace

from pulumi.runtime.proto import provider_pb2 as pb

from fleet_provider.engine.kinds.protocol import NO_CHANGE
from fleet_provider.engine.kinds.volume import VolumeKind
from fleet_provider.engine.plugin.config import ProviderConfig, context_in
from fleet_provider.engine.plugin.diff import diff_response
from fleet_provider.engine.plugin.operations import Operations
from fleet_provider.engine.plugin.state import marked_inputs
from fleet_provider.engine.plugin.wire import Values, decode, encode, holds_secret, revealed, secret
from fleet_provider.engine.request import settle_context
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.store.volume_codec import load_volume, volume_outputs
from fleet_provider.model.backends import backend_of_volume
from fleet_provider.model.volume_record import DesiredVolume, VolumeRecord
from fleet_provider.planning.volumes.changes import resized
from fleet_provider.spec import UNKNOWN


@dataclass
class VolumeResource:
    kind: VolumeKind
    operations: Operations
    config: ProviderConfig = field(default_factory=lambda: ProviderConfig.of({}))
    _imported: set[str] = field(default_factory=set)
    """The URNs that this command has read by an id."""

    async def check(self, call: pb.CheckRequest) -> pb.CheckResponse:
        inputs = decode(call.news)
        preview = settle_context(context_in(inputs), None)
        request = self.config.request(inputs, call.urn)
        await self.operations.run(self.kind.check(request, has_state=bool(call.olds), preview=preview))
        return pb.CheckResponse(inputs=encode(marked_inputs(inputs)))

    async def diff(self, call: pb.DiffRequest) -> pb.DiffResponse:
        old, new = decode(call.old_inputs), decode(call.news)
        record, request = load_volume(revealed(decode(call.olds))), self.config.request(new, call.urn)
        comparison = await self.operations.run(self.kind.diff(record, request))
        # The engine refuses an import that has a change. Names and settings are saved by the next update.
        resizes = {"size", "iops", "throughput"}.intersection(change.field for change in comparison.changes)
        if call.urn in self._imported and not resizes:
            comparison = NO_CHANGE
        return diff_response(comparison, self.config.request(old).fields, request.fields, (old, new))

    async def create(self, call: pb.CreateRequest) -> pb.CreateResponse:
        inputs = decode(call.properties)
        request = self.config.request(inputs, call.urn)
        self.kind.set_preview(call.urn, preview=call.preview)
        if call.preview:
            known = known_of_create(self.kind.desired(request)) if request.is_known else {}
            return pb.CreateResponse(properties=encode(marked_volume(known, inputs)))
        record = await self.operations.run(self.kind.create(request), call.timeout)
        return pb.CreateResponse(
            id=record.id, properties=encode(marked_volume(volume_outputs(record), inputs))
        )

    async def read(self, call: pb.ReadRequest) -> pb.ReadResponse:
        saved, inputs = revealed(decode(call.properties)), decode(call.inputs)
        # An import comes with no properties, and the option `id` with the program's arguments.
        if not saved.keys() & {"record", "format"}:
            return await self.operations.run(self._import(call.id, call.urn, saved))
        record = await self.operations.run(self.kind.read(load_volume(saved)))
        if record is None:
            return pb.ReadResponse()
        outputs = marked_volume(volume_outputs(record), inputs)
        return pb.ReadResponse(id=call.id, properties=encode(outputs), inputs=call.inputs)

    async def update(self, call: pb.UpdateRequest) -> pb.UpdateResponse:
        record, inputs = load_volume(revealed(decode(call.olds))), decode(call.news)
        request = self.config.request(inputs, call.urn)
        self.kind.set_preview(call.urn, preview=call.preview)
        if call.preview:
            outputs = _known_of_update(
                record, self.kind.desired(request, record) if request.is_known else None
            )
        else:
            outputs = volume_outputs(
                await self.operations.run(self.kind.update(record, request), call.timeout)
            )
        return pb.UpdateResponse(properties=encode(marked_volume(outputs, inputs)))

    async def delete(self, call: pb.DeleteRequest) -> None:
        await self.operations.run(
            self.kind.delete(load_volume(revealed(decode(call.properties)))), call.timeout
        )

    async def _import(self, reference: str, urn: str, given: Values) -> pb.ReadResponse:
        """Reads a volume by the cloud's id. As with `volume_id`, a delete will only forget it."""
        from fleet_provider.lifecycle.volumes.account import VolumeAccount

        if (backend := backend_of_volume(reference)) is None:
            raise FleetError(
                f"{reference} is not a volume's id, which is vol-… or projects/PROJECT/zones/ZONE/disks/NAME."
            )
        fields = {"backend": backend, "volume_id": reference}
        desired = self.kind.desired(self.config.request(given | fields, urn))
        account = await VolumeAccount.for_new(desired)
        record = await account.recorded(desired, await account.existing(desired), "")
        self._imported.add(urn)
        outputs = marked_volume(volume_outputs(record), given)
        # The engine imports again if `import_` differs from the resource's id.
        return pb.ReadResponse(id=reference, properties=encode(outputs), inputs=encode(fields))


def known_of_create(desired: DesiredVolume) -> Values:
    spec = desired.spec
    is_new = not (spec.volume_id or spec.adopt)
    known = {
        "name": desired.name,
        "backend": spec.backend,
        "availability_zone": spec.availability_zone,
        "type": desired.disk_type if is_new else spec.type,
        "size_gb": spec.size,
    }
    return {name: value for name, value in known.items() if value}


def _known_of_update(record: VolumeRecord, desired: DesiredVolume | None) -> Values:
    after = resized(replace(record, desired=desired), desired) if desired else record
    unknown = ["record", "price_per_month", "is_ours", *([] if desired else ["name", "size_gb"])]
    return volume_outputs(after) | dict.fromkeys(unknown, UNKNOWN)


def marked_volume(outputs: Values, inputs: Values) -> Values:
    return {
        name: secret(value) if name == "record" or holds_secret(inputs.get(name)) else value
        for name, value in outputs.items()
    }
