"""The `Fleet` resource over gRPC: the shared adapter, and what only a plugin can do."""

from dataclasses import dataclass, field, replace

from pulumi.runtime.proto import provider_pb2 as pb

from fleet_provider.engine.adapter import Adapter
from fleet_provider.engine.plugin import foresight
from fleet_provider.engine.plugin.config import ProviderConfig, context_in
from fleet_provider.engine.plugin.diffing import diff_response
from fleet_provider.engine.plugin.operations import Operations
from fleet_provider.engine.plugin.state import (
    IMPORTED_FROM,
    PartialState,
    marked_inputs,
    marked_outputs,
    state_of,
)
from fleet_provider.engine.plugin.wire import Values, decode, encode, revealed
from fleet_provider.engine.request import Request
from fleet_provider.engine.saved import record_in
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.failures import CreateFailed
from fleet_provider.planning.record import Record
from fleet_provider.spec import Spec


@dataclass
class FleetResource:
    adapter: Adapter
    operations: Operations
    config: ProviderConfig = field(default_factory=lambda: ProviderConfig.of({}))
    _successors: dict[str, str] = field(default_factory=dict)
    """The URN of each fleet that was compared, by its resource id. An alias may have changed it."""
    _names: dict[str, str] = field(default_factory=dict)
    """The default names that were saved, by URN. A replace keeps them."""

    async def check(self, call: pb.CheckRequest) -> pb.CheckResponse:
        inputs = decode(call.news)
        # Only our Python SDK sends it. A saved plan is held against the checked inputs, so it cannot stay.
        preview = context_in(inputs).pop("preview", None)
        request = self.config.request(inputs, call.urn)
        await self.operations.run(
            self.adapter.check(request, has_state=bool(call.olds.fields), preview=preview)
        )
        return pb.CheckResponse(inputs=encode(marked_inputs(inputs)))

    async def diff(self, call: pb.DiffRequest) -> pb.DiffResponse:
        saved, request = revealed(decode(call.olds)), self.config.request(decode(call.news), call.urn)
        record, self._successors[call.id] = _record(saved, request), call.urn
        if record.wish.spec.name is None:
            self._names[call.urn] = record.wish.name
        comparison = await self.operations.run(self.adapter.diff(record, request))
        return diff_response(comparison, self.config.request(decode(call.old_inputs)).fields, request.fields)

    async def create(self, call: pb.CreateRequest) -> pb.CreateResponse:
        inputs = decode(call.properties)
        request = self.config.request(inputs, call.urn)
        self.adapter.disclose(call.urn, preview=call.preview)
        if call.preview:
            known = foresight.of_create(self.adapter.wish(request)) if request.is_known else {}
            return pb.CreateResponse(properties=encode(marked_outputs(self._name(request) | known, inputs)))
        try:
            record = await self.operations.run(self.adapter.create(request), call.timeout)
        except CreateFailed as error:
            if error.left is None:
                raise
            note = "What is left is saved in the state, so `pulumi destroy` removes it."
            raise PartialState(f"{error}\n{note}", error.left, inputs) from None
        return pb.CreateResponse(id=record.id, properties=encode(state_of(record, inputs)))

    async def read(self, call: pb.ReadRequest) -> pb.ReadResponse:
        saved, inputs = revealed(decode(call.properties)), decode(call.inputs)
        if not saved:
            return await self.operations.run(self._import(call.id, call.urn))
        record = await self.operations.run(self.adapter.read(record_in(saved)))
        if record is None:
            return pb.ReadResponse()
        outputs = state_of(record, inputs, saved.get(IMPORTED_FROM))
        return pb.ReadResponse(id=call.id, properties=encode(outputs), inputs=call.inputs)

    async def update(self, call: pb.UpdateRequest) -> pb.UpdateResponse:
        saved, inputs = revealed(decode(call.olds)), decode(call.news)
        request = self.config.request(inputs, call.urn)
        record, former = _record(saved, request), saved.get(IMPORTED_FROM)
        self.adapter.disclose(call.urn, preview=call.preview)
        wish = self.adapter.wish(request, record) if request.is_known else None
        takes_over = former and wish and wish.spec.adopt
        if call.preview:
            known = foresight.of_update(record, wish) if wish and not takes_over else {}
            outputs = marked_outputs({"name": record.wish.name} | known, inputs)
            return pb.UpdateResponse(properties=encode(outputs))
        if takes_over:
            record, former = await self._take_over(record, request, inputs, call.timeout), None
        else:
            record = await self.operations.run(self.adapter.update(record, request), call.timeout)
        return pb.UpdateResponse(properties=encode(state_of(record, inputs, former)))

    async def delete(self, call: pb.DeleteRequest) -> None:
        self.adapter.disclose(self._successors.get(call.id, call.urn), preview=False)
        await self.operations.run(
            self.adapter.delete(record_in(revealed(decode(call.properties)))), call.timeout
        )

    def _name(self, request: Request) -> Values:
        """Other fields may be unknown."""
        default = self._names.get(request.urn) or request.owner.default_fleet_name()
        return {"name": request.fields.get("name") or default}

    async def _import(self, reference: str, urn: str) -> pb.ReadResponse:
        from fleet_provider.engine.plugin import importing
        from fleet_provider.lifecycle.finding import find

        fields = await importing.fields_of(reference, self.config.request({}))
        found = await find(self.adapter.wish(self.config.request(fields, urn)))
        record, log = importing.adopting(found.record, False), self.adapter.log(urn)
        name, owner = record.wish.name, found.stamp.owner or "another stack"
        log.warn(importing.SHARED.format(name=name, owner=owner))
        if not found.is_as_applied:
            log.warn(importing.UNLIKE.format(name=name))
        inputs = marked_inputs(
            {key: value for key, value in fields.items() if key != "adopt"} | {"name": name}
        )
        outputs = state_of(record, inputs, owner)
        return pb.ReadResponse(id=record.id, properties=encode(outputs), inputs=encode(inputs))

    async def _take_over(
        self, record: Record[Spec], request: Request, inputs: Values, timeout: float
    ) -> Record[Spec]:
        """The nodes get a new id, which must reach the state even if the rest of the update fails."""
        from fleet_provider.engine.plugin.importing import adopting
        from fleet_provider.lifecycle import fleet

        log = self.adapter.log(request.urn)
        record = await self.operations.run(fleet.create(adopting(record, True).wish, log), timeout)
        try:
            return await self.operations.run(self.adapter.update(record, request), timeout)
        except FleetError as error:
            raise PartialState(str(error), record, inputs) from None


def _record(saved: Values, request: Request) -> Record[Spec]:
    record = record_in(saved)
    # An import is not told the organisation.
    return (
        replace(record, wish=replace(record.wish, owner=request.owner))
        if saved.get(IMPORTED_FROM)
        else record
    )
