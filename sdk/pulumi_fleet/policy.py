"""Policy functions that a program registers. They run here, and the provider is handed the result."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet

import pulumi
from pulumi import Output

from pulumi_fleet.program import running_program

if TYPE_CHECKING:
    from fleet_provider.planning.policy.functions import PolicyFunction

F = TypeVar("F", bound="PolicyFunction")

_registered: "WeakKeyDictionary[object, list[PolicyFunction]]" = WeakKeyDictionary()
_has_fleets: WeakSet[object] = WeakSet()
_outside_any_program: "list[PolicyFunction]" = []


def register_policy(function: F) -> F:
    """Applies `function(spec, owner)` to every fleet of this program. Call it before the first `Fleet`.

    The function changes the `spec` dictionary, returns another, or raises `PolicyError`.
    """
    if not callable(function):
        raise pulumi.RunError("register_policy takes a function of a spec and its owner.")
    program = running_program()
    if program in _has_fleets:
        raise pulumi.RunError("Call register_policy before the first Fleet, which would otherwise escape it.")
    (_registered.setdefault(program, []) if program else _outside_any_program).append(function)
    return function


def verdict_on(fields: Mapping[str, Any], context: Mapping[str, Any]) -> Output[str] | None:
    """Returns the result of the program's policy functions, if any. It is secret, as it holds the spec."""
    functions = list(_outside_any_program)
    if program := running_program():
        _has_fleets.add(program)
        functions += _registered.get(program, [])
    if not functions:
        return None
    from fleet_provider.engine.policy import encode_verdict
    from fleet_provider.engine.request import ResourceInputs
    from fleet_provider.planning.policy.functions import EditedSpec, apply_functions
    from fleet_provider.spec import load_spec

    named = [(getattr(function, "__name__", type(function).__name__), function) for function in functions]

    def judge(inputs: Mapping[str, Any]) -> str:
        request = ResourceInputs.of(inputs)
        return encode_verdict(
            lambda: apply_functions(
                EditedSpec(load_spec(request.fields)), named, request.owner, in_program=True
            )
        )

    owner = {name: context[name] for name in ("urn", "organization")}
    return Output.secret(Output.from_input({**fields, "context": owner}).apply(judge))
