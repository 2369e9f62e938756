"""How large a spec may be. Past these, the answer is a quick refusal."""

MAX_NODES = 2000
MAX_FILE_BYTES = 1024 * 1024
MAX_DEPTH = 20
# Counted with YAML aliases written out. The largest honest fleet holds about a third of each.
MAX_VALUES = 100_000
MAX_TEXT = 16 * MAX_FILE_BYTES

TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, or contains itself; no field needs that"
TOO_MANY_VALUES = f"holds more than {MAX_VALUES:,} values once aliases are written out; no fleet needs that"
