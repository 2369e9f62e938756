"""Applies policy rules and policy functions to a fleet."""
