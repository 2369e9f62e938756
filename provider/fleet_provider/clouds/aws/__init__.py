"""Amazon EC2 behind the Cloud protocol."""

from fleet_provider.clouds.aws.cloud import AwsCloud

__all__ = ["AwsCloud"]
