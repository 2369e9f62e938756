from dataclasses import replace

import pytest

from fleet_provider.model.capacity import Accelerators
from fleet_provider.planning.launch import offers
from tests.planning.supply import CPU, H100, L4, offer, spec

TRAINIUM = replace(H100, gpus=Accelerators("aws", "Trainium", 16, 32))
GB200 = replace(H100, name="p6e-gb200.36xlarge", arch="arm", gpus=Accelerators("nvidia", "GB200", 4, 186))
REGIONS = ("us-east-1", "us-east-10", "us-west-2", "eu-west-1")


def gpu(wanted):
    return {"resources": {"gpu": wanted}}


@pytest.mark.parametrize(
    ("fields", "machine", "fault"),
    [
        ({}, CPU, None),
        ({}, L4, "with GPUs that were not asked for"),
        ({"instance_types": ["g6.xlarge"]}, L4, None),
        ({"instance_types": ["g6.xlarge"]}, CPU, "not in instance_types"),
        ({}, replace(CPU, arch="arm"), "not x86 (resources.cpu)"),
        ({"resources": {"cpu": "4.."}}, CPU, "outside resources.cpu"),
        ({"resources": {"memory": "..4GB"}}, CPU, "outside resources.memory"),
        ({"placement": "cluster"}, replace(CPU, can_cluster=False), "cannot join a cluster"),
        ({"placement": "cluster", "reservation": "cr-1"}, replace(CPU, can_cluster=False), None),
        ({"blocks": 3, **gpu(8)}, H100, "not divisible into 3 blocks"),
        (gpu("h100:8:80GB"), H100, None),
        (gpu("H100"), CPU, "without a GPU"),
        (gpu("0..1"), CPU, None),
        (gpu("H100,H200"), L4, "of another GPU model"),
        (gpu("L40S"), L4, "of another GPU model"),
        (gpu("amd"), L4, "of another GPU vendor"),
        (gpu("1.."), TRAINIUM, "of another GPU vendor"),
        (gpu("Trainium"), TRAINIUM, None),
        (gpu("H100-94GB"), H100, "of another GPU memory size"),
        (gpu("GB200"), GB200, None),
        (gpu("nvidia-gb200"), GB200, None),
        (gpu("GB200"), replace(H100, gpus=replace(H100.gpus, name="B200")), "of another GPU model"),
        (gpu("B200"), GB200, "not x86 (resources.cpu)"),
        (gpu(4), GB200, "not x86 (resources.cpu)"),
        ({"resources": {"gpu": "B200", "cpu": "arm"}}, GB200, None),
        ({"resources": {"gpu": "GB200", "cpu": "x86"}}, GB200, "not x86 (resources.cpu)"),
        ({"instance_types": [GB200.name]}, GB200, None),
        ({"instance_types": [GB200.name, H100.name]}, GB200, "not x86 (resources.cpu)"),
        (gpu("H100:4"), H100, "of another GPU count"),
        (gpu("40GB.."), L4, "outside the GPU memory range"),
        (gpu({"total_memory": "640GB.."}), H100, None),
        (gpu({"total_memory": "641GB.."}), H100, "outside the GPU memory range"),
        (gpu({"compute_capability": "9.0"}), H100, None),
        (gpu({"compute_capability": "9.0"}), L4, "below compute_capability"),
    ],
)
def test_every_field_filters_machines(fields, machine, fault):
    assert offers.machine_fault(spec(**fields), machine) == fault


@pytest.mark.parametrize(
    ("fields", "default", "wanted"),
    [
        ({}, "us-west-2", ["us-west-2"]),
        ({}, None, REGIONS),
        ({"regions": ["us-*"]}, "eu-west-1", REGIONS[:3]),
        ({"regions": ["ap-*"]}, "eu-west-1", []),
        ({"availability_zones": ["us-east-10a"]}, "eu-west-1", ["us-east-10"]),
        ({"availability_zones": ["us-east-1a", "eu-west-1a"], "regions": ["eu-*"]}, None, ["eu-west-1"]),
    ],
)
def test_regions_default_to_the_configured_one_and_then_to_all(fields, default, wanted):
    assert offers.wanted_regions(spec(**fields), REGIONS, default) == tuple(wanted)


