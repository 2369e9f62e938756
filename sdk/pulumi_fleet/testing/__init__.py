"""Mocks for the unit tests of a Pulumi program. See docs/guides/testing.md."""

from pulumi_fleet.testing._mocks import Mocks

__all__ = ["Mocks"]
