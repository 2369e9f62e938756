"""The real boto3, pointed at a sandbox, and shorthand for its requests."""

from contextlib import contextmanager
from functools import cached_property

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

BLOCK, TARGETED, GROUPED = "cr-0123456789abcdef0", "cr-0aaaaaaaaaaaaaaa1", "cr-0bbbbbbbbbbbbbbb2"
EXTRA = "cr-0ccccccccccccccc3"
PUBLIC_SUBNET, PRIVATE_SUBNET = "subnet-0bbbbbbbbbbbbbbb1", "subnet-0aaaaaaaaaaaaaaa1"
IMAGE = "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id"
SSH = [{"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}]

# One session for all tests, so that each service's model is loaded once.
_SESSION = boto3.Session(aws_access_key_id="unused", aws_secret_access_key="unused")


class Client:
    def __init__(self, sandbox, key="SANDBOX111111111111", token=None, region="us-east-1"):
        self.sandbox, self.aws, self.faults = sandbox, sandbox.aws, sandbox.faults
        self._settings = {"aws_access_key_id": key, "aws_session_token": token, "region_name": region}

    def service(self, name):
        return _SESSION.client(
            name,
            endpoint_url=self.sandbox.urls["aws"],
            aws_secret_access_key="sandbox",
            config=Config(retries={"total_max_attempts": 1}),
            **self._settings,
        )

    @cached_property
    def ec2(self):
        return self.service("ec2")

    @cached_property
    def image(self):
        return self.service("ssm").get_parameter(Name=IMAGE)["Parameter"]["Value"]

    def launch(self, count=1, **request):
        defaults = {
            "ImageId": self.image,
            "InstanceType": "p5.48xlarge",
            "MinCount": count,
            "MaxCount": count,
        }
        return self.ec2.run_instances(**defaults | request)["Instances"]

    def launch_one(self, **request):
        return self.launch(**request)[0]["InstanceId"]

    def describe(self, **request):
        pages = self.ec2.get_paginator("describe_instances").paginate(**request)
        return list(pages.search("Reservations[].Instances[]"))

    def state(self, instance):
        return self.describe(InstanceIds=[instance])[0]["State"]["Name"]

    def security_group(self, name="ours", **request):
        return self.ec2.create_security_group(GroupName=name, Description=name, **request)["GroupId"]

    def placement_group(self, name="ours"):
        self.ec2.create_placement_group(GroupName=name, Strategy="cluster")


@contextmanager
def refused(code, words=""):
    with pytest.raises(ClientError) as caught:
        yield
    assert caught.value.response["Error"]["Code"] == code
    assert words in caught.value.response["Error"]["Message"]


def target(reservation, market=None, **specification):
    key = "CapacityReservationResourceGroupArn" if reservation.startswith("arn:") else "CapacityReservationId"
    request = {
        "CapacityReservationSpecification": {"CapacityReservationTarget": {key: reservation}, **specification}
    }
    return request | (in_market(market) if market else {})


def in_market(market):
    return {"InstanceMarketOptions": {"MarketType": market}}


def place(**placement):
    return {"Placement": placement}


def tagged(tags, kind="instance"):
    return {
        "TagSpecifications": [
            {"ResourceType": kind, "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
        ]
    }


def nics(*slots, **extra):
    interfaces = [
        {
            "NetworkCardIndex": card,
            "DeviceIndex": device,
            "InterfaceType": kind,
            "SubnetId": PUBLIC_SUBNET,
            **extra,
        }
        for card, device, kind in slots
    ]
    return {"NetworkInterfaces": interfaces}
