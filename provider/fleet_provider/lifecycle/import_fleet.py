"""Finds a finished fleet that the state lacks, by its tags or claims. Changes nothing."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.keys import keys_for
from fleet_provider.lifecycle.cloud.offers import find_offers, offers_of
from fleet_provider.lifecycle.cloud.read import probe
from fleet_provider.lifecycle.cloud.recovery.adoption import as_found
from fleet_provider.lifecycle.cloud.tracker import ResourceTracker, resources_in
from fleet_provider.lifecycle.concurrency import each, in_thread
from fleet_provider.lifecycle.ssh.check_hosts import assess
from fleet_provider.lifecycle.ssh_access import host_endpoint, open_ssh
from fleet_provider.model.desired import DesiredFleet, StackConfig, wants_cloud, wants_ssh
from fleet_provider.model.identity import Ownership, Progress
from fleet_provider.model.nodes import in_order
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.resources import CloudResources
from fleet_provider.model.wording import some
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.launch.scopes import listing_scopes
from fleet_provider.planning.ownership import EarlierCreate
from fleet_provider.spec import CloudSpec, Spec, SshSpec


@dataclass(frozen=True)
class Found:
    record: FleetRecord[Spec]
    """The record has the id that the nodes carry, and the owner of the desired fleet."""
    ownership: Ownership
    is_as_applied: bool
    """Whether the fleet was last given this spec, apart from settings and secrets."""


async def find(desired: DesiredFleet[Spec]) -> Found:
    """Finds the fleet by its tags or claims. An SSH spec needs no name, as the claims hold it."""
    if wants_ssh(desired):
        return await _by_claims(desired)
    assert wants_cloud(desired)
    return await _by_tags(desired)


async def describe(name: str, config: StackConfig) -> dict[str, Any]:
    """Returns the spec fields that can be read off a cloud fleet's machines. Looks in every region."""
    anything = CloudSpec.model_validate({"name": name, "nodes": 0})
    clouds = Clouds(anything, config)
    regions, unlisted = await each(clouds.backends(), lambda backend: in_thread(clouds[backend].regions))
    scopes = [
        scope for backend in regions for scope in listing_scopes(anything, backend, "", regions[backend])
    ]
    seen, failures = await each(scopes, lambda scope: resources_in(clouds, [scope], name), at_once=16)
    held = sum(seen.values(), CloudResources())
    if not held:
        for error in (*unlisted.values(), *failures.values()):
            raise error
    _only_ownership(name, held, f"any region of {' or '.join(regions)}")
    if not (machines := held.alive):
        raise FleetError(f"{name} has no nodes to read its spec from. Describe it in a fleet file.")
    fields: dict[str, Any] = {
        "name": name,
        "nodes": len(machines),
        "backends": sorted({machine.backend for machine in machines}),
        "regions": sorted({machine.region for machine in machines}),
        "instance_types": sorted({machine.machine_type for machine in machines}),
    }
    if any(machine.placement_group for machine in machines):
        fields["placement"] = "cluster"
    if any(machine.spot for machine in machines):
        fields["spot_policy"] = "spot" if all(machine.spot for machine in machines) else "auto"
    if (reservation := machines[0].reservation) and all(
        machine.reservation == reservation for machine in machines
    ):
        fields["reservation"] = reservation
    kind = (await offers_of(clouds, anything, machines[:1]))[machines[0].id].machine
    wanted = anything.resources
    if (
        kind.arch != wanted.cpu.arch
        or kind.cpus not in wanted.cpu.count
        or kind.memory_gb not in wanted.memory
    ):
        fields["resources"] = {"cpu": {"arch": kind.arch, "count": "1.."}, "memory": "0GB.."}
    return fields


async def _by_tags(desired: DesiredFleet[CloudSpec]) -> Found:
    spec, clouds = desired.spec, Clouds(desired.spec, desired.config)
    if not spec.name:
        raise FleetError("A cloud fleet is found by its `name`, so set that. `pulumi-fleet status` shows it.")
    search = await find_offers(clouds, spec)
    held = await resources_in(clouds, search.scopes, desired.name)
    ownership = _only_ownership(
        desired.name, held, some(region for scope in search.scopes for region in scope.regions)
    )
    applied = _applied(desired.name, [anchor.progress for anchor in held.anchors if anchor.progress])
    record = FleetRecord(
        desired,
        ownership.id,
        secrets.token_hex(8),
        scopes=search.scopes,
        keys=keys_for(spec),
        applied=applied,
    )
    tracker = ResourceTracker(clouds, search.scopes, ownership, spec.timeouts.settle)
    record = await as_found(record, tracker, EarlierCreate("adopted", ownership, resources=held), search)
    return Found((await probe(record)).record, ownership, applied == fingerprint(spec))


async def _by_claims(desired: DesiredFleet[SshSpec]) -> Found:
    spec, checks = desired.spec, Checks()
    async with open_ssh(spec, {}) as ssh:
        probes, failures = await each(spec.hosts, lambda host: ssh.hosts.look(host_endpoint(spec, host)))
        checks.add(failures.values())
        seen, pins = assess(ssh, spec, probes, checks), ssh.connections.pins
    claims = {host: probe.claim for host, probe in probes.items() if probe.claim}
    checks.problems += [f"{host.label} belongs to no fleet." for host in probes if host not in claims]
    ownerships = list({claim.ownership.id: claim.ownership for claim in claims.values()}.values())
    if len(ownerships) > 1:
        checks.problems.append(
            f"They belong to several fleets: {some(ownership.fleet for ownership in ownerships)}."
        )
    elif ownerships and spec.name not in (None, ownerships[0].fleet):
        checks.problems.append(f"They belong to the fleet {ownerships[0].fleet}, not to {spec.name}.")
    elif len({claim.num for claim in claims.values()}) < len(claims):
        checks.problems.append("One machine is listed under two names.")
    checks.require("These hosts are not one fleet:")
    (ownership,) = ownerships
    applied = {claim.progress.applied for claim in claims.values()}
    _applied(ownership.fleet, [claim.progress for claim in claims.values()])
    nodes = in_order(
        replace(node, num=claims[host].num, applied=claims[host].progress.applied)
        for host, node in seen.nodes.items()
    )
    record = FleetRecord(
        replace(desired, name=ownership.fleet),
        ownership.id,
        secrets.token_hex(8),
        nodes,
        pins=pins,
        network=seen.network,
    )
    has_users = all(probe.accounts == spec.users.keys() for probe in probes.values())
    # An update does not rewrite the claims of the hosts that stay, so one matching claim is enough.
    return Found(record, ownership, has_users and fingerprint(spec) in applied)


def _only_ownership(name: str, held: CloudResources, where: str) -> Ownership:
    if not held:
        raise FleetError(f"There is no fleet named {name} in {where}. Check the name and the credentials.")
    ownership, *others = held.ownerships
    if others:
        raise FleetError(
            f"Several fleets are named {name}. Give `regions` in a fleet file, or use adopt=True."
        )
    return ownership


def _applied(name: str, signs: Sequence[Progress]) -> str:
    if not all(sign.finished for sign in signs):
        raise FleetError(f"The create of {name} has not finished. Its owner's next `pulumi up` finishes it.")
    return signs[0].applied if signs else ""
