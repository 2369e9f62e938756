import json
import traceback

import pytest

from fleet_provider.spec import SpecError, compare, dump_spec, load_spec, map_secrets
from tests.support.spec_samples import (
    FULL_CLOUD,
    FULL_SSH,
    SECRET,
    cloud,
    locations,
    refusal,
    ssh,
    with_value,
)

both_kinds = pytest.mark.parametrize("mapping", [FULL_SSH, FULL_CLOUD], ids=["ssh", "cloud"])


class Opaque:
    def __init__(self, value):
        self.value = value


def mask(_):
    return "***"


@both_kinds
def test_a_spec_and_its_changes_print_no_secret(mapping):
    old = load_spec(mapping)
    new = load_spec(json.loads(json.dumps(mapping).replace(SECRET, SECRET * 2)))
    comparison = compare(old, new)
    assert comparison.changes
    assert SECRET not in f"{old} {old!r} {comparison} {getattr(old, 'hosts', '')}"


@both_kinds
def test_masking_leaves_no_secret_and_does_not_touch_the_original(mapping):
    assert SECRET not in repr(map_secrets(mapping, mask))
    assert SECRET not in repr(map_secrets(dump_spec(load_spec(mapping)), mask))
    assert SECRET in repr(mapping)


def test_only_secrets_are_marked():
    mapping = ssh("a", user="ml", passphrase=None, private_key="k") | {"env": ["A=1", "B"]}
    expected = ssh("a", user="ml", passphrase=None, private_key="***") | {"env": ["***", "B"]}
    assert map_secrets(mapping, mask) == expected


def test_an_opaque_value_is_marked_once_it_is_resolved():
    host = Opaque({"hostname": "a", "proxy_jump": Opaque({"hostname": "j", "private_key": SECRET})})
    name = Opaque("lab")
    mapping = {"name": name, "ssh_config": Opaque({"hosts": [host, Opaque("b")]})}
    assert map_secrets(mapping, mask, lambda opaque, inner: inner(opaque.value)) == {
        "name": name,
        **ssh({"hostname": "a", "proxy_jump": {"hostname": "j", "private_key": "***"}}, "b"),
    }
    assert map_secrets(mapping, mask)["ssh_config"] == "***"


@both_kinds
def test_a_secret_in_the_wrong_shape_is_not_quoted(mapping):
    errors = []
    for at in locations(mapping):
        try:
            load_spec(with_value(mapping, at, [[{"value": SECRET}]]))
        except SpecError as error:
            errors.append("".join(traceback.format_exception(error)))
    assert errors
    assert not [error for error in errors if SECRET in error]


@pytest.mark.parametrize(
    "mapping",
    [
        cloud(env=[SECRET + "!"]),
        cloud(env={f"A={SECRET}": None}),
        ssh(identity_file=f"-----BEGIN PRIVATE KEY-----\n{SECRET}"),
        ssh(f"ml:{SECRET}@a"),
        cloud(authorized_keys=SECRET),
    ],
)
def test_a_secret_in_the_wrong_place_is_not_quoted(mapping):
    assert SECRET not in str(refusal(mapping))
