"""Collects what the checks before a change find, so that all of it is reported at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fleet_provider.errors import CouldNotAsk, FleetError
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.ownership import Findings


def could_not_ask(error: FleetError) -> bool:
    if isinstance(error, HostError | CloudError):
        return error.could_not_ask
    return isinstance(error, CouldNotAsk)


@dataclass
class Checks:
    problems: list[str] = field(default_factory=list)
    """Each of these is a definite reason to refuse."""
    unchecked: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, errors: Iterable[FleetError]) -> None:
        for error in errors:
            (self.unchecked if could_not_ask(error) else self.problems).append(str(error))

    def add_findings(self, found: Findings) -> None:
        self.problems += found.problems
        self.warnings += found.warnings
        self.notes += found.notes

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Records a FleetError that ends the block, and does not raise it."""
        try:
            yield
        except FleetError as error:
            self.add([error])

    def require(self, heading: str) -> None:
        """Raises if there is a problem, or something that could not be checked."""
        if failures := dict.fromkeys(self.problems + self.unchecked):
            raise FleetError(bulleted(heading, failures))

    def flush(self, reporter: Reporter) -> None:
        for warning in dict.fromkeys(self.warnings):
            reporter.warn(warning)
        self.warnings.clear()
