"""Messages that Pulumi shows under a resource."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import grpc
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.redaction import hidden

_TIMEOUT = 5.0


class Log(Reporter, Protocol):
    def info(self, text: str) -> None: ...


class EngineLog:
    """Sends messages to the engine. A warning shows once, even if the plan and the work both find it."""

    def __init__(self, address: str, urn: str) -> None:
        self._address, self._urn = address, urn
        self._status = ""
        self._warned: set[str] = set()

    def status(self, text: str) -> None:
        if text != self._status:
            self._status = text
            self._send(engine_pb2.INFO, text, ephemeral=True)

    def info(self, text: str) -> None:
        self._send(engine_pb2.INFO, text)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._send(engine_pb2.WARNING, text)

    def _send(
        self, severity: "engine_pb2.LogSeverity.ValueType", text: str, *, ephemeral: bool = False
    ) -> None:
        # Pulumi reads `<{%…%}>` as a colour, and a host's or a user's text may hold that.
        message = text.replace("<{%", "<{ %")
        request = engine_pb2.LogRequest(
            severity=severity, message=message, urn=self._urn, ephemeral=ephemeral
        )
        with suppress(grpc.RpcError):
            _engine(self._address).Log(request, timeout=_TIMEOUT)


@dataclass(frozen=True)
class MaskedLog:
    """Hides what the program marked secret."""

    log: Reporter
    secrets: tuple[str, ...]

    def status(self, text: str) -> None:
        self.log.status(hidden(text, self.secrets))

    def warn(self, text: str) -> None:
        self.log.warn(hidden(text, self.secrets))

    @contextmanager
    def masking_errors(self) -> Iterator[None]:
        try:
            yield
        except FleetError as error:
            raise FleetError(hidden(str(error), self.secrets)) from None


@cache
def _engine(address: str) -> engine_pb2_grpc.EngineStub:
    return engine_pb2_grpc.EngineStub(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
