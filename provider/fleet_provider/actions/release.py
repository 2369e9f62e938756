"""Frees an SSH host from the claim of a fleet that is gone."""

from dataclasses import dataclass

from fleet_provider.actions.callbacks import Confirm, require_consent
from fleet_provider.actions.census import take_census, warn_of_unread
from fleet_provider.actions.threads import read_in_thread
from fleet_provider.engine.pulumi_cli import stacks
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh import release as ssh_release
from fleet_provider.model.identity import Claim, Ownership
from fleet_provider.model.wording import bulleted, some
from fleet_provider.spec import SshSpec


@dataclass(frozen=True)
class Release:
    host: str
    ownership: Ownership | None
    """The fleet whose claim was removed, or None if the host had no claim."""


async def release_host(spec: SshSpec, reporter: Reporter, confirm: Confirm | None, *, force: bool) -> Release:
    """Removes the claim from the spec's only host."""
    host = spec.hosts[0].label
    hold = await ssh_release.examine(spec, reporter)
    if isinstance(hold, ssh_release.Unclaimed):
        if hold.mounts:
            reporter.warn(bulleted(f"{host} still has the mounts of a fleet that it has left:", hold.mounts))
        if hold.mounts or hold.accounts:
            steps = ["unmount them"] * bool(hold.mounts) + [_locking(hold)] * bool(hold.accounts)
            require_consent(confirm, f"{', and '.join(steps).capitalize()}?")
            await ssh_release.remove_leftovers(spec, hold)
        return Release(host, None)
    ownership = hold.claim.ownership
    heading = f"{host} belongs to the fleet {ownership.fleet} of {ownership.owner}."
    objections = [
        *(f"It is in use: {work}" for work in hold.use.in_use),
        *(f"It may be in use: {doubt}" for doubt in hold.use.unseen),
        *await _stack_objections(hold.claim, reporter),
    ]
    if objections and not force:
        override = "Nothing was changed. To go ahead regardless, add --force."
        raise FleetError(bulleted(heading, objections, override))
    reporter.warn(bulleted(heading, objections))
    require_consent(
        confirm, f"Remove that claim and its env file{f', and {_locking(hold)}' * bool(hold.accounts)}?"
    )
    await ssh_release.release(spec, hold, force=force)
    return Release(host, ownership)


def _locking(hold: ssh_release.Hold | ssh_release.Unclaimed) -> str:
    return f"lock out {some(sorted(hold.accounts))} and end their processes"


async def _stack_objections(claim: Claim, reporter: Reporter) -> list[str]:
    """Returns a sentence if some stack still lists the host, or may."""
    census = await read_in_thread(take_census)
    warn_of_unread(census, reporter)
    if (stack := census.stacks.get(claim.ownership.id)) is None:
        return ["It may be in a stack that could not be read."] if census.may_hide(claim.ownership) else []
    # A live fleet is no objection in itself: a host that was down when it was removed keeps its claim.
    try:
        fleets = await read_in_thread(stacks.fleets_in, stack)
    except FleetError as error:
        return [f"The stack {stack} has that fleet, and may list this host. {error}"]
    records = [fleet.record for fleet in fleets if fleet.record.id == claim.ownership.id]
    if any(node.host.lower() == claim.host.lower() for record in records for node in record.nodes):
        return [f"The stack {stack} lists it. Remove it from that program, or destroy the fleet."]
    return []
