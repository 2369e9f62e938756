import json

import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fleet_provider.spec import (
    UNKNOWN,
    SpecError,
    compare,
    compare_partial,
    dump_spec,
    load_spec,
)
from fleet_provider.spec.unknown import has_unknowns
from tests.support.spec_samples import FULL_CLOUD, FULL_SSH, locations, with_value

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)

WORDS = [
    "off",
    "auto",
    "2..",
    "..",
    "1..3",
    "80GB",
    "arm:2",
    "H100:8",
    "a@b:1",
    "::1",
    "1h",
    "A=1",
    "aws",
    "",
]
KEYS = ["min", "max", "target", "hostname", "hosts", "count", "size", "name", "spot", "first", "user"]
anything = st.recursive(
    st.one_of(
        st.sampled_from([None, True, False, *WORDS]), st.integers(), st.floats(), st.text(), st.binary()
    ),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*KEYS, 1, None]) | st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=4,
)


@st.composite
def edited(draw, values):
    mapping = draw(st.sampled_from([FULL_SSH, FULL_CLOUD]))
    for _ in range(draw(st.integers(1, 2))):
        mapping = with_value(mapping, draw(st.sampled_from(list(locations(mapping)))), draw(values))
    return mapping


@st.composite
def damaged_files(draw):
    data = yaml.safe_dump(draw(st.sampled_from([FULL_SSH, FULL_CLOUD]))).encode()
    start = draw(st.integers(0, len(data)))
    patch = draw(st.binary(max_size=4) | st.text("&*!<:-[]{}'\"#?|%\n \t", max_size=4).map(str.encode))
    return data[:start] + patch + data[start + draw(st.integers(0, 8)) :]


def check(source):
    try:
        spec = load_spec(source)
    except SpecError as error:
        assert error.problems
        assert str(error).encode()
        return
    again = load_spec(json.loads(json.dumps(dump_spec(spec), allow_nan=False), parse_int=float))
    assert again == spec
    assert compare(spec, again).action == "none"


@seeded
@given(edited(anything))
def test_any_mapping_is_refused_or_gives_a_spec_that_round_trips(mapping):
    check(mapping)


@seeded
@given(st.binary() | damaged_files())
def test_any_file_is_refused_or_gives_a_spec_that_round_trips(tmp_path, data):
    (tmp_path / "fleet.yml").write_bytes(data)
    check(tmp_path / "fleet.yml")


@seeded
@given(edited(st.just(UNKNOWN) | anything), st.sampled_from([FULL_SSH, FULL_CLOUD]))
def test_any_partial_mapping_is_refused_or_compared(mapping, old):
    try:
        comparison = compare_partial(load_spec(old), mapping)
    except SpecError as error:
        assert error.problems
        return
    if has_unknowns({**mapping, "type": None}):
        assert comparison.action != "none"
    else:
        # Whether two specs differ cannot depend on which of them is the old one.
        backwards = compare(load_spec({**mapping, "type": None}), load_spec(old))
        assert (comparison.action == "none") == (backwards.action == "none")
