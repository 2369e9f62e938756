"""The folder in which a command runs. Each `Client` has its own, and leaves that of the process alone."""

from contextvars import ContextVar
from pathlib import Path

CHOSEN_FOLDER: ContextVar[Path | None] = ContextVar("chosen_folder", default=None)


def working_folder() -> Path:
    return CHOSEN_FOLDER.get() or Path.cwd()
