"""The failures that we expect. They reach the user as a message, never as a traceback."""


class FleetError(Exception):
    """A failure that the user can understand and act on."""

    def __reduce__(self) -> tuple[object, ...]:
        """Lets any subclass pass between processes, whatever its `__init__` takes."""
        return _rebuilt, (type(self), self.args), vars(self)


def _rebuilt(kind: type[FleetError], args: tuple[object, ...]) -> FleetError:
    error = kind.__new__(kind)
    error.args = args
    return error


class CouldNotAsk(FleetError):
    """A host or a cloud gave no answer, so we do not know its state."""


class NoSuchTarget(FleetError):
    """No fleet, node or host has the name that was given."""


class WaitTimeout(FleetError, TimeoutError):
    """A job had not ended when the time to wait for it ran out. It goes on."""


class LockLost(FleetError):
    """Another writer has broken our lock on a fleet, so we must stop changing the fleet."""
