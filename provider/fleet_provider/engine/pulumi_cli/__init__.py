"""Reads stacks and previews through the `pulumi` command."""
