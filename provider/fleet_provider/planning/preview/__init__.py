"""Builds the plan of a change, and its text."""
