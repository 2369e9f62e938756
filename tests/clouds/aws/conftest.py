import asyncio

import boto3
import pytest

from fleet_provider.clouds.aws import AwsCloud
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.offers import find_offers
from fleet_provider.model.desired import StackConfig
from fleet_provider.spec import AwsOptions
from tests.support.cloud_driver import Driver, spec_with


def new_driver(**options):
    return Driver(AwsCloud(AwsOptions.model_validate(options)), "us-east-1", "us-east-1a", "g6.xlarge")


def search(**fields):
    spec = spec_with(backends=["aws"], **fields)
    return asyncio.run(find_offers(Clouds(spec, StackConfig()), spec))


def sent(sandbox, action):
    return [call.parameters for call in sandbox.faults.calls if call.action == action]


@pytest.fixture
def driver(sandbox):
    return new_driver()


@pytest.fixture
def cloud(driver):
    return driver.cloud


@pytest.fixture
def ec2(sandbox):
    """For what someone does behind the adapter's back."""
    return boto3.session.Session().client("ec2")
