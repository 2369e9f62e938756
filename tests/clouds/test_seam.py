"""What differs by cloud is in model/backends.py or in an adapter, and nowhere else."""

import ast
from importlib.resources import files
from pathlib import Path
from typing import get_args

import pytest

from fleet_provider.clouds.registry import build_cloud
from fleet_provider.model.backends import RESERVATION_TRAITS, TRAITS, backend_of
from fleet_provider.model.capacity import Market, ReservationKind
from fleet_provider.model.desired import StackConfig
from fleet_provider.spec import BACKENDS
from tests.support.cloud_driver import spec_with

PACKAGE = Path(str(files("fleet_provider")))
# It lists the keys of Pulumi's own providers, and decides nothing.
KEY_TABLE = PACKAGE / "planning/stack_config.py"
KINDS = set(get_args(ReservationKind)) - set(get_args(Market))


def lines_that_name_a_cloud(source):
    def names_one(node):
        if isinstance(node, ast.Constant):
            return node.value in {*BACKENDS, *KINDS}
        if isinstance(node, ast.ImportFrom):
            return not set(BACKENDS).isdisjoint((node.module or "").split("."))
        name = node.attr if isinstance(node, ast.Attribute) else getattr(node, "arg", None)
        return bool(name) and name.partition("_")[0] in BACKENDS

    return sorted({node.lineno for node in ast.walk(ast.parse(source)) if names_one(node)})


def test_no_decision_and_no_step_of_the_lifecycle_names_a_cloud():
    paths = [path for layer in ("planning", "lifecycle") for path in (PACKAGE / layer).rglob("*.py")]
    paths.remove(KEY_TABLE)
    found = [f"{path}:{line}" for path in paths for line in lines_that_name_a_cloud(path.read_text())]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        "backend == 'aws'",
        "spec.gcp.image",
        "config.aws_region",
        "replace(config, gcp_project=None)",
        "reservation.kind == 'capacity-block'",
        "from fleet_provider.clouds.aws import AwsCloud",
    ],
)
def test_each_way_to_name_a_cloud_is_found(source):
    assert lines_that_name_a_cloud(source) == [1]


def test_the_tables_are_complete():
    assert tuple(TRAITS) == BACKENDS
    assert set(RESERVATION_TRAITS) == set(get_args(ReservationKind))


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_cloud_has_an_adapter_and_its_scripts(backend):
    assert build_cloud(backend, spec_with(), StackConfig()).backend == backend
    scripts = TRAITS[backend].idle_scripts
    for function, names in (("power_off", scripts.power_off), ("metadata", [scripts.metadata])):
        assert any(f"\n{function}() " in (PACKAGE / f"node_scripts/{name}.sh").read_text() for name in names)


@pytest.mark.parametrize(
    ("reference", "backend"),
    [
        ("cr-01", "aws"),
        ("arn:aws:resource-groups:x", "aws"),
        ("crew", "gcp"),
        ("projects/a/reservations/b", "gcp"),
    ],
)
def test_a_reservation_tells_its_cloud(reference, backend):
    assert backend_of(reference) == backend
