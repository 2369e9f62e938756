"""Keeps the start of our processes short. Most of them end within a second or two."""

import atexit
import gc
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module

# With its default of 700, Python collects hundreds of times during our imports, which make no garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def collect_garbage_rarely() -> None:
    """Makes garbage collection rare. Call it only in our own processes, never in a user's program."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # This skips the collection at exit, when every object is about to go anyway.
    atexit.register(gc.freeze)


def on_first_use(
    package: str, names_by_module: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Returns a `__getattr__` and a `__dir__` for a package, which import a name when it is first used."""
    homes = {name: module for module, names in names_by_module.items() for name in names}
    loaded = vars(sys.modules[package])

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        loaded[name] = getattr(import_module(homes[name], package), name)
        return loaded[name]

    return find, lambda: sorted({*loaded, *homes})
