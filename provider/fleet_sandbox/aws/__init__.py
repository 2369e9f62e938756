"""A strict, stateful AWS that speaks the real wire protocols."""

from fleet_sandbox.aws.cloud import Aws

__all__ = ["Aws"]
