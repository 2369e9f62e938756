"""Moved to the engine layer."""

from fleet_provider.engine.stacks import SavedFleet, run_pulumi

__all__ = ["SavedFleet", "run_pulumi"]
