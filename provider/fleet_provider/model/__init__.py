"""The values that every layer uses."""