def test_zones_and_markets_filter_and_the_nearest_misses_come_first():
    wanted = spec(spot_policy="auto", availability_zones=["us-east-1a"], **gpu("L4"))
    found = offers.offers_in(wanted, "aws", "us-east-1", [CPU, replace(L4, can_spot=False)])
    assert [(one.zone, one.market) for one in found.offers] == [("us-east-1a", "on-demand")]
    reasons = [("not sold as spot", 1), ("outside availability_zones", 2), ("without a GPU", 4)]
    assert list(found.reasons.items()) == reasons


def test_an_unknown_price_cannot_satisfy_max_price_and_otherwise_passes():
    listed = (offer(price=1.0), offer(price=1.01), offer())
    found = offers.within_budget(spec(max_price=1), listed)
    assert (found.offers, sum(found.reasons.values())) == (listed[:1], 2)
    assert offers.within_budget(spec(), listed).offers == listed


def test_the_users_table_prices_each_market_apart():
    table = spec(prices={"g6.xlarge": 0.7})
    assert [offers.with_table_price(table, offer(market=one)).price for one in ("on-demand", "spot")] == [
        0.7,
        None,
    ]


@pytest.mark.parametrize(
    "expected",
    [
        [
            offer("us-central1-a", price=0.7),
            offer(price=0.8),
            offer("us-west-2a", H100, price=55),
            offer(machine=CPU),
        ],
        [offer(machine=CPU), offer(machine=L4, market="spot"), offer(machine=L4), offer(machine=H100)],
        [offer(market="spot", price=0.3), offer(price=0.8), offer(machine=H100, market="spot", price=22)],
        [offer(market="spot"), offer(price=0.8)],
    ],
    ids=[
        "across clouds, unknown last",
        "smallest first",
        "cheap before dear spot",
        "spot before its own on-demand",
    ],
)
def test_offers_are_ranked_by_price(expected):
    assert offers.ranked(reversed(expected)) == tuple(expected)


def test_names_that_match_nothing_are_pointed_out():
    wanted = spec(regions=["us-east-1", "us-west2"], instance_types=["g6.xlarge", "g6.xlarg"])
    lines = offers.unmatched(wanted, ["us-east-1"], offers.Shortlist((offer(),)))
    assert [line.split()[0] for line in lines] == ["us-west2", "g6.xlarg"]


@pytest.mark.parametrize(
    ("wanted", "warnings"),
    [
        ("H1000", ["H1000 in `resources.gpu` matches nothing in us-east-1. Did you mean H100?"]),
        ("L4,H10O", ["H10O in `resources.gpu` matches nothing in us-east-1. Did you mean H100?"]),
        ("H200", ["H200 in `resources.gpu` matches nothing in us-east-1. There are H100, L4."]),
        ("H100,H200,MI300X", []),
        ("nvidia-h100-80gb", []),
    ],
)
def test_a_gpu_that_matches_nothing_gets_a_suggestion(wanted, warnings):
    fleet = spec(**gpu(wanted))
    found = offers.offers_in(fleet, "aws", "us-east-1", [CPU, L4, H100])
    assert list(offers.unmatched(fleet, ["us-east-1"], found)) == warnings


def test_a_local_zone_comes_last_among_equals():
    local = replace(offer(), zone="us-east-1-bos-1a")
    assert offers.ranked([local, offer()]) == (offer(), local)


@pytest.mark.parametrize(("vendor", "is_warned"), [("nvidia", True), ("amd", False)])
def test_a_gpu_that_is_too_new_for_compute_capability_is_named(vendor, is_warned):
    new = replace(H100, gpus=Accelerators(vendor, "Z900", 8, 500))
    found = offers.offers_in(spec(**gpu({"compute_capability": 8})), "aws", "us-east-1", [H100, new])
    assert ["capability of Z900" in line for line in offers.rejection_hints(found)] == [True] * is_warned
