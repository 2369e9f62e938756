"""Tries what the adapter assumes of Compute Engine, and Google's documents do not confirm."""

import secrets
from functools import partial

from fleet_provider.clouds.assumptions import Assumption, Subject, refusal_of, require
from fleet_provider.clouds.gcp.api import Api, Request
from fleet_provider.clouds.gcp.errors import NotFound
from fleet_provider.clouds.gcp.machines import by_id
from fleet_provider.clouds.gcp.paths import name_of, part_of
from fleet_provider.clouds.gcp.tags import ID_LABEL

_OUTDATED_FINGERPRINT = "AAAAAAAAAAA="


def assumptions(api: Api) -> dict[str, Assumption]:
    checks = {
        "machine-ids": _machine_ids,
        "anchor-id": _anchor_id,
        "repeated-request": _repeated_request,
        "outdated-write": _outdated_write,
        "machine-parts": _machine_parts,
    }
    return {name: partial(check, api) for name, check in checks.items()}


def _machine_ids(api: Api, subject: Subject) -> str:
    """The adapter takes "not found" for "gone", which is right only if Google knows a VM by its id."""
    running, ended = subject.running, subject.ended
    found = api.find("Instances.get", zone=running.zone, instance=running.uid)
    require(found and found.name == running.id, f"Google does not find {running.id} by its numeric id.")
    write = _same_labels(api, subject)
    api.write("Instances.set_labels", write)
    error = refusal_of(
        lambda: api.write("Instances.set_labels", {**write, "zone": ended.zone, "instance": ended.uid}),
        "a write to the id of a deleted VM",
    )
    require(isinstance(error, NotFound), f"A write to a deleted VM got an unexpected answer. {error}")
    return "A VM is read and written by its numeric id, and a deleted one is not found."


def _anchor_id(api: Api, subject: Subject) -> str:
    write = _same_description(api, subject)
    found = api.find("Firewalls.get", project=write["project"], firewall=write["firewall"])
    require(found and found.name == subject.anchor.id, f"Google does not find {subject.anchor.id} by its id.")
    api.write("Firewalls.patch", write)
    return "A firewall rule is read and written by its numeric id."


def _repeated_request(api: Api, subject: Subject) -> str:
    write, token = _same_description(api, subject), secrets.token_hex(16)
    first, second = (api.write("Firewalls.patch", write, token).name for _ in range(2))
    require(first == second, "Google carried out a request twice, although both had the same request id.")
    return "A request that is sent again gets its first answer."


def _outdated_write(api: Api, subject: Subject) -> str:
    writes = [_same_labels(api, subject, _OUTDATED_FINGERPRINT), _same_labels(api, subject)]
    # `edit` takes the second only if Google refuses the first with an error that the adapter retries.
    api.edit("Instances.set_labels", lambda: writes.pop(0) if writes else None)
    require(not writes, "Google accepted labels with an outdated fingerprint.")
    return "A write that rests on an outdated read is refused, and tried again."


def _machine_parts(api: Api, subject: Subject) -> str:
    """No search for leftovers lists disks, as they should end with their VM."""
    running = subject.running
    disks = api.get("Instances.get", zone=running.zone, instance=running.id).disks
    require(disks and all(disk.auto_delete for disk in disks), f"A disk of {running.id} would outlive it.")
    boot = api.get("Disks.get", zone=running.zone, disk=name_of(disks[0].source))
    require(
        boot.labels.get(ID_LABEL) == running.ownership.id,
        f"The disk of {running.id} lacks the fleet's labels.",
    )
    return "Disks carry the fleet's labels, and end with their VM."


def _same_labels(api: Api, subject: Subject, fingerprint: str = "") -> Request:
    instance = api.get("Instances.get", zone=subject.running.zone, instance=subject.running.id)
    body = {"labels": dict(instance.labels), "label_fingerprint": fingerprint or instance.label_fingerprint}
    return {**by_id(instance), "instances_set_labels_request_resource": body}


def _same_description(api: Api, subject: Subject) -> Request:
    host = part_of(subject.anchor.network, "projects")
    rule = api.get("Firewalls.get", project=host, firewall=subject.anchor.id)
    return {"project": host, "firewall": str(rule.id), "firewall_resource": {"description": rule.description}}
