"""Adds to a fleet what the SSH config says of its hosts, for a teammate whose own config does not."""

from dataclasses import replace

from pydantic import ValidationError

from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.hosts.ssh.routes import Route, as_exported
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import some
from fleet_provider.spec import Spec
from fleet_provider.spec.exported_route import ExportedRoute


async def with_routes(record: FleetRecord[Spec], reporter: Reporter) -> FleetRecord[Spec]:
    async with open_ssh(record.spec, record.pins) as ssh:
        routes, failures = await each(endpoints(record).values(), ssh.connections.route)
    exported, problems = [], {endpoint.label: str(error) for endpoint, error in failures.items()}
    for route in routes.values():
        if _has_proxy_command(route):
            problems[route.label] = "A ProxyCommand is not exported, as it would run on their computer."
        try:
            if (found := as_exported(route)) != _spelled_out(route.endpoint):
                exported.append(found)
        except ValidationError:
            problems[route.label] = "A host name or user in your SSH config has characters that we refuse."
    if problems:
        cause = next(iter(problems.values()))
        reporter.warn(f"A teammate needs their own SSH config for {some(problems)}. {cause}")
    return replace(record, desired=replace(record.desired, spec=record.spec.with_routes(tuple(exported))))


def _has_proxy_command(route: Route | None) -> bool:
    return route is not None and (bool(route.proxy_command) or _has_proxy_command(route.jump))


def _spelled_out(endpoint: Endpoint) -> ExportedRoute:
    """Returns the route that needs no config."""
    return ExportedRoute(
        name=endpoint.hostname,
        named_port=endpoint.port,
        hostname=endpoint.hostname,
        port=endpoint.port or 22,
        user=endpoint.user,
        jump=_spelled_out(endpoint.jump) if endpoint.jump else None,
    )
