"""Proves the provider on a real account, with small fleets that it makes and removes."""
