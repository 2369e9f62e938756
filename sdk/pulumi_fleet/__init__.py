"""GPU fleets as Pulumi resources."""
