"""The dynamic provider of Ray clusters.

States hold a pickled reference to `fleet_provider.engine.dynamic_ray.RayProvider`, so the rules at the top of
`dynamic.py` hold here too.
"""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from pulumi import dynamic
from pulumi.runtime import rpc

from fleet_provider.engine.dynamic import Properties, checked, diff_result, run

if TYPE_CHECKING:
    from fleet_provider.engine.kinds.fleet import Adapter
    from fleet_provider.engine.kinds.ray import RayAdapter
    from fleet_provider.engine.request import ResourceInputs
    from fleet_provider.schedulers.ray.decisions import Cluster

T = TypeVar("T")

RESOURCE_TYPE = "pulumi-python:dynamic/fleet:RayCluster"

_adapters: "dict[int, RayAdapter]" = {}


class RayProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def check(self, _olds: Properties, _news: Properties) -> dynamic.CheckResult:
        request, preview = checked(_olds, _news)
        _run(lambda adapter: adapter.check(request, has_state=bool(_olds), preview=preview))
        return dynamic.CheckResult(_news, [])

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        from fleet_provider.schedulers.ray.spec import RaySpec

        request = _request(_news)
        found = _run(lambda adapter: adapter.diff(_cluster(_olds), request))
        return diff_result(
            request.urn, found.action, found.replaces, {*request.fields, *RaySpec.model_fields}
        )

    def create(self, props: Properties) -> dynamic.CreateResult:
        cluster = _run(lambda adapter: adapter.create(_request(props)))
        return dynamic.CreateResult(cluster.id, _outputs(cluster, props))

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        return dynamic.ReadResult(id_, _outputs(_run(lambda adapter: adapter.read(_cluster(props))), {}))

    def update(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.UpdateResult:
        cluster = _run(lambda adapter: adapter.update(_cluster(_olds), _request(_news)))
        return dynamic.UpdateResult(_outputs(cluster, _news))

    def delete(self, _id: str, _props: Properties) -> None:
        _run(lambda adapter: adapter.delete(_cluster(_props)))


def _run(call: "Callable[[RayAdapter], Coroutine[Any, Any, T]]") -> T:
    from fleet_provider.engine.kinds.ray import RayAdapter

    def with_ours(fleets: "Adapter") -> Coroutine[Any, Any, T]:
        return call(_adapters.setdefault(id(fleets), RayAdapter(fleets)))

    return run(with_ours)


def _request(inputs: Properties) -> "ResourceInputs":
    from fleet_provider.engine.request import ResourceInputs

    return ResourceInputs.of(inputs)


def _cluster(outputs: Properties) -> "Cluster":
    from fleet_provider.schedulers.ray.state import load_cluster

    return load_cluster(outputs.get("record"))


def _outputs(cluster: "Cluster", inputs: Properties) -> Properties:
    """Addresses are secret if the fleet's are. After a read, the engine sees to that."""
    from fleet_provider.schedulers.ray.state import outputs_of

    outputs = outputs_of(cluster)
    names = ("address", "nodes") if inputs.get("context", {}).get("secret_nodes") else ()
    return outputs | {name: rpc.wrap_rpc_secret(outputs[name]) for name in names if outputs[name]}
