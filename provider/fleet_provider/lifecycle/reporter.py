"""The protocol through which a long operation reports progress and warnings."""

from typing import Protocol


class Reporter(Protocol):
    def status(self, text: str) -> None:
        """Shows what is happening now, until the next status replaces it."""

    def warn(self, text: str) -> None: ...


class Silent:
    def status(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        pass
