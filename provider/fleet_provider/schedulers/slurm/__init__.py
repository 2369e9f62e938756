"""Slurm clusters on a fleet."""
