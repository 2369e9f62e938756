"""Looks up the fields and the nested models of a spec model."""

from typing import get_args

from pydantic.fields import FieldInfo

from .base import Model
from .errors import Location


def input_fields(model: type[Model]) -> dict[str, FieldInfo]:
    """Returns the fields that a user can write."""
    return {name: field for name, field in model.model_fields.items() if not field.exclude}


def model_within(annotation: object) -> type[Model] | None:
    """Returns the model that a field holds, alone or in a list or mapping."""
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return annotation
    return next(filter(None, map(model_within, get_args(annotation))), None)


def model_at(model: type[Model], location: Location) -> type[Model]:
    """Returns the innermost model on the way to a location."""
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = model_within(model.model_fields[part].annotation) or model
    return model
