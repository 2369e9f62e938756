import json

import pytest

from fleet_sandbox.aws.world import AwsWorld
from tests.sandbox.aws.client import BLOCK, PRIVATE_SUBNET, PUBLIC_SUBNET, Client, refused, tagged


def where(name, *values):
    return {"Filters": [{"Name": name, "Values": list(values)}]}


@pytest.mark.parametrize(
    ("service", "method", "request_", "code", "words"),
    [
        ("ec2", "create_vpc", {"CidrBlock": "10.0.0.0/16"}, "InvalidAction", "CreateVpc"),
        ("ssm", "get_parameters", {"Names": ["a"]}, "InvalidAction", "GetParameters"),
        ("iam", "list_roles", {}, "InvalidAction", "ListRoles"),
        (
            "ec2",
            "run_instances",
            {"MinCount": 1, "MaxCount": 1, "KeyName": "k"},
            "UnknownParameter",
            "KeyName",
        ),
        (
            "ec2",
            "run_instances",
            {"MinCount": 1, "MaxCount": 1, "BlockDeviceMappings": [{"Ebs": {"OutpostArn": "x"}}]},
            "UnknownParameter",
            "BlockDeviceMappings.Ebs.OutpostArn",
        ),
        ("ec2", "describe_instances", where("kernel-id", "x"), "InvalidParameterValue", "kernel-id"),
        ("ec2", "describe_instances", where("vpc-id", *map(str, range(201))), "FilterLimitExceeded", ""),
        (
            "ec2",
            "describe_instances",
            {"InstanceIds": ["i-1"], "MaxResults": 5},
            "InvalidParameterCombination",
            "",
        ),
        ("ec2", "describe_instances", {"NextToken": "stale"}, "InvalidPaginationToken", ""),
        ("ec2", "describe_instance_types", {"InstanceTypes": ["p9.huge"]}, "InvalidInstanceType", "p9.huge"),
        ("ec2", "describe_vpcs", {"DryRun": True}, "DryRunOperation", ""),
        ("ssm", "get_parameter", {"Name": "/absent"}, "ParameterNotFound", ""),
    ],
)
def test_what_is_not_modelled_or_not_valid_is_refused(cloud, service, method, request_, code, words):
    with refused(code, words):
        getattr(cloud.service(service), method)(**request_)
    assert len(cloud.faults.calls) == 1


def test_filters_take_wildcards_and_escapes(cloud):
    for name in ("a*", "ab", "AB"):
        cloud.launch(**tagged({"n": name}))
    expected = {"a*": ["a*", "ab"], r"a\*": ["a*"], "?B": ["AB"], "a.": []}
    found = {
        text: sorted(i["Tags"][0]["Value"] for i in cloud.describe(**where("tag:n", text)))
        for text in expected
    }
    assert found == expected


def test_tags_are_deleted_only_where_the_value_matches(cloud):
    instance = cloud.launch_one(**tagged({"a": "1", "b": "2"}))
    cloud.ec2.create_tags(Resources=[instance], Tags=[{"Key": "c", "Value": "3"}])
    cloud.ec2.delete_tags(Resources=[instance], Tags=[{"Key": "a"}, {"Key": "b", "Value": "other"}])
    assert cloud.aws.instances()[0].tags == {"b": "2", "c": "3"}


def test_the_key_decides_the_account_and_a_role_changes_it(cloud):
    with refused("AuthFailure"):
        Client(cloud.sandbox, "UNKNOWN").ec2.describe_vpcs()
    sts = cloud.service("sts")
    with refused("AccessDenied"):
        sts.assume_role(RoleArn="arn:aws:iam::222222222222:role/absent", RoleSessionName="test")
    keys = sts.assume_role(RoleArn="arn:aws:iam::222222222222:role/fleet", RoleSessionName="test")[
        "Credentials"
    ]
    assumed = Client(cloud.sandbox, keys["AccessKeyId"], keys["SessionToken"])
    assert assumed.service("sts").get_caller_identity()["Account"] == "222222222222"
    assert assumed.ec2.describe_availability_zones()["AvailabilityZones"][0]["ZoneId"] == "use1-az2"


