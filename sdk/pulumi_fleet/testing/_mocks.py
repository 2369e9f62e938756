"""Answers Pulumi's calls for our resources and functions, and passes on the rest."""

import asyncio
import logging
from collections.abc import Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import pulumi
from pulumi.output import Unknown
from pulumi.runtime import MockCallArgs, MockResourceArgs, rpc

from fleet_provider.engine.kinds.cluster import ClusterKind
from fleet_provider.engine.kinds.ray import RayKind
from fleet_provider.engine.kinds.slurm import SlurmKind
from fleet_provider.engine.plugin import PACKAGE, function_token, known_outputs
from fleet_provider.engine.plugin.config import ProviderConfig
from fleet_provider.engine.plugin.functions import ARGUMENTS, Call
from fleet_provider.engine.plugin.import_id import NO_URN
from fleet_provider.engine.plugin.state import marked_outputs, state_of
from fleet_provider.engine.plugin.volume import known_of_create, marked_volume
from fleet_provider.engine.plugin.wire import Secret, Values, as_sent, revealed, secret
from fleet_provider.engine.request import CONTEXT, ResourceInputs
from fleet_provider.engine.saved import outputs_of
from fleet_provider.engine.tokens import FLEET_TOKENS, PLUGIN_FLEET, PLUGIN_VOLUME, VOLUME_TOKENS
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.outputs import instance
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.lifecycle.store.volume_codec import volume_outputs
from fleet_provider.model.backends import backend_of_volume
from fleet_provider.model.desired import StackConfig
from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import some
from fleet_provider.planning.jobs.selection import Demand, choose
from fleet_provider.planning.nodes.names import fleet_names
from fleet_provider.planning.redaction import hidden
from fleet_provider.spec import UNKNOWN, CloudSpec, Spec, SpecError
from pulumi_fleet.outputs import typed_instance
from pulumi_fleet.results import Selection
from pulumi_fleet.testing._catalog import cards_for
from pulumi_fleet.testing._clouds import MockClouds
from pulumi_fleet.testing._stack import MockStack, made_up_cluster

T = TypeVar("T")

_CLUSTERS: dict[str, type[ClusterKind[Any]]] = {RayKind.token: RayKind, SlurmKind.token: SlurmKind}
_FUNCTIONS = {function_token(name): name for name in ARGUMENTS}


class Mocks(pulumi.runtime.Mocks):
    """For `pulumi.runtime.set_mocks`. It checks specs and policy, and makes up outputs, with no network.

    `others` gets every resource and function that is not ours. `gpus` gives SSH hosts their cards, as in
    {"gpu1": "A100:4", "login": None}. A host that it leaves out has eight H100s.
    """

    __others: pulumi.runtime.Mocks | None
    __stack: MockStack
    __providers: dict[str, ProviderConfig]

    def __new__(cls, *_: Any, **__: Any) -> Self:
        # A subclass may have an __init__ that does not call ours.
        self = super().__new__(cls)
        self.__others, self.__stack, self.__providers = None, MockStack(), {}
        return self

    def __init__(
        self, others: pulumi.runtime.Mocks | None = None, *, gpus: Mapping[str, str | None] | None = None
    ) -> None:
        if others is not None and not isinstance(others, pulumi.runtime.Mocks):
            raise TypeError(f"Mocks wraps an instance of pulumi.runtime.Mocks, not {others!r}.")
        super().__init__()
        self.__others = others
        wanted = {host: Demand.parse(1, gpu).gpu for host, gpu in (gpus or {}).items()}
        self.__stack.gpus = {
            host: cards_for(gpu) if gpu and gpu.count.max != 0 else None for host, gpu in wanted.items()
        }

    def __config(self, provider: str | None) -> ProviderConfig:
        """Takes a provider's URN and id, which is empty for the default provider."""
        name = (provider or "").rpartition("::")[0].split("::", 3)[-1]
        config = pulumi.Config(PACKAGE)
        given = {key: value for key in ProviderConfig.model_fields if (value := config.get(key))}
        return self.__providers.get(name) or ProviderConfig.of(given)

    def new_resource(self, args: MockResourceArgs) -> tuple[str | None, dict[str, Any]]:
        if args.typ == f"pulumi:providers:{PACKAGE}":
            self.__providers[args.name] = ProviderConfig.of(_values(args.inputs))
            return f"{args.name}_id", args.inputs
        if args.typ in (*FLEET_TOKENS, *VOLUME_TOKENS, *_CLUSTERS):
            resource = _Resource(self.__stack, args, pulumi.runtime.is_dry_run())
            resource_id, outputs = _run(resource.register(self.__config(args.provider)))
            return args.resource_id or resource_id, as_sent(outputs)
        if self.__others:
            return self.__others.new_resource(args)
        # The next base class may be the user's own. Pulumi's gives nothing.
        found = super().new_resource(args)
        return (args.resource_id or f"{args.name}_id", args.inputs) if found == ("", {}) else found

    def call(self, args: MockCallArgs) -> tuple[dict[str, Any], list[tuple[str, str]] | None]:
        if name := _FUNCTIONS.get(args.token):
            call = _Call(self.__config(args.provider), revealed(_values(args.args)), Silent(), self.__stack)
            return as_sent(_run(call.run(name))), []
        found = self.__others.call(args) if self.__others else super().call(args)
        return (found, []) if isinstance(found, dict) else (found[0], found[1] or [])

    def register_transform(self, transform: Any) -> None:
        (self.__others.register_transform if self.__others else super().register_transform)(transform)

    def register_invoke_transform(self, transform: Any) -> None:
        (self.__others.register_invoke_transform if self.__others else super().register_invoke_transform)(
            transform
        )

    def _select(self, nodes: int, gpu: object, name: str | None) -> Selection:
        """Answers `pulumi_fleet.select` from the fleets that are registered so far."""
        known = list(self.__stack.fleets.values())
        found = [fleet for fleet in known if name in (None, *fleet_names(fleet.record))]
        if name is not None and len(found) != 1:
            names = some(fleet.record.name for fleet in known) or "none"
            raise FleetError(f"{name!r} must name exactly one fleet. The fleets here: {names}.")
        choice = choose(found, Demand.parse(nodes, gpu))
        chosen = [typed_instance(instance(choice.record, free.node)) for free in choice.free_nodes]
        return Selection(choice.record.name, chosen)


