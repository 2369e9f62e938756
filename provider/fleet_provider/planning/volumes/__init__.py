"""Decisions about the `Volume` resource."""
