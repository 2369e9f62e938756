"""Lists the fleet ids in every stack of Pulumi's backend. Ids are not secret, so no passphrase is needed."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from fleet_provider.engine.pulumi_cli import stacks
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.planning.orphans import EVERY_STACK, Census


def take_census() -> Census:
    try:
        names, visible = stacks.stack_names(every_project=True), _visible_stacks()
    except FleetError as error:
        return Census({}, {EVERY_STACK: str(error)})
    with ThreadPoolExecutor(4) as pool:
        found = dict(zip(names, pool.map(_ids_in, names), strict=True))
    return replace(
        visible,
        stacks={fleet: name for name, ids in found.items() if isinstance(ids, list) for fleet in ids},
        unread={name: str(error) for name, error in found.items() if isinstance(error, FleetError)},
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


def _ids_in(stack: str) -> list[str] | FleetError:
    try:
        return [str(fleet.get("id")) for fleet in stacks.fleet_resources(stack, secrets=False)]
    except FleetError as error:
        return error
