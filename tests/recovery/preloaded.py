"""What the server that forks our child processes imports once, so that each child starts at once."""

import warnings

import boto3
from google.cloud import compute_v1

import fleet_provider.clouds.aws
import fleet_provider.clouds.gcp
import fleet_provider.lifecycle.fleet
import tests.recovery.interrupts
import tests.support.deployment

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # asyncssh loads deprecated ciphers.
    import fleet_provider.hosts.operations

__all__ = ["boto3", "compute_v1", "fleet_provider", "tests"]
