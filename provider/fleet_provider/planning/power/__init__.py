"""Decides when a node stops, and what a stop costs."""
