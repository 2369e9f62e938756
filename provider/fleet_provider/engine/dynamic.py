"""The dynamic provider.

Every stack's state holds a pickled reference to `fleet_provider.engine.dynamic.FleetProvider`. So that name
never changes, the class keeps no state, and this module imports the rest only when the engine calls.
"""

import asyncio
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from pulumi import dynamic
from pulumi.runtime import rpc

from fleet_provider.startup import collect_garbage_rarely

if TYPE_CHECKING:
    from fleet_provider.engine.kinds.fleet import Adapter
    from fleet_provider.engine.request import ResourceInputs

T = TypeVar("T")
Properties = dict[str, Any]

RESOURCE_TYPE = "pulumi-python:dynamic/fleet:Fleet"

_first_call = threading.Lock()
_adapters: "list[Adapter]" = []
_edited: dict[str, set[str]] = {}
"""By URN, the fields in which the checked inputs differ from the saved ones."""


class FleetProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        collect_garbage_rarely()

    def check(self, _olds: Properties, _news: Properties) -> dynamic.CheckResult:
        request, preview = checked(_olds, _news)
        run(lambda adapter: adapter.check(request, has_state=bool(_olds), preview=preview))
        return dynamic.CheckResult(_news, [])

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        from fleet_provider.engine.request import ResourceInputs
        from fleet_provider.engine.saved import record_in

        # Read and delete find this class through `__provider`, which the plugin's outputs lack.
        request, moved = ResourceInputs.of(_news), "__provider" not in _olds
        found = run(lambda adapter: adapter.diff(record_in(_olds), request, moved=moved))
        replaces = [change.field for change in found.changes if change.action == "replace"]
        return diff_result(request.urn, found.action, replaces, [change.field for change in found.changes])

    def create(self, props: Properties) -> dynamic.CreateResult:
        from fleet_provider.engine.request import ResourceInputs
        from fleet_provider.engine.saved import outputs_of

        record = run(lambda adapter: adapter.create(ResourceInputs.of(props)))
        return dynamic.CreateResult(record.id, _sealed(outputs_of(record), props))

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        from fleet_provider.engine.saved import outputs_of, record_in

        record = run(lambda adapter: adapter.read(record_in(props)))
        return dynamic.ReadResult(id_, outputs_of(record)) if record else dynamic.ReadResult("", {})

    def update(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.UpdateResult:
        from fleet_provider.engine.request import ResourceInputs
        from fleet_provider.engine.saved import outputs_of, record_in

        record = run(lambda adapter: adapter.update(record_in(_olds), ResourceInputs.of(_news)))
        return dynamic.UpdateResult(_sealed(outputs_of(record), _news))

    def delete(self, _id: str, _props: Properties) -> None:
        from fleet_provider.engine.saved import record_in

        run(lambda adapter: adapter.delete(record_in(_props)))


def checked(olds: Properties, news: Properties) -> "tuple[ResourceInputs, bool]":
    """Makes `news` fit to save. Returns them as a request, and whether this is a preview."""
    from fleet_provider.engine.request import CONTEXT, ResourceInputs, settle_context

    preview = settle_context(news[CONTEXT], olds.get(CONTEXT, {}) if olds else None)
    request, old = ResourceInputs.of(news), ResourceInputs.of(olds).fields
    _edited[request.urn] = {
        name for name in {*old, *request.fields} if old.get(name) != request.fields.get(name)
    }
    return request, bool(preview)


def diff_result(urn: str, action: str, replaces: Iterable[str], changed: Iterable[str]) -> dynamic.DiffResult:
    """A dynamic provider cannot name what an update changes, and `replace_on_changes` needs the names.

    Told nothing, the engine compares the inputs itself. So we tell it nothing where it will find the change.
    """
    is_visible = action == "update" and not _edited.get(urn, set()).isdisjoint(changed)
    changes = None if is_visible else action != "none"
    return dynamic.DiffResult(changes, list(dict.fromkeys(replaces)), delete_before_replace=True)


def _sealed(outputs: Properties, inputs: Properties) -> Properties:
    """A read needs none of this: the engine keeps secret the outputs that were so before."""
    from fleet_provider.engine.request import CONTEXT

    names: tuple[str, ...] = ("instances", "addresses") if inputs[CONTEXT].get("secret_nodes") else ()
    # The engine marks an entry of `nccl` only if the program wrote its name as the output has it.
    names += ("nccl",) if names and inputs.get("nccl") else ()
    return outputs | {name: rpc.wrap_rpc_secret(outputs[name]) for name in names}


def run(call: "Callable[[Adapter], Coroutine[Any, Any, T]]") -> T:
    """Pulumi prints whatever we raise. An expected failure shows its message, and a bug its traceback."""
    from fleet_provider.errors import FleetError
    from fleet_provider.spec import SpecError

    try:
        return asyncio.run(call(_adapter()))
    except (FleetError, SpecError) as error:
        message = str(error)
    except Exception:
        message = f"This is a bug in pulumi-fleet; please report it.\n{traceback.format_exc(limit=100)}"
    sys.tracebacklimit = 0
    raise _Failure(message)


def _adapter() -> "Adapter":
    from fleet_provider.engine.kinds.fleet import Adapter
    from fleet_provider.engine.log import EngineLog
    from fleet_provider.engine.stack_state import StackState
    from fleet_provider.engine.watchdog import exit_with_engine

    with _first_call:
        if not _adapters:
            address = sys.argv[-1]
            exit_with_engine(address)
            _adapters.append(Adapter(lambda urn: EngineLog(address, urn), RESOURCE_TYPE, StackState()))
    return _adapters[0]


class _Failure(Exception):
    """Python prints an exception after its module and name, and leaves out the module `builtins`."""

    __module__ = "builtins"
    __qualname__ = "pulumi-fleet"
