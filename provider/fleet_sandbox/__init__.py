"""Local clouds and SSH hosts."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleet_sandbox.sandbox import Sandbox

__all__ = ["Sandbox"]


def __getattr__(name: str) -> object:
    # Importing one part of the sandbox should not load both clouds and an SSH server.
    if name == "Sandbox":
        from fleet_sandbox.sandbox import Sandbox

        return Sandbox
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
