"""A Ray cluster on a fleet."""
