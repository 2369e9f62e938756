"""Copies files to and from a host, as tar archives on our own SSH connection."""
