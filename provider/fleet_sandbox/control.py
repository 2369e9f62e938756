"""The JSON interface through which `pulumi-fleet sandbox-control` changes a running sandbox."""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from pydantic import ValidationError, validate_call

from fleet_sandbox.faults import Faults
from fleet_sandbox.guests import Guest, Guests
from fleet_sandbox.http import Request, Response, Service
from fleet_sandbox.world import describe_problems

HOST_ACTIONS = (
    "go-down",
    "come-back",
    "reboot",
    "change-host-key",
    "lose-gpu",
    "add-health-fault",
    "clear-health-fault",
    "add-mount-fault",
    "clear-mount-faults",
    "hang-nvidia-smi",
    "start-gpu-process",
    "end-gpu-process",
    "start-container",
    "end-container",
)


class Control:
    """A request's path names the operation, and its body holds the arguments."""

    def __init__(
        self,
        faults: Faults,
        guests: Guests,
        clouds: Mapping[str, Service],
        leftovers: Callable[[], list[str]],
    ) -> None:
        self._faults, self._guests, self._clouds = faults, guests, clouds
        self._operations: dict[str, Callable[..., object]] = {
            "/add-fault": self._add_fault,
            "/clear-faults": faults.clear,
            "/calls": self._calls,
            "/hosts": lambda: [_describe(guest) for guest in guests],
            "/host": self._act_on_host,
            "/cloud": self._act_on_cloud,
            "/leftovers": leftovers,
        }

    def handle(self, request: Request) -> Response:
        if request.path not in self._operations:
            return _reply(404, f"There is no {request.path}; use one of {', '.join(self._operations)}.")
        try:
            operation = validate_call(self._operations[request.path])
            return _reply(200, operation(**json.loads(request.body or b"{}")))
        except ValidationError as error:
            return _reply(400, f"These arguments are not valid:\n{describe_problems(error)}")
        except ValueError as error:
            return _reply(400, str(error))

    def _add_fault(self, fault: dict[str, Any]) -> object:
        return self._faults.add(**fault).model_dump()

    def _calls(self) -> object:
        return [{each.name: getattr(call, each.name) for each in fields(call)} for call in self._faults.calls]

    def _act_on_host(self, host: str, action: str, arguments: dict[str, Any]) -> object:
        if (guest := self._guests.get(host)) is None:
            raise ValueError(f"There is no host {host}; `pulumi-fleet sandbox-control hosts` lists them.")
        if action not in HOST_ACTIONS:
            raise ValueError(f"A host cannot {action}; use one of {', '.join(HOST_ACTIONS)}.")
        return validate_call(getattr(guest, action.replace("-", "_")))(**arguments)

    def _act_on_cloud(self, cloud: str, action: str, arguments: dict[str, Any]) -> object:
        if cloud not in self._clouds:
            raise ValueError(f"There is no cloud {cloud}; use {' or '.join(self._clouds)}.")
        return self._clouds[cloud].control(action, arguments)


def _describe(guest: Guest) -> dict[str, object]:
    return {
        "name": guest.name,
        "user": guest.user,
        "public_ip": guest.public_ip,
        "private_ip": guest.private_ip,
        "booted": guest.booted,
    }


def _reply(status: int, value: object) -> Response:
    return Response(status, {"Content-Type": "application/json"}, json.dumps(value, default=str).encode())
