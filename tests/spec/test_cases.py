import pytest

from fleet_provider.spec import compare, load_spec
from tests.support.spec_samples import cases, cloud, refusal


@pytest.mark.parametrize("case", cases("resources"))
def test_resource_shorthand_means_its_long_form(case):
    short = cloud(resources=case["short"])
    if case["long"] is None:
        assert all(problem.path.startswith("resources.") for problem in refusal(short).problems)
    else:
        assert load_spec(short) == load_spec(cloud(resources=case["long"]))


@pytest.mark.parametrize("case", cases("update-rules"))
def test_a_change_is_in_place_or_a_replace(case):
    comparison = compare(load_spec(case["old"]), load_spec(case["new"]))
    assert (comparison.action != "replace") == case["in_place"], comparison.reasons
