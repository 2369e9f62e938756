"""Builds the journal's entries, and adds up what they cost."""
