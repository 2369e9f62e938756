"""Checks a method's arguments against its annotations, as Typer does for the commands."""

from collections.abc import Callable
from functools import cache, wraps
from inspect import signature
from typing import Annotated, Any, ParamSpec, TypeVar, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from fleet_provider.errors import FleetError

P = ParamSpec("P")
T = TypeVar("T")
Tail = Annotated[int, Field(ge=0, le=10**9)] | None


def checked(method: Callable[P, T]) -> Callable[P, T]:
    parameters = signature(method)

    @cache
    def adapter(name: str) -> TypeAdapter[Any]:
        hint = get_type_hints(method, include_extras=True).get(name, Any)
        # In a tuple, since the setting is refused for a dataclass alone.
        return TypeAdapter(tuple[hint], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]

    @wraps(method)
    def wrapper(*positional: P.args, **keywords: P.kwargs) -> T:
        bound = parameters.bind(*positional, **keywords)
        for name, value in list(bound.arguments.items()):
            is_many = parameters.parameters[name].kind.name == "VAR_POSITIONAL"
            try:
                valid = [adapter(name).validate_python((one,))[0] for one in (value if is_many else [value])]
            except ValidationError as error:
                # The value is left out, as it may be a secret.
                fault = max(error.errors(), key=lambda fault: len(fault["loc"]))
                raise FleetError(f"`{name}` is not valid. {fault['msg']}.") from None
            bound.arguments[name] = tuple(valid) if is_many else valid[0]
        return method(*bound.args, **bound.kwargs)

    return wrapper
