"""Which fleets the stacks of Pulumi's backend have. Ids are no secret, so this needs no passphrase."""

from concurrent.futures import ThreadPoolExecutor

from fleet_provider.cli.console import warn
from fleet_provider.engine import stacks
from fleet_provider.errors import FleetError
from fleet_provider.planning.orphans import EVERY_STACK, Census


def take_census() -> Census:
    try:
        names = stacks.stack_names(every_project=True)
    except FleetError as error:
        return Census({}, {EVERY_STACK: str(error)})
    with ThreadPoolExecutor(4) as pool:
        found = dict(zip(names, pool.map(_ids_in, names), strict=True))
    return Census(
        {one: name for name, ids in found.items() if isinstance(ids, list) for one in ids},
        {name: str(error) for name, error in found.items() if isinstance(error, FleetError)},
    )


def warn_of_unread(census: Census) -> None:
    for name, why in census.unread.items():
        warn(f"Could not read {'any stack' if name == EVERY_STACK else f'the stack {name}'}. {why}")


def _ids_in(stack: str) -> list[str] | FleetError:
    try:
        return [str(one.get("id")) for one in stacks.fleet_resources(stack, secrets=False)]
    except FleetError as error:
        return error
