import json

import pytest
from moto.ec2.models.instance_types import INSTANCE_TYPES

from fleet_provider.clouds.aws.catalog import machine_type
from fleet_provider.clouds.aws.interfaces import cluster_layout
from fleet_provider.clouds.aws.prices import list_prices
from fleet_provider.model.capacity import Accelerators
from tests.clouds.aws.conftest import new_driver, sent


@pytest.mark.parametrize(
    ("name", "gpus"),
    [
        ("p5.48xlarge", Accelerators("nvidia", "H100", 8, 80)),
        ("p5en.48xlarge", Accelerators("nvidia", "H200", 8, 141)),
        ("p4d.24xlarge", Accelerators("nvidia", "A100", 8, 40)),
        ("p6-b200.48xlarge", Accelerators("nvidia", "B200", 8, 180)),
        ("g5.xlarge", Accelerators("nvidia", "A10G", 1, 24)),
        ("g6e.xlarge", Accelerators("nvidia", "L40S", 1, 48)),
        ("g4dn.xlarge", Accelerators("nvidia", "T4", 1, 16)),
        ("g7e.8xlarge", Accelerators("nvidia", "RTXPRO6000", 1, 96)),
        ("trn1.32xlarge", Accelerators("aws", "Trainium", 16, 32)),
        ("g6f.xlarge", None),
        ("m7i.large", None),
    ],
)
def test_accelerators_have_their_marketed_name_and_memory(name, gpus):
    assert machine_type(INSTANCE_TYPES[name], []).gpus == gpus


def test_every_real_type_is_understood_and_gets_all_of_its_efas():
    assert len(INSTANCE_TYPES) > 1000
    for name, description in INSTANCE_TYPES.items():
        assert (machine_type(description, []) is None) == name.startswith("mac")
        network = description["NetworkInfo"]
        efas = [interface for interface in cluster_layout(network) if interface.kind != "interface"]
        assert len(efas) == network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0), name


def test_few_types_are_priced_one_by_one_and_many_in_one_listing(driver, cloud, sandbox):
    few = cloud.quote([driver.offer("p5.48xlarge"), driver.offer("g6.xlarge")])
    assert [offer.price for offer in few] == [55.04, 0.805]
    assert len(sent(sandbox, "GetProducts")) == 2

    names = [kind.name for kind in cloud.catalog("us-east-1")]
    offers = [driver.offer(name, market) for name in names for market in ("on-demand", "spot")]
    many = cloud.quote(offers)
    assert all(offer.price for offer in many)
    assert set(few) < set(many)
    assert new_driver().cloud.quote(offers) == many
    assert (len(sent(sandbox, "GetProducts")), len(sent(sandbox, "DescribeSpotPriceHistory"))) == (3, 1)


def test_a_denied_price_list_leaves_spot_prices(driver, cloud, sandbox):
    sandbox.faults.add(effect="deny", action="GetProducts")
    on_demand, spot = cloud.quote([driver.offer(), driver.offer(market="spot")])
    assert on_demand.price is None
    assert spot.price > 0


@pytest.mark.parametrize(
    ("market", "dollars"), [("OnDemand", "0.0"), ("OnDemand", "NaN"), ("CapacityBlock", "9")]
)
def test_a_row_that_is_no_on_demand_price_is_passed_over(market, dollars):
    row = {
        "product": {"attributes": {"instanceType": "p5.48xlarge", "marketoption": market}},
        "terms": {"OnDemand": {"a": {"priceDimensions": {"b": {"pricePerUnit": {"USD": dollars}}}}}},
    }
    assert list_prices([json.dumps(row)]) == {}
