"""A strict, stateful Compute Engine and Cloud Billing catalogue."""

from fleet_sandbox.gcp.service import Gcp

__all__ = ["Gcp"]
