"""The same fleets and volumes through a resource plugin, which `pulumi-fleet plugin install` sets up."""

from pulumi_fleet.native.functions import get_fleet, get_offers, get_reservation, select_fleet
from pulumi_fleet.native.resources import Fleet, Provider
from pulumi_fleet.native.volume import Volume

__all__ = ["Fleet", "Provider", "Volume", "get_fleet", "get_offers", "get_reservation", "select_fleet"]
