"""How the author of an export reaches a host, for a reader whose SSH config does not know it."""

from .addresses import Hostname, SshUser
from .base import Model
from .scalars import Port


class ExportedRoute(Model):
    name: Hostname
    """The name in the program, or in a `ProxyJump`. With `named_port`, it finds the pinned host key."""
    named_port: Port | None = None
    hostname: Hostname
    port: Port
    user: SshUser | None = None
    jump: "ExportedRoute | None" = None
