"""Simulated machines: SSH servers on loopback whose commands run locally, among stand-ins."""

import warnings

with warnings.catch_warnings():
    # asyncssh touches ciphers that cryptography has deprecated; a user can do nothing about it.
    warnings.filterwarnings("ignore", module="asyncssh")
    from fleet_sandbox.guests.block_devices import BlockDevice
    from fleet_sandbox.guests.guest import Guest
    from fleet_sandbox.guests.hardware import Hardware
    from fleet_sandbox.guests.registry import Guests

__all__ = ["BlockDevice", "Guest", "Guests", "Hardware"]
