"""Decides where on this computer each downloaded source goes, as cp would, and puts it there."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.transfer.staging import place
from fleet_provider.lifecycle.transfer.tally import Tally


@dataclass(frozen=True)
class Fetched:
    staged: Path
    name: str
    """Its name in the target, or "" if only its contents are wanted."""


class Landing:
    def __init__(self, target: str, *, sources: int, from_several: bool) -> None:
        """Makes the target if it ends with a slash, or is to hold a folder for each node."""
        self._taken: set[Path] = set()
        try:
            # The user has named the target, so its own links are followed.
            self._target = Path(target).expanduser().resolve()
            if from_several or target.endswith("/"):
                self._target.mkdir(parents=True, exist_ok=True)
            self.is_folder = self._target.is_dir()
        except (OSError, RuntimeError) as error:
            raise FleetError(f"Cannot write in {target}: {getattr(error, 'strerror', error)}.") from None
        self.folder = self._target if self.is_folder else self._target.parent
        if sources > 1 and not self.is_folder:
            raise FleetError(f"{target} is not a folder. To make it, end it with a slash.")
        if not self.folder.is_dir():
            raise FleetError(
                f"There is no folder {self.folder}. To make a folder, end the target with a slash."
            )

    def put(self, fetched: Sequence[Fetched], subfolder: str, tally: Tally) -> None:
        folder = self._target / subfolder
        if subfolder and fetched:
            try:
                folder.mkdir(exist_ok=True)
            except OSError as error:
                raise FleetError(f"Cannot make {folder}: {error.strerror}.") from None
            if folder.is_symlink():
                raise FleetError(f"{folder} is a link, which a download does not follow.")
        for one in fetched:
            target = folder / one.name if self.is_folder else folder
            if one.name and target in self._taken:
                tally.fail(f"Another source has just been copied to {target}, so this one was not.")
            else:
                self._taken.add(target)
                place(one.staged, target, tally)
