"""Keeps the start of our processes short. Most of them end within a second or two."""

import atexit
import gc
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module

# Python's own 700 has it search for garbage hundreds of times during our imports, which make none.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def collect_garbage_rarely() -> None:
    """Only for a process that is ours, and never for a user's program."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Spares the last search, through all that is about to go anyway.
    atexit.register(gc.freeze)


def on_first_use(
    package: str, names_by_module: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, for names whose modules are slow to import."""
    homes = {name: module for module, names in names_by_module.items() for name in names}
    loaded = vars(sys.modules[package])

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        loaded[name] = getattr(import_module(homes[name], package), name)
        return loaded[name]

    return find, lambda: sorted({*loaded, *homes})
