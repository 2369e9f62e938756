"""The argument types and the docs follow the models."""

import subprocess
import sys
from pathlib import Path
from typing import get_args, is_typeddict

import pytest

from fleet_provider.spec import CloudSpec, SshSpec
from fleet_provider.spec.fields import input_fields, model_within
from pulumi_fleet import args


def fields_of(*models):
    return {name: field for model in models for name, field in input_fields(model).items()}


def nested_models(*models):
    for field in fields_of(*models).values():
        if model := model_within(field.annotation):
            yield model
            yield from nested_models(model)


def parts(annotation):
    yield annotation
    for part in get_args(annotation):
        yield from parts(part)


SHAPES = {f"{model.__name__}Args": fields_of(model) for model in nested_models(SshSpec, CloudSpec)}
SHAPES["FleetArgs"] = fields_of(SshSpec, CloudSpec)


def test_there_is_one_argument_type_for_each_model():
    assert {name for name, value in vars(args).items() if is_typeddict(value)} == set(SHAPES)


@pytest.mark.parametrize("name", SHAPES)
def test_an_argument_type_has_the_fields_of_its_model(name):
    annotations = getattr(args, name).__annotations__
    assert set(annotations) == set(SHAPES[name])
    for key, field in SHAPES[name].items():
        assert field.description
        assert "Output" in str(annotations[key])
        if model := model_within(field.annotation):
            assert getattr(args, f"{model.__name__}Args") in parts(annotations[key])
        choices = {part for part in parts(annotations[key]) if isinstance(part, str)}
        assert not choices or choices == {part for part in parts(field.annotation) if isinstance(part, str)}


def test_the_generated_docs_are_current():
    script = Path(__file__).parents[2] / "scripts" / "generate_docs.py"
    result = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
