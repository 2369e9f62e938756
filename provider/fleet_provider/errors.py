"""The failures that we expect. They reach the user as a message, never as a traceback."""


class FleetError(Exception):
    """Something that the user can understand and act on."""


class CouldNotAsk(FleetError):
    """A host or a cloud gave no answer, so we know neither yes nor no."""


class LockLost(FleetError):
    """Another writer has broken our lock on a fleet, so we may change it no further."""
