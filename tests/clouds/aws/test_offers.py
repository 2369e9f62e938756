import json
import os
from collections import Counter
from pathlib import Path

import pytest
from botocore.handlers import base64_encode_user_data
from botocore.session import get_session
from botocore.validate import validate_parameters
from moto.ec2.models.instance_types import INSTANCE_TYPES

from fleet_provider.clouds.aws.catalog import machine_type
from fleet_provider.clouds.aws.images import Image, default_for
from fleet_provider.clouds.aws.interfaces import PLAIN, cluster_layout
from fleet_provider.clouds.aws.launch_request import LaunchContext, parameters
from fleet_provider.clouds.aws.prices import list_prices
from fleet_provider.clouds.protocol import LaunchPrerequisites, LaunchRequest
from fleet_provider.model.capacity import Accelerators
from fleet_provider.model.gpus import compute_capability
from fleet_provider.planning.launch.offers import offers_in, ranked
from tests.clouds.aws.conftest import new_driver, search, sent
from tests.support.cloud_driver import OWNERSHIP, refusal, spec_with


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
        ("trn2.48xlarge", Accelerators("aws", "Trainium2", 16, 96)),
        ("trn2.3xlarge", Accelerators("aws", "Trainium2", 1, 96)),
        ("trn2u.48xlarge", Accelerators("aws", "Trainium2", 16, 96)),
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
        efas = [interface for interface in cluster_layout(network, name) if interface.kind != "interface"]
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


@pytest.mark.parametrize("placement", ["any", "cluster"])
def test_every_real_type_is_offered_and_gets_a_valid_launch_request(placement):
    shape = get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    image, reason = Image("ami-1", "x86_64", None, "/dev/sda1", 8, ()), Counter()
    for name, description in INSTANCE_TYPES.items():
        if not (machine := machine_type(description, ["us-east-1a"])):
            continue
        gpu = machine.gpus and f"{machine.gpus.name}:{machine.gpus.count}"
        resources = {"cpu": f"{machine.arch}:1..", "memory": "0GB..", "gpu": gpu}
        spec = spec_with(placement=placement, instance_types=[name], resources=resources)
        found = offers_in(spec, "aws", "us-east-1", [machine])
        reason.update(found.reasons)
        for offer in ranked(found.offers):
            prerequisites = LaunchPrerequisites(default_for(machine), 100)
            launch = LaunchRequest(OWNERSHIP, spec, offer, prerequisites, None, None, (0, 1), 2, "", "0" * 32)
            layout = cluster_layout(description["NetworkInfo"], name) if placement == "cluster" else PLAIN
            request = parameters(launch, LaunchContext(image, "subnet-1", "sg-1", layout))
            base64_encode_user_data(request)  # The SDK does this before it validates.
            validate_parameters(request, shape)
    assert set(reason) == ({"cannot join a cluster"} if placement == "cluster" else set())


def test_every_real_nvidia_gpu_has_a_compute_capability():
    kinds = filter(None, (machine_type(description, []) for description in INSTANCE_TYPES.values()))
    names = {kind.gpus.name for kind in kinds if kind.gpus and kind.gpus.vendor == "nvidia"}
    assert {name for name in names if not compute_capability(name)} == set()


def test_a_description_that_we_have_never_seen_costs_no_more_than_its_own_type():
    known = INSTANCE_TYPES["p5.48xlarge"]
    new = known | {"GpuInfo": {"Gpus": [{"Name": "Feynman X1", "Count": 2}]}}
    assert machine_type(new, []).gpus == Accelerators("unknown", "FeynmanX1", 2, None)
    assert machine_type(known | {"GpuInfo": {"Gpus": [{"Count": 2}]}}, []).gpus.name == "unknown"
    assert machine_type({"InstanceType": "q9.huge"}, []) is None


@pytest.mark.parametrize(
    "fields",
    [
        {"regions": ["us-west-2"]},
        {"availability_zones": ["us-west-2b"]},
        {"regions": ["us-*"], "availability_zones": ["us-west-2b"]},
        {"regions": ["us-west-2"], "reservation": "cr-0ccccccccccccccc1"},
    ],
)
def test_a_named_region_needs_no_list_of_regions(sandbox, fields):
    sandbox.aws.add_reservation(id="cr-0ccccccccccccccc1", zone="us-west-2a")
    sandbox.faults.add(effect="deny", action="DescribeRegions")
    assert {offer.region for offer in search(**fields).shortlist.offers} == {"us-west-2"}


def test_a_pattern_of_regions_needs_the_list(sandbox):
    sandbox.faults.add(effect="deny", action="DescribeRegions")
    assert refusal(search, regions=["us-east-1", "eu-*"]).kind == "permission"


@pytest.mark.parametrize("text", ["[]", "{}", "null", "[{}]", '{"m7i.large": -1}', '{"m7i.large": "9"}', "["])
def test_a_cache_file_of_the_wrong_shape_is_fetched_again(sandbox, text):
    offers = search(instance_types=["m7i.large"]).shortlist.offers
    files = list(Path(os.environ["PULUMI_FLEET_CACHE_DIR"]).iterdir())
    for path in files:
        path.write_text(text)
    assert search(instance_types=["m7i.large"]).shortlist.offers == offers
    assert len(files) == 2
    assert text not in [path.read_text() for path in files]
