"""The base class of the spec's models, and helpers for their validators.

A rule that spans fields is a validator of the later field, and reads the earlier ones through `earlier`.
So it is reported together with unrelated faults, and is passed over when what it needs is invalid or unknown.
"""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from .errors import Location

# Under this validation context, each field is checked alone and no rule spans fields.
FIELDS_ALONE = object()


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True)

    # The JSON types that `from_shorthand` takes.
    shorthand_types: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_shorthand(cls, value: object) -> Mapping[str, object]:
        raise ValueError(f"must be a mapping with the keys {', '.join(cls.model_fields)}")

    @classmethod
    def from_mapping(cls, given: dict[str, object]) -> Mapping[str, object]:
        return given

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: object) -> object:
        if isinstance(value, cls):
            return value
        fields = value if isinstance(value, Mapping) else cls.from_shorthand(value)
        return cls.from_mapping({key: item for key, item in fields.items() if item is not None})


def earlier(info: ValidationInfo) -> Mapping[str, Any]:
    """Returns the valid fields that are declared before the one being validated."""
    return {} if info.context is FIELDS_ALONE else info.data


def refuse_all(faults: Iterable[tuple[Location, str]]) -> None:
    """Raises several faults from one validator, each at its own place below the field."""
    errors = [
        InitErrorDetails(type=PydanticCustomError("fault", "{error}", {"error": text}), loc=at, input=None)
        for at, text in faults
    ]
    if errors:
        raise ValidationError.from_exception_data("spec", errors, hide_input=True)
