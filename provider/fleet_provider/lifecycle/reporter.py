"""How a long operation speaks while it runs."""

from typing import Protocol


class Reporter(Protocol):
    def status(self, text: str) -> None:
        """What is happening now. The next status takes its place."""

    def warn(self, text: str) -> None: ...


class Silent:
    def status(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        pass
