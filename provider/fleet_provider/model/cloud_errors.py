"""Defines the error that adapters raise. Its kind tells the caller what to try next."""

from typing import Literal

from fleet_provider.errors import FleetError

Kind = Literal[
    "capacity",  # Next zone, for this type and market.
    "not-offered",  # Next zone; waiting will not help.
    "reservation",  # It is full, or does not match the launch.
    "quota",  # Next region, for this type and market.
    "cloud-quota",  # Next cloud, for this type and market.
    "region",  # Next region, for everything.
    "permission",  # Next region, for everything; always reported.
    "market",  # Next market, in the whole cloud; always reported.
    "credentials",  # Next cloud, for everything.
    "transient",  # The adapter retried in place and gave up. The call may have acted.
    "in-use",  # It cannot be removed yet.
    "conflict",  # The name is taken by something that is not this create's.
    "unknown",  # A launch was refused with a code that is new to us. Next zone, for a few types.
    "request",  # Stop. Other calls' unknown codes land here.
]


class CloudError(FleetError):
    """A failed cloud call, with the cloud's own code and message."""

    def __init__(self, kind: Kind, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.kind: Kind = kind
        self.code = code
        self.message = message

    @property
    def could_not_ask(self) -> bool:
        return self.kind in ("credentials", "permission", "transient", "region")
