"""Pulumi's `ResourceProvider` service. It routes calls by type token, and reports failures over gRPC."""

import json
import traceback
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message_factory import GetMessageClass

# Pulumi's own copy of this module clashes with the one that Google's clients load.
from google.rpc import status_pb2  # type: ignore[import-untyped]
from pulumi.runtime.proto import plugin_pb2
from pulumi.runtime.proto import provider_pb2 as pb

from fleet_provider.engine.kinds.fleet import FleetKind
from fleet_provider.engine.plugin import function_token, plugin_version
from fleet_provider.engine.plugin.config import ProviderConfig, own_settings, with_secret_role
from fleet_provider.engine.plugin.operations import Operations
from fleet_provider.engine.plugin.resource import FleetResource
from fleet_provider.engine.plugin.state import PartialState
from fleet_provider.engine.plugin.wire import decode, encode
from fleet_provider.engine.tokens import FLEET_TOKENS, PLUGIN_VOLUME, VOLUME_TOKENS, token_in
from fleet_provider.errors import FleetError
from fleet_provider.spec import SpecError

if TYPE_CHECKING:
    from fleet_provider.engine.plugin.volume import VolumeResource

_INCOMPLETE = "The fleet is not complete."

_Context = grpc.aio.ServicerContext[Any, Any]
_Handler = Callable[[Any], Awaitable[Any]]


class Service:
    def __init__(
        self, fleets: FleetKind, operations: Operations, schema: Callable[[], dict[str, Any]]
    ) -> None:
        self._operations, self._schema = operations, schema
        self._config, self._log = ProviderConfig.of({}), fleets.memory.log("")
        # An alias can move a fleet between the providers, so its URN may have either token.
        self._resources: dict[str, FleetResource | VolumeResource] = dict.fromkeys(
            FLEET_TOKENS, FleetResource(fleets, operations)
        )
        self._fleets = fleets

    def add_to(self, server: grpc.aio.Server) -> None:
        """Registers our handlers. Any other call answers "unimplemented", so the engine uses its default."""
        handlers: dict[str, _Handler] = {
            "GetPluginInfo": self._info,
            "GetSchema": self._get_schema,
            "CheckConfig": self._check_config,
            "DiffConfig": self._diff_config,
            "Configure": self._configure,
            "Invoke": self._invoke,
            "Cancel": self._cancel,
            "Check": lambda call: self._resource(call.urn).check(call),
            "Diff": lambda call: self._resource(call.urn).diff(call),
            "Create": lambda call: self._resource(call.urn).create(call),
            "Read": lambda call: self._resource(call.urn).read(call),
            "Update": lambda call: self._resource(call.urn).update(call),
            "Delete": lambda call: self._resource(call.urn).delete(call),
        }
        service = pb.DESCRIPTOR.services_by_name["ResourceProvider"]
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            name: grpc.unary_unary_rpc_method_handler(
                _reporting(handler),
                GetMessageClass(service.methods_by_name[name].input_type).FromString,
                lambda reply: reply.SerializeToString(),
            )
            for name, handler in handlers.items()
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, methods)])

    def _resource(self, urn: str) -> "FleetResource | VolumeResource":
        if (token := token_in(urn)) in VOLUME_TOKENS and token not in self._resources:
            from fleet_provider.engine.kinds.volume import VolumeKind
            from fleet_provider.engine.plugin.volume import VolumeResource

            volumes = VolumeResource(VolumeKind(PLUGIN_VOLUME, self._fleets), self._operations, self._config)
            self._resources |= dict.fromkeys(VOLUME_TOKENS, volumes)
        if (resource := self._resources.get(token)) is None:
            raise FleetError(f"The fleet provider has no resource type {token}.")
        return resource

    async def _info(self, _: Empty) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo(version=plugin_version())

    async def _get_schema(self, _: pb.GetSchemaRequest) -> pb.GetSchemaResponse:
        return pb.GetSchemaResponse(schema=json.dumps(self._schema()))

    async def _check_config(self, call: pb.CheckRequest) -> pb.CheckResponse:
        values = own_settings(decode(call.news), call.urn)
        ProviderConfig.of(values)
        return pb.CheckResponse(inputs=encode(with_secret_role(values)))

    async def _diff_config(self, call: pb.DiffRequest) -> pb.DiffResponse:
        """Never asks for a replace, as it would replace every fleet. Each fleet checks new credentials."""
        old, new = (ProviderConfig.of(decode(side)) for side in (call.olds, call.news))
        changed = [name for name, value in new if value != getattr(old, name)]
        # With nothing of ours changed, the engine compares its own settings, such as the version.
        return (
            pb.DiffResponse(changes=pb.DiffResponse.DIFF_SOME, diffs=changed)
            if changed
            else pb.DiffResponse()
        )

    async def _configure(self, call: pb.ConfigureRequest) -> pb.ConfigureResponse:
        self._config = ProviderConfig.of(decode(call.args))
        for resource in self._resources.values():
            resource.config = self._config
        return pb.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    async def _invoke(self, call: pb.InvokeRequest) -> pb.InvokeResponse:
        from fleet_provider.engine.plugin.functions import ARGUMENTS, Call

        name = {function_token(name): name for name in ARGUMENTS}.get(call.tok)
        if name is None:
            raise FleetError(f"The fleet provider has no function {call.tok}.")
        work = Call(self._config, decode(call.args), self._log).run(name)
        reply = pb.InvokeResponse()
        getattr(reply, "return").CopyFrom(encode(await self._operations.run(work)))
        return reply

    async def _cancel(self, _: Empty) -> None:
        self._operations.cancel()


def _reporting(handler: _Handler) -> Callable[[Any, _Context], Awaitable[Any]]:
    async def answer(call: Any, context: _Context) -> Any:
        try:
            return await handler(call) or Empty()
        except PartialState as error:
            await context.abort(grpc.StatusCode.UNKNOWN, _INCOMPLETE, _trailer(error))
        except Exception as error:
            await context.abort(grpc.StatusCode.UNKNOWN, _message(error))

    return answer


def _message(error: Exception) -> str:
    if isinstance(error, FleetError | SpecError):
        return str(error)
    return f"This is a bug in pulumi-fleet; please report it.\n{traceback.format_exc()}"


def _trailer(error: PartialState) -> tuple[tuple[str, bytes], ...]:
    status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=_INCOMPLETE)
    failed = pb.ErrorResourceInitFailed(
        id=error.id, properties=encode(error.outputs), inputs=encode(error.inputs), reasons=[str(error)]
    )
    status.details.add().Pack(failed)
    return (("grpc-status-details-bin", status.SerializeToString()),)
