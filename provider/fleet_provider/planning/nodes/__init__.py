"""Decides what a probe says about a node: its health, its use and its networks."""
