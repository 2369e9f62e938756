"""Writes fleets in the formats of other tools."""
