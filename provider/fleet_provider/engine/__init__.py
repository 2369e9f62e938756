"""Pulumi's side of the provider."""
