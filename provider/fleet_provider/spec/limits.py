"""Limits on the size of a spec. A larger one is refused before it is validated."""

MAX_NODES = 2000
MAX_FILE_BYTES = 1024 * 1024
MAX_DEPTH = 20
MAX_PROBLEMS = 100
# These count YAML aliases as written out. The largest real fleet needs about a third of each.
MAX_VALUES = 100_000
MAX_TEXT = 16 * MAX_FILE_BYTES

TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, or contains itself; no field needs that"
TOO_MANY_VALUES = f"holds more than {MAX_VALUES:,} values once aliases are written out; no fleet needs that"
