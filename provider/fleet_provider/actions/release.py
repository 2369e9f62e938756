"""What `release` prints and asks."""

import asyncio

import typer

from fleet_provider.actions.census import take_census, warn_of_unread
from fleet_provider.cli.console import confirm, print_json, progress, warn
from fleet_provider.engine.pulumi_cli import stacks
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.ssh import release as ssh_release
from fleet_provider.model.identity import Claim
from fleet_provider.model.wording import bulleted
from fleet_provider.spec import SshSpec


def release(spec: SshSpec, *, force: bool, yes: bool, as_json: bool) -> None:
    host = spec.hosts[0].label
    with progress(f"looking at {host}") as reporter:
        hold = asyncio.run(ssh_release.examine(spec, reporter))
    ownership = hold.claim.ownership if hold else None
    if hold and ownership:
        heading = f"{host} belongs to the fleet {ownership.fleet} of {ownership.owner}."
        objections = [
            *(f"It is in use: {one}" for one in hold.use.in_use),
            *(f"It may be in use: {one}" for one in hold.use.unseen),
            *_owners(hold.claim),
        ]
        if objections and not force:
            override = "Nothing was changed. To go ahead regardless, add --force."
            raise FleetError(bulleted(heading, objections, override))
        warn(bulleted(heading, objections))
        confirm("Remove that claim and its env file?", yes=yes)
        asyncio.run(ssh_release.release(spec, hold, force=force))
    if as_json:
        released = ownership and {"fleet": ownership.fleet, "id": ownership.id, "owner": ownership.owner}
        print_json({"host": host, "released": released})
    else:
        typer.echo(f"Released {host}." if hold else f"{host} has no claim.")


def _owners(claim: Claim) -> list[str]:
    """A host that was down when its fleet let it go keeps the id of a fleet that lives on."""
    census = take_census()
    warn_of_unread(census)
    if (stack := census.stacks.get(claim.ownership.id)) is None:
        return ["It may be in a stack that could not be read."] if census.may_hide(claim.ownership) else []
    try:
        records = [one.record for one in stacks.fleets_in(stack) if one.record.id == claim.ownership.id]
    except FleetError as error:
        return [f"The stack {stack} has that fleet, and may list this host. {error}"]
    if any(node.host.lower() == claim.host.lower() for record in records for node in record.nodes):
        return [f"The stack {stack} lists it. Remove it from that program, or destroy the fleet."]
    return []
