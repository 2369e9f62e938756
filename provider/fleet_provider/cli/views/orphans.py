"""What `orphans` prints and asks."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime

import typer

from fleet_provider.actions.census import take_census, warn_of_unread
from fleet_provider.actions.stack_config import stack_config
from fleet_provider.cli.console import confirm, print_json, print_table, progress, warn
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.recovery.orphans import Search
from fleet_provider.lifecycle.cloud.teardown import describe
from fleet_provider.model.wording import bulleted, counted, dollars
from fleet_provider.planning.orphans import Census, Orphan, in_a_stack, named, orphans_in
from fleet_provider.planning.preview.hourly_cost import Cost
from fleet_provider.spec import CloudSpec

_REMEDIES = {
    "finished": "To keep a finished fleet, declare it with its name and adopt=True.",
    "creating": "A fleet that is `creating` showed a sign of life just now. Leave it to its run.",
    "unknown": "A fleet that is `unknown` may be in a stack that could not be read.",
}
_ELSEWHERE = "A fleet whose state is in another backend looks like an orphan too."


def show(spec: CloudSpec, *, as_json: bool) -> None:
    search, census, found = _find(spec)
    costs = [asyncio.run(search.cost(orphan)) for orphan in found]
    if as_json:
        rows = [_as_json(orphan, cost) for orphan, cost in zip(found, costs, strict=True)]
        print_json({"orphans": rows, "unread_stacks": census.unread, "unsearched": search.unsearched})
        return
    accounts = " and ".join(dict.fromkeys(f"{one.backend} {one.account}" for one in search.scopes))
    if not found:
        typer.echo(f"No orphans in {accounts}.")
        return
    headings = ("FLEET", "OWNER", "STATUS", "NODES", "AGE", "PER HOUR")
    print_table(headings, map(_row, found, costs), right=headings[3:])
    remedies = [text for status, text in _REMEDIES.items() if any(one.status == status for one in found)]
    if any(one.status in ("finished", "unfinished") for one in found):
        remedies.append("To delete one: pulumi-fleet orphans --delete FLEET")
    typer.echo("\n".join(["", f"Searched {accounts}.", _ELSEWHERE, *remedies]), err=True)


def delete(spec: CloudSpec, names: Sequence[str], *, force: bool, yes: bool, as_json: bool) -> None:
    search, census, found = _find(spec)
    chosen = list(dict.fromkeys(named(name, found, search.seen, census) for name in names))
    for orphan in chosen:
        _check(search, census, orphan, force=force, asks=not yes)
    for orphan in chosen:
        heading = f"This deletes {orphan.ownership.fleet}, of {orphan.ownership.owner}, and its disks:"
        warn(bulleted(heading, describe(orphan.resources)))
    confirm(f"Delete {counted(len(chosen), 'fleet')}?", yes=yes)
    # Time has passed, in which a stack may have saved one of them.
    census = take_census()
    if saved := [in_a_stack(one.ownership, census) for one in chosen if one.ownership.id in census.stacks]:
        raise FleetError("\n".join(saved))
    for orphan in chosen:
        with progress(f"deleting {orphan.ownership.fleet}") as reporter:
            asyncio.run(search.delete(orphan, reporter, force=force))
        typer.echo(f"Deleted {orphan.ownership.fleet}.", err=as_json)
    if as_json:
        print_json({"deleted": [{"fleet": one.ownership.fleet, "id": one.ownership.id} for one in chosen]})


def _find(spec: CloudSpec) -> tuple[Search, Census, list[Orphan]]:
    config = stack_config(None)
    # The clouds come first, so that a create which ends meanwhile is in its stack.
    with progress("searching the clouds") as reporter:
        began, search = time.time(), asyncio.run(Search.run(spec, config))
        reporter.status("reading the stacks")
        census = take_census()
    for place, why in search.unsearched.items():
        warn(f"Could not search {place}. {why}")
    warn_of_unread(census)
    return search, census, orphans_in(search.seen, census, began, spec.timeouts.takeover)


def _check(search: Search, census: Census, orphan: Orphan, *, force: bool, asks: bool) -> None:
    name, override = orphan.ownership.fleet, "Nothing was deleted. To go ahead regardless, add --force."
    if census.may_hide(orphan.ownership) and not force:
        raise FleetError(f"{name} may be in a stack that could not be read. {override}")
    with progress(f"looking at {name}") as reporter:
        use = asyncio.run(search.examine(orphan, reporter))
    if use.in_use and not force:
        raise FleetError(bulleted("These nodes are in use:", use.in_use, override))
    if use.in_use:
        warn(bulleted("These nodes are in use:", use.in_use))
    if unchecked := use.unseen + use.dead:
        heading = "Cannot tell whether these nodes are in use:"
        remedy = "To have them checked, give --identity-file, and perhaps --user."
        # It may be a live fleet from another backend, and under --yes nobody reads a warning in time.
        if use.unseen and not (asks or force or orphan.status == "unfinished"):
            raise FleetError(bulleted(heading, unchecked, f"{remedy}\n{override}", most=5))
        warn(bulleted(heading, unchecked, remedy, most=5))


def _row(orphan: Orphan, cost: Cost) -> tuple[object, ...]:
    price = "unknown" if cost.per_hour is None else dollars(cost.per_hour)
    if cost.reserved_nodes:
        price = "reserved" if cost.per_hour == 0 else f"{price} + reserved"
    owner = orphan.ownership.owner.removeprefix("organization/")
    return (
        orphan.ownership.fleet,
        owner,
        orphan.status,
        len(orphan.resources.alive),
        _age(orphan.since),
        price,
    )


def _age(since: datetime | None) -> str | None:
    if since is None:
        return None
    minutes = max(0, int((datetime.now(UTC) - since).total_seconds() // 60))
    if minutes < 120:
        return f"{minutes}m"
    return f"{minutes // 60}h" if minutes < 48 * 60 else f"{minutes // (24 * 60)}d"


def _as_json(orphan: Orphan, cost: Cost) -> dict[str, object]:
    ownership, held = orphan.ownership, orphan.resources
    machines = [
        {"kind": "machine", "backend": one.backend, "region": one.region, "id": one.id}
        for one in held.machines
        if one.state != "ended"
    ]
    support_resources = [
        {"kind": one.kind, "backend": one.backend, "region": one.region or None, "id": one.id}
        for one in held.support_resources
    ]
    return {
        "fleet": ownership.fleet,
        "id": ownership.id,
        "owner": ownership.owner,
        "status": orphan.status,
        "since": orphan.since and orphan.since.isoformat(),
        "price_per_hour": cost.per_hour,
        "reserved_nodes": cost.reserved_nodes,
        "resources": machines + support_resources,
    }
