"""A strict, stateful Compute Engine and Cloud Billing catalogue."""
