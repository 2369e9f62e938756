"""Ray clusters on a fleet."""
