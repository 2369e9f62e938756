"""The dynamic provider.

Every stack's state holds a pickled reference to `fleet_provider.engine.dynamic.FleetProvider`. So that name
never changes, the class keeps no state, and this module imports the rest only when the engine calls.
"""

import asyncio
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from pulumi import dynamic
from pulumi.runtime import rpc

from fleet_provider.startup import collect_garbage_rarely

if TYPE_CHECKING:
    from fleet_provider.engine.adapter import Adapter

T = TypeVar("T")
Properties = dict[str, Any]

RESOURCE_TYPE = "pulumi-python:dynamic/fleet:Fleet"

_first_call = threading.Lock()
_adapters: "list[Adapter]" = []


class FleetProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        collect_garbage_rarely()

    def check(self, _olds: Properties, _news: Properties) -> dynamic.CheckResult:
        from fleet_provider.engine.request import CONTEXT, Request

        # A saved plan is held against the checked inputs, which must be the same in a preview and in `up`.
        preview = bool(_news[CONTEXT].pop("preview", False))
        run(lambda adapter: adapter.check(Request.of(_news), has_state=bool(_olds), preview=preview))
        return dynamic.CheckResult(_news, [])

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        from fleet_provider.engine.request import Request
        from fleet_provider.engine.saved import record_in

        found = run(lambda adapter: adapter.diff(record_in(_olds), Request.of(_news)))
        replaces = list(dict.fromkeys(change.field for change in found.changes if change.action == "replace"))
        return dynamic.DiffResult(found.action != "none", replaces, delete_before_replace=True)

    def create(self, props: Properties) -> dynamic.CreateResult:
        from fleet_provider.engine.request import Request
        from fleet_provider.engine.saved import outputs_of

        record = run(lambda adapter: adapter.create(Request.of(props)))
        return dynamic.CreateResult(record.id, _sealed(outputs_of(record), props))

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        from fleet_provider.engine.saved import outputs_of, record_in

        record = run(lambda adapter: adapter.read(record_in(props)))
        return dynamic.ReadResult(id_, outputs_of(record)) if record else dynamic.ReadResult("", {})

    def update(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.UpdateResult:
        from fleet_provider.engine.request import Request
        from fleet_provider.engine.saved import outputs_of, record_in

        record = run(lambda adapter: adapter.update(record_in(_olds), Request.of(_news)))
        return dynamic.UpdateResult(_sealed(outputs_of(record), _news))

    def delete(self, _id: str, _props: Properties) -> None:
        from fleet_provider.engine.saved import record_in

        run(lambda adapter: adapter.delete(record_in(_props)))


def _sealed(outputs: Properties, inputs: Properties) -> Properties:
    """A read needs none of this: the engine keeps secret the outputs that were so before."""
    from fleet_provider.engine.request import CONTEXT

    names = ("instances", "addresses") if inputs[CONTEXT].get("secret_nodes") else ()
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
    from fleet_provider.engine.adapter import Adapter
    from fleet_provider.engine.log import EngineLog
    from fleet_provider.engine.watchdog import exit_with_engine

    with _first_call:
        if not _adapters:
            address = sys.argv[-1]
            exit_with_engine(address)
            _adapters.append(Adapter(lambda urn: EngineLog(address, urn), RESOURCE_TYPE))
    return _adapters[0]


class _Failure(Exception):
    """Python prints an exception after its module and name, and leaves out the module `builtins`."""

    __module__ = "builtins"
    __qualname__ = "pulumi-fleet"
