"""The same fleets through a resource plugin, which `pulumi-fleet plugin install` sets up."""

from pulumi_fleet.native.functions import get_fleet, get_offers, get_reservation, select_fleet
from pulumi_fleet.native.resources import Fleet, Provider

__all__ = ["Fleet", "Provider", "get_fleet", "get_offers", "get_reservation", "select_fleet"]
