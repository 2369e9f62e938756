"""Reads what a probe of a host reports."""
