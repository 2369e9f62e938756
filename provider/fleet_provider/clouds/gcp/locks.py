"""Keeps the fleet's lock as a disabled firewall rule. Its name is unique in a project, its id for ever."""

import contextlib

from fleet_provider.clouds.gcp.api import Api, Request
from fleet_provider.clouds.gcp.errors import NotFound
from fleet_provider.clouds.gcp.firewall import lock_name, rule_resource
from fleet_provider.clouds.gcp.paths import part_of
from fleet_provider.clouds.gcp.tags import Description, describe, read_description
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Holder, Ownership
from fleet_provider.model.resources import SupportResource


def take(api: Api, ownership: Ownership, holder: Holder, network: str) -> SupportResource | None:
    name = lock_name(ownership.fleet)
    rule = {
        "name": name,
        "network": network,
        "description": describe(Description(ownership, api.project, holder=holder)),
        "direction": "INGRESS",
        "disabled": True,
        # A rule must allow or deny something. No machine has this tag, should anyone enable it.
        "allowed": [{"I_p_protocol": "icmp"}],
        "source_tags": [name],
        "target_tags": [name],
    }
    try:
        made = api.write(
            "Firewalls.insert", {"project": part_of(network, "projects"), "firewall_resource": rule}
        )
    except CloudError as error:
        if error.kind != "conflict":
            raise
        return _read(api, ownership.fleet, network)
    return SupportResource("gcp", "lock", str(made.target_id), ownership, "", network=network, holder=holder)


def renew(api: Api, lock: SupportResource, holder: Holder) -> bool:
    description = describe(Description(lock.ownership, api.project, holder=holder))
    try:
        api.write("Firewalls.patch", {**_by_id(lock), "firewall_resource": {"description": description}})
    except NotFound:
        return False
    return True


def remove(api: Api, lock: SupportResource) -> None:
    with contextlib.suppress(NotFound):
        api.write("Firewalls.delete", _by_id(lock))


def _read(api: Api, fleet: str, network: str) -> SupportResource | None:
    name, host = lock_name(fleet), part_of(network, "projects")
    if (found := api.find("Firewalls.get", project=host, firewall=name)) is None:
        return None
    stored = read_description(found.description, fleet)
    if stored and stored.project in api.project_names:
        return rule_resource(found, stored)
    why = (
        f"is the lock of a fleet in project {stored.project}. Give this fleet another `name`."
        if stored
        else "has the name of the fleet's lock, but not its description. Delete that rule."
    )
    raise CloudError("conflict", "alreadyExists", f"The firewall rule {name} in project {host} {why}")


def _by_id(lock: SupportResource) -> Request:
    return {"project": part_of(lock.network, "projects"), "firewall": lock.id}
