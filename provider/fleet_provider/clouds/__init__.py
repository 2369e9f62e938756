"""Holds one adapter for each cloud, and the protocol that they all meet."""
