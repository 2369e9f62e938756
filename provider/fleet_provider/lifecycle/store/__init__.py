"""Reads and writes what is saved: the record, pending notes and the journal."""
