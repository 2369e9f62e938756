"""Lists the fleets and volumes in every stack of Pulumi's backend, by their ids, which are not secret."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace

from fleet_provider.engine.exported import export, fleets_among, hides_mounts, mounted_by, name_of
from fleet_provider.engine.pulumi_cli import stacks
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.backends import backend_of_volume
from fleet_provider.planning.orphans import EVERY_STACK, Census


def take_census() -> Census:
    try:
        names, visible = stacks.stack_names(every_project=True), _visible_stacks()
    except FleetError as error:
        return Census({}, {EVERY_STACK: str(error)})
    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(copy_context().run, _census_of, name) for name in names]
        found = [done.result() for done in attempts]
    return replace(
        visible,
        stacks={key: value for one in found for key, value in one.stacks.items()},
        unread={key: value for one in found for key, value in one.unread.items()},
        volumes={key: value for one in found for key, value in one.volumes.items()},
        mounts={key: value for one in found for key, value in one.mounts.items()},
        unread_mounts=[name for one in found for name in one.unread_mounts],
    )


def warn_of_unread(census: Census, reporter: Reporter) -> None:
    for name, why in census.unread.items():
        reporter.warn(f"Could not read {'any stack' if name == EVERY_STACK else f'the stack {name}'}. {why}")


def _visible_stacks() -> Census:
    """Returns which stacks we can see. Pulumi Cloud hides those that you may not read."""
    login = stacks.run_pulumi("whoami", "--json")
    # A self-hosted Pulumi Cloud may give no URL, and a self-managed backend gives its bucket or folder.
    if login.get("url", "").partition(":")[0] not in ("", "http", "https"):
        return Census({})
    listed = stacks.run_pulumi("stack", "ls", "--json", "--all", "--fully-qualify-stack-names")
    # For a team's or an organization's token, `user` is the organization.
    own = () if login.get("tokenInformation") else (login["user"],)
    return Census({}, listed={stack["name"] for stack in listed}, complete=own)


def _census_of(stack: str) -> Census:
    try:
        resources = export(stack)
    except FleetError as error:
        return Census({}, {stack: str(error)})
    if any(map(hides_mounts, fleets_among(resources))):
        with suppress(FleetError):
            resources = export(stack, secrets=True)
    fleets = list(fleets_among(resources))
    ids = (str(saved.get("id")) for saved in resources)
    return Census(
        # An update that takes over an imported fleet gives it a new id, and cannot change the resource's.
        {str(fleet["outputs"].get("create_id") or fleet.get("id")): stack for fleet in fleets},
        volumes={volume: stack for volume in ids if backend_of_volume(volume)},
        mounts={volume: f"{stack}/{name_of(fleet)}" for fleet in fleets for volume in mounted_by(fleet)},
        unread_mounts=[stack] if any(map(hides_mounts, fleets)) else [],
    )
