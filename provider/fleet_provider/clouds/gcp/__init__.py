"""Google Compute Engine. Importing this does not import Google's SDK."""

from fleet_provider.clouds.gcp.cloud import GcpCloud

__all__ = ["GcpCloud"]
