"""Stops, starts and reboots cloud nodes."""
