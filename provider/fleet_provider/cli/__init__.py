"""The pulumi-fleet command."""
