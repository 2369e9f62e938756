import pytest

from fleet_provider.spec import UNKNOWN, SpecError, compare_partial, has_unknowns, load_spec, validate_partial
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


@pytest.mark.parametrize("mapping", [FULL_SSH, FULL_CLOUD], ids=["ssh", "cloud"])
def test_an_unknown_may_stand_anywhere_and_is_the_only_change(mapping):
    old = load_spec(mapping)
    assert not has_unknowns(mapping)
    for at in locations(mapping):
        partial = with_value(mapping, at, UNKNOWN)
        assert has_unknowns(partial)
        comparison = compare_partial(old, partial)
        assert {change.field for change in comparison.changes} == {at[0]} - {"type"}, at
        assert all("only after apply" in reason for reason in comparison.reasons), at
        assert SECRET not in repr(comparison)


@pytest.mark.parametrize(
    ("old", "new", "action"),
    [
        (ssh("a", "b"), ssh(hosts=UNKNOWN), "update"),
        (ssh("a", "b"), ssh("a", UNKNOWN), "update"),
        (ssh("a"), ssh("a", {"hostname": UNKNOWN, "user": "ml"}), "update"),
        (ssh("a"), ssh("a", {"hostname": "b", "user": UNKNOWN}), "update"),
        (ssh("g:1"), ssh("g:1", *[{"hostname": "g", "port": UNKNOWN}] * 2), "update"),
        (ssh("a"), ssh({"hostname": "a", "user": UNKNOWN}), "replace"),
        (ssh("a:2200"), ssh({"hostname": "a", "port": UNKNOWN}), "replace"),
        (ssh("a"), ssh("ml@a", UNKNOWN), "replace"),
        (ssh(), ssh(private_key=UNKNOWN), "update"),
        (ssh(private_key="k"), ssh(private_key=UNKNOWN, identity_file="k"), "update"),
        (ssh(proxy_jump="j"), ssh(proxy_jump={"hostname": "j", "private_key": UNKNOWN}), "update"),
        (ssh(), {"ssh_config": UNKNOWN}, "replace"),
        (ssh(), cloud(nodes=UNKNOWN), "replace"),
        (cloud(), cloud(force_destroy=UNKNOWN, timeouts=UNKNOWN), "update"),
        (cloud(), cloud(nodes=UNKNOWN), "replace"),
        (cloud(), cloud(nodes={"min": UNKNOWN, "max": 1}, login=UNKNOWN, updates="extended"), "update"),
        (cloud(updates="extended"), cloud(nodes=3, updates=UNKNOWN), "replace"),
        (cloud(), cloud(reservation=UNKNOWN, if_not_started="wait"), "replace"),
    ],
)
def test_an_unknown_counts_as_a_change_of_its_field(old, new, action):
    assert compare_partial(load_spec(old), new).action == action


def test_an_unknown_replace_says_that_it_may_not_happen():
    (reason,) = compare_partial(load_spec(cloud()), cloud(reservation=UNKNOWN)).reasons
    assert "`reservation` is known only after apply, and may not replace" in reason


def test_faults_that_depend_on_no_unknown_are_reported():
    with pytest.raises(SpecError) as caught:
        validate_partial(ssh(UNKNOWN, "a b", port=UNKNOWN) | {"plcement": UNKNOWN, "env": ["1", UNKNOWN]})
    paths = {problem.path for problem in caught.value.problems}
    assert paths == {"ssh_config.hosts[1].hostname", "plcement", "env[0]"}


def test_a_whole_spec_cannot_hold_an_unknown():
    assert "nodes: is not known yet" in str(refusal(cloud(nodes=UNKNOWN)))
