"""The lifecycle of a fleet of hosts that already exist."""
