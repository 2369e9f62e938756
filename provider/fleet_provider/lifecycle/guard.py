"""Keeps a node that is in use, or that we cannot look at, from being removed."""

import os
from collections.abc import Mapping, Sequence

from fleet_provider.errors import FleetError
from fleet_provider.hosts.endpoint import Endpoint, HostError
from fleet_provider.lifecycle.access import Ssh, by_any
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.waiting import each
from fleet_provider.planning.usage import Clearance, Sighting, sighting
from fleet_provider.planning.wording import bulleted
from fleet_provider.spec import FleetSpec

_OVERRIDE = "To go ahead regardless, set force_destroy=True or PULUMI_FLEET_FORCE=1."


def is_forced(spec: FleetSpec) -> bool:
    return spec.force_destroy or os.environ.get("PULUMI_FLEET_FORCE", "").lower() in ("1", "true", "yes")


async def sight(ssh: Ssh, logins: Mapping[str, Sequence[Endpoint]], claim_id: str | None) -> list[Sighting]:
    """`logins` is by node name. `claim_id` is None for cloud nodes, which end with all that runs on them."""
    surveys, failures = await each(logins, lambda name: by_any(logins[name], ssh.hosts.look))
    sightings = [failed_sighting(name, error) for name, error in failures.items()]
    for name, survey in surveys.items():
        is_anothers = claim_id is not None and survey.claim is not None and survey.claim.stamp.id != claim_id
        sightings.append(Sighting(name) if is_anothers else sighting(name, survey, ends_machine=not claim_id))
    return sightings


def judge(found: Clearance, checks: Checks) -> None:
    if found.in_use:
        checks.problems.append(bulleted("These nodes are in use:", found.in_use, _OVERRIDE))
    if found.unseen:
        heading = "Cannot tell whether these nodes are in use:"
        checks.unchecked.append(bulleted(heading, found.unseen, _OVERRIDE))


def is_silence(error: FleetError) -> bool:
    return isinstance(error, HostError) and error.kind == "unreachable"


def failed_sighting(name: str, error: FleetError) -> Sighting:
    return Sighting(name, silent=str(error)) if is_silence(error) else Sighting(name, hidden=str(error))
