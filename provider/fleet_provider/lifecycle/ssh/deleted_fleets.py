"""Remembers which fleets this computer deleted, since a delete leaves its claim on a host that is down."""

from collections.abc import Mapping

from fleet_provider.lifecycle.store.pending import Attempts, Pending
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Claim
from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import SshHost, SshSpec


def note_deleted(record: FleetRecord[SshSpec]) -> None:
    _note(record.id).begin(hosts=record.spec.hosts, deleted=True)


def gone_fleets(desired: DesiredFleet[SshSpec], claims: Mapping[SshHost, Claim]) -> set[str]:
    """Returns the ids of this fleet's predecessors, and of its owner's fleets that this computer deleted."""
    own = [claim for claim in claims.values() if claim.ownership.owner_key == desired.owner.key]
    ids = {claim.ownership.id for claim in own}
    noted = {name: {host.label for host in (_note(name).attempts() or Attempts()).hosts} for name in ids}
    # A claim on a host that the delete did not list means that another copy of the state still has the fleet.
    ids -= {claim.ownership.id for claim in own if claim.host not in noted[claim.ownership.id]}
    return ids | set(desired.predecessors)


def _note(create_id: str) -> Pending:
    return Pending(f"deleted-{create_id}")
