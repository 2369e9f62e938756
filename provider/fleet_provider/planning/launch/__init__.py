"""Decides what to launch, where, and what to try after a failure."""
