"""What policy does to machines, on the sandbox."""

import asyncio

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.resize import grow
from fleet_provider.lifecycle.reporter import Silent
from tests.support.deployment import Deployment

# g6.xlarge costs $0.805 an hour, and g6.8xlarge, the only other type that fits, $2.014.
L4 = {"backends": ["aws"], "resources": {"gpu": "L4"}, "readiness": "cloud"}
ON_DEMAND = 'def rule(spec, owner): spec["spot_policy"] = "on-demand"'


def sell_out(sandbox):
    for zone in "abc":
        sandbox.aws.set_capacity(f"us-east-1{zone}", "g6.xlarge", 0)


def types(sandbox):
    return [instance.machine.name for instance in sandbox.aws.instances()]


@pytest.mark.parametrize("rule", ['instance_types = ["g6.xlarge"]', "max_price = 2", "max_hourly_total = 4"])
def test_failover_stays_within_policy(sandbox, policy, rule):
    sell_out(sandbox)
    path = policy(rule)
    with pytest.raises(FleetError, match="InsufficientInstanceCapacity"):
        Deployment().up(nodes="1..2", **L4)
    assert types(sandbox) == []
    path.unlink()
    Deployment().up(nodes="1..2", **L4)
    assert types(sandbox) == ["g6.8xlarge"]


def test_a_new_policy_is_applied_in_place_and_binds_growth_where_the_file_is_absent(sandbox, policy):
    fleet, fields = Deployment(), {"nodes": "1..2", "tags": {"team": "ml"}, **L4}
    fleet.up(**fields)
    (before,) = sandbox.aws.instances()
    path = policy('max_price = 1\n[default_tags]\nteam = "none"\npayer = "lab"')
    assert fleet.preview(**fields) == "update"
    assert "policy: adds the tags payer=lab\npolicy: launches are bound to at most $1.00/h" in str(fleet.log)
    fleet.up(**fields)
    (after,) = sandbox.aws.instances()
    assert (after.id, after.tags["team"], after.tags["payer"]) == (before.id, "ml", "lab")
    assert fleet.preview(**fields) == "none"

    path.unlink()
    sell_out(sandbox)
    with pytest.raises(FleetError, match="InsufficientInstanceCapacity"):
        asyncio.run(grow(fleet.record, 1, Silent(), lambda _: True))
    assert types(sandbox) == ["g6.xlarge"]

    policy("not toml")
    fleet.refresh()
    fleet.destroy()
    assert types(sandbox) == []


def test_the_nodes_that_stay_count_towards_the_hourly_total(sandbox, policy):
    policy("max_hourly_total = 2")
    fleet = Deployment()
    fleet.up(nodes=1, updates="extended", **L4)
    assert fleet.preview(nodes=2, updates="extended", **L4) == "update"
    with pytest.raises(FleetError, match="3 nodes may cost more than max_hourly_total"):
        fleet.preview(nodes=3, updates="extended", **L4)


def test_patterns_defaults_and_reservations_cannot_lead_outside_the_allowed_regions(sandbox, policy):
    policy('regions = ["eu-*"]')
    fleet = Deployment()
    fleet.preview(nodes=1, regions=["*"], **L4)
    assert "aws eu-west-1a" in str(fleet.log)
    assert "aws us-" not in str(fleet.log)
    with pytest.raises(FleetError, match="Policy does not allow us-east-1"):
        fleet.preview(nodes=1, **L4)
    with pytest.raises(FleetError, match="in a region that policy forbids"):
        fleet.preview(nodes=1, reservation="cr-0123456789abcdef0")


def test_an_installed_function_changes_a_new_fleet_but_never_replaces_one(sandbox, policy, install):
    fleet, fields = Deployment(), {"nodes": 1, "spot_policy": "spot", **L4}
    declaration = install(ON_DEMAND)
    fleet.preview(**fields)
    assert "policy: house changes `spot_policy` (spot -> on-demand)" in str(fleet.log)
    fleet.up(**fields)
    assert [node["spot"] for node in fleet.instances] == [False]
    assert fleet.preview(**fields) == "none"
    assert fleet.preview(**fields | {"nodes": 2}) == "replace"

    install(ON_DEMAND + '; spec["tags"]["stack"] = owner.stack')
    assert fleet.up(**fields) == "update"
    assert sandbox.aws.instances()[0].tags["stack"] == "dev"

    declaration.unlink()
    with pytest.raises(FleetError, match="Only the program may ask for a replace"):
        fleet.up(**fields)
    assert fleet.preview(**fields | {"spot_policy": "on-demand"}) == "update"
