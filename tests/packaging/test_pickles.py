"""A state names each dynamic provider, and holds none of its code or data."""

import pytest
from pulumi.dynamic.dynamic import serialize_provider

from fleet_provider.engine.dynamic import FleetProvider
from fleet_provider.engine.dynamic_ray import RayProvider
from fleet_provider.engine.dynamic_slurm import SlurmProvider

RELEASED = {
    FleetProvider: "gASVNgAAAAAAAACMHWZsZWV0X3Byb3ZpZGVyLmVuZ2luZS5keW5hbWljlIwNRmxlZXRQcm92aWRlcpSTlCmBlC4=",
    RayProvider: (
        "gASVOAAAAAAAAACMIWZsZWV0X3Byb3ZpZGVyLmVuZ2luZS5keW5hbWljX3JheZSMC1JheVByb3ZpZGVylJOUKYGULg=="
    ),
    SlurmProvider: (
        "gASVPAAAAAAAAACMI2ZsZWV0X3Byb3ZpZGVyLmVuZ2luZS5keW5hbWljX3NsdXJtlIwNU2x1cm1Qcm92aWRlcpSTlCmBlC4="
    ),
}


@pytest.mark.parametrize("provider", RELEASED)
def test_a_provider_is_pickled_as_the_release_pickled_it(provider):
    assert serialize_provider(provider()) == RELEASED[provider]
