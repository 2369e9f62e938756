"""Reads a machine's host keys and console through Google's API."""

from typing import Any

from fleet_provider.clouds.backoff import with_backoff
from fleet_provider.clouds.console import host_keys_in, public_keys_in
from fleet_provider.clouds.gcp.api import Api
from fleet_provider.clouds.gcp.errors import NotFound
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.resources import Machine

_CONSOLE_BYTES = 1024 * 1024  # All that Google keeps: drivers print much after cloud-init's keys.


def host_keys(api: Api, machine: Machine) -> tuple[str, ...]:
    try:
        attributes = _ask(api, "Instances.get_guest_attributes", machine, query_path="hostkeys/")
    except CloudError as error:
        if error.kind not in ("permission", "request"):
            raise
        attributes = None  # An organisation can turn guest attributes off.
    entries = attributes.query_value.items if attributes else ()
    published = public_keys_in("".join(f"{entry.key} {entry.value}\n" for entry in entries))
    return published or host_keys_in(console(api, machine))


def console(api: Api, machine: Machine) -> str:
    output = _ask(api, "Instances.get_serial_port_output", machine, port=1, start=-_CONSOLE_BYTES)
    return str(output.contents) if output else ""


def _ask(api: Api, method: str, machine: Machine, **request: Any) -> Any | None:
    """Returns None while there is nothing to read. It does not wait for a machine that is not running."""

    def attempt() -> Any | None:
        try:
            return api.peek(method, zone=machine.zone, instance=machine.uid or machine.id, **request)
        except CloudError as error:
            if isinstance(error, NotFound) or error.code == "resourceNotReady":
                return None
            raise

    return with_backoff(attempt)
