"""A fleet in the formats of other tools."""