@dataclass
class _Resource:
    stack: MockStack
    args: MockResourceArgs
    preview: bool

    async def register(self, config: ProviderConfig) -> tuple[str, Values]:
        """Returns the id and the outputs. In a preview, only those that a first real one would know."""
        inputs, token = _values(self.args.inputs), self.args.typ
        # Pulumi's mocks mark a whole input for any secret in it. The context says which texts really are.
        plain = revealed(inputs)
        inputs[CONTEXT] = plain[CONTEXT]
        is_plugin = token in (PLUGIN_FLEET, PLUGIN_VOLUME)
        request = config.request(plain) if is_plugin else ResourceInputs.of(plain)
        try:
            if token in _CLUSTERS:
                found = self._cluster(_CLUSTERS[token], request, inputs)
            else:
                found = (
                    await self._fleet(request, inputs)
                    if token in FLEET_TOKENS
                    else self._volume(request, inputs)
                )
        except FleetError as error:
            raise FleetError(hidden(str(error), request.secrets)) from None
        # The engine answers a preview of a dynamic resource with its inputs.
        return ("", inputs) if self.preview and not is_plugin else found

    @property
    def _is_read(self) -> bool:
        """Whether the program gave the option `id`."""
        return bool(self.args.resource_id and not self.args.custom)

    async def _fleet(self, request: ResourceInputs, inputs: Values) -> tuple[str, Values]:
        if self._is_read:
            return "", state_of(await self.stack.find(str(self.args.resource_id), request), inputs)
        fleet = await self.stack.fleet(request)
        if fleet and not self.preview:
            return fleet.record.id, marked_outputs(outputs_of(fleet.record), inputs)
        name = {"name": request.fields.get("name") or request.owner.default_fleet_name()}
        return "", marked_outputs(
            name | (known_outputs.of_create(fleet.record.desired) if fleet else {}), inputs
        )

    def _volume(self, request: ResourceInputs, inputs: Values) -> tuple[str, Values]:
        if self._is_read and (reference := self.args.resource_id):
            found = {"backend": backend_of_volume(reference), "volume_id": reference}
            request = replace(request, fields={**request.fields, **found})
        if (record := self.stack.volume(request)) is None:
            return "", {}
        if self.preview and not self._is_read:
            return "", marked_volume(known_of_create(record.desired), inputs)
        return record.id, marked_volume(volume_outputs(record), inputs)

    def _cluster(
        self, kind: type[ClusterKind[Any]], request: ResourceInputs, inputs: Values
    ) -> tuple[str, Values]:
        if (cluster := made_up_cluster(kind.cluster_type, request)) is None:
            return "", {}
        outputs = kind.codec.dump(cluster)
        of_nodes = kind.codec.node_outputs(outputs, inputs) if inputs[CONTEXT].get("secret_nodes") else ()
        marked = outputs.keys() & {"token", "record", *of_nodes}
        return cluster.id, outputs | {name: secret(outputs[name]) for name in marked}


@dataclass(frozen=True)
class _Call(Call):
    stack: MockStack

    def _clouds(self, spec: CloudSpec, config: StackConfig) -> Clouds:
        return MockClouds(spec, config)

    async def _observe(self, record: FleetRecord[Spec]) -> FleetObservation[Spec]:
        return await self.stack.made_up(record.desired)

    async def _look_at_all(self, records: list[FleetRecord[Spec]]) -> list[FleetObservation[Spec]]:
        return [await self._observe(record) for record in records]

    async def _find(self, reference: str) -> FleetRecord[Spec]:
        return await self.stack.find(
            reference, self.config.request({CONTEXT: self.arguments.get(CONTEXT)}, NO_URN)
        )


def _values(value: Any) -> Any:
    """Converts a mock's inputs to the values that the plugin works with."""
    if rpc.is_rpc_secret(value):
        return Secret(_values(value["value"]))
    if isinstance(value, dict):
        return {key: _values(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_values, value))
    return UNKNOWN if isinstance(value, Unknown) else value


def _run(work: Coroutine[Any, Any, T]) -> T:
    """Uses a thread of its own, because Pulumi needs the caller's event loop as it was."""
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(asyncio.run, work).result()
        except (FleetError, SpecError):
            logging.getLogger("asyncio").addFilter(_is_no_echo)
            raise


def _is_no_echo(record: logging.LogRecord) -> bool:
    """Drops "exception was never retrieved", which asyncio logs for each output of a refused resource.

    The test has the error already. And the garbage collector logs it, which can crash pytest on Python 3.11.
    """
    error = record.exc_info[1] if record.exc_info else None
    while error and not isinstance(error, FleetError | SpecError):
        error = error.__cause__ or error.__context__
    return not (error and "never retrieved" in str(record.msg))
