"""Simulated machines: SSH servers on loopback whose commands run locally, among stand-ins."""

from fleet_sandbox.guests.guest import Guest
from fleet_sandbox.guests.hardware import Hardware
from fleet_sandbox.guests.registry import Guests

__all__ = ["Guest", "Guests", "Hardware"]