def test_images_are_regional_and_pricing_is_served_from_few_regions(cloud):
    west = Client(cloud.sandbox, region="us-west-2")
    assert west.ec2.describe_images(ImageIds=[west.image])["Images"][0]["RootDeviceName"] == "/dev/sda1"
    with refused("InvalidAMIID.NotFound"):
        west.launch(ImageId=cloud.image)
    with refused("UnrecognizedClientException", "us-east-1"):
        west.service("pricing").get_products(ServiceCode="AmazonEC2")


def test_only_a_full_price_query_has_one_answer(cloud):
    def prices(**terms):
        filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
        rows = cloud.service("pricing").get_products(ServiceCode="AmazonEC2", Filters=filters)["PriceList"]
        offers = [offer for row in rows for offer in json.loads(row)["terms"]["OnDemand"].values()]
        return sorted(float(d["pricePerUnit"]["USD"]) for o in offers for d in o["priceDimensions"].values())

    terms = {"instanceType": "p5.48xlarge", "operatingSystem": "Linux", "tenancy": "Shared"}
    terms |= {"preInstalledSw": "NA", "capacitystatus": "Used"}
    assert prices(regionCode="us-east-1", **terms) == [0, 55.04]
    assert prices(regionCode="us-west-2", marketoption="OnDemand", **terms) == [57.792]
    spot = cloud.ec2.describe_spot_price_history(InstanceTypes=["p5.48xlarge"])["SpotPriceHistory"]
    assert len({row["SpotPrice"] for row in spot}) == 3


def test_types_are_described_with_their_gpus_and_cards(cloud):
    pages = cloud.ec2.get_paginator("describe_instance_types").paginate(PaginationConfig={"PageSize": 5})
    types = {each["InstanceType"]: each for each in pages.search("InstanceTypes")}
    assert types.keys() == AwsWorld().catalogue().keys()
    network = types["p6-b300.48xlarge"]["NetworkInfo"]
    assert (network["MaximumNetworkCards"], network["EfaInfo"]["MaximumEfaInterfaces"]) == (17, 16)
    assert types["p5.48xlarge"]["GpuInfo"]["TotalGpuMemoryInMiB"] == 655360
    assert "GpuInfo" not in types["trn1.32xlarge"]


@pytest.mark.parametrize(("subnet", "hop"), [(PUBLIC_SUBNET, "GatewayId"), (PRIVATE_SUBNET, "NatGatewayId")])
def test_route_tables_tell_public_subnets_from_private_ones(cloud, subnet, hop):
    [table] = cloud.ec2.describe_route_tables(**where("association.subnet-id", subnet))["RouteTables"]
    assert [hop in route for route in table["Routes"] if route["DestinationCidrBlock"] == "0.0.0.0/0"] == [
        True
    ]


@pytest.mark.parametrize(
    ("world", "words"),
    [
        ({"reservation": []}, "Extra inputs"),
        ({"reservations": [{"id": BLOCK, "zone": "mars-1a"}]}, "no zone 'mars-1a'"),
        ({"reservations": [{"id": BLOCK, "instance_type": "p9.huge"}]}, "instance_types"),
        ({"reservations": [{"id": BLOCK}, {"id": BLOCK}]}, "twice"),
        ({"vpcs": [{"id": "vpc-00000001", "cidr": "10.0.0.0/16"}]}, "loopback"),
        ({"quotas": [{"code": "L-0", "value": 1}]}, "no quota"),
    ],
)
def test_a_bad_world_is_refused_with_its_cause(world, words):
    with pytest.raises(ValueError, match=words):
        AwsWorld.model_validate(world)


@pytest.mark.parametrize(
    ("action", "arguments", "words"),
    [
        ("explode", {}, "use one of"),
        ("expire-reservation", {}, "id: Missing"),
        ("expire-reservation", {"id": "cr-old"}, BLOCK),
        ("set-reservation-state", {"id": BLOCK, "state": "lost"}, "state"),
        ("add-reservation", {"id": BLOCK}, "already"),
        ("stop-instance", {"id": "i-0"}, "no live instance"),
    ],
)
def test_a_bad_control_is_refused_with_its_cause(cloud, action, arguments, words):
    with pytest.raises(ValueError, match=words):
        cloud.aws.control(action, arguments)
