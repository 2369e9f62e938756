"""Composes a script, runs it on a host and reads its answer."""
