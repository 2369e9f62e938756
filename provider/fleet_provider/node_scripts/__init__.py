"""The scripts that run on nodes. They are sent as text, and never imported."""
