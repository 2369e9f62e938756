"""Launches machines and waits until they are ready."""
