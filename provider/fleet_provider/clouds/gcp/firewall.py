"""Makes, lists and removes the fleet's firewall rules. A rule's description says whose it is."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from fleet_provider.clouds.gcp.api import Api, Request, each, time_of
from fleet_provider.clouds.gcp.errors import NotFound
from fleet_provider.clouds.gcp.network import Subnet, host_project
from fleet_provider.clouds.gcp.paths import path_of
from fleet_provider.clouds.gcp.tags import (
    PREFIX,
    Description,
    describe,
    name_taken,
    read_own_description,
)
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Holder, Ownership, Progress
from fleet_provider.model.resources import SupportResource
from fleet_provider.spec import CloudSpec, GcpOptions

if TYPE_CHECKING:
    from google.cloud import compute_v1

Rule = dict[str, Any]


def network_tag(fleet: str) -> str:
    return f"{PREFIX}{fleet}-node"


def anchor_name(fleet: str) -> str:
    return f"{PREFIX}{fleet}-internal"


def lock_name(fleet: str) -> str:
    return f"{PREFIX}{fleet}-lock"


def rules_for(fleet: str, spec: CloudSpec, first: Subnet, extra: tuple[Subnet, ...]) -> Iterator[Rule]:
    """Yields the fleet's rules, the anchor first. A RoCE network takes no rules."""
    tag = network_tag(fleet)
    common = {"direction": "INGRESS", "disabled": False, "target_tags": [tag], "network": first.network}
    everything = common | {"allowed": [{"I_p_protocol": "all"}]}
    yield everything | {"name": anchor_name(fleet), "source_tags": [tag]}
    allowed = [{"I_p_protocol": "tcp", "ports": list(dict.fromkeys(["22", *map(str, spec.ports)]))}]
    sources = list(spec.source_ranges)
    yield common | {"name": f"{PREFIX}{fleet}-ingress", "allowed": allowed, "source_ranges": sources}
    # Source tags match only a machine's first interface.
    for index, subnet in enumerate(extra, start=1):
        name = f"{PREFIX}{fleet}-nic{index}"
        yield everything | {"name": name, "network": subnet.network, "source_ranges": [subnet.cidr]}


class Firewalls:
    def __init__(self, api: Api, options: GcpOptions) -> None:
        self._api = api
        self._options = options
        self._given_ids: set[str] = set()

    @property
    def _host(self) -> str:
        return host_project(self._options, self._api)

    def open(
        self, ownership: Ownership, progress: Progress, rules: list[Rule]
    ) -> tuple[SupportResource, ...]:
        anchor = self._ensure_rule(rules[0], Description(ownership, self._api.project, progress))
        others = each(
            lambda rule: self._ensure_rule(rule, Description(ownership, self._api.project)), rules[1:]
        )
        return (anchor, *others)

    def find(self, fleet: str | None) -> tuple[SupportResource, ...]:
        listed = self._api.items("Firewalls.list", project=self._host, filter=f"name eq {PREFIX}.*")
        return tuple(
            rule_resource(rule, description)
            for rule in listed
            if (description := self._description(rule, fleet))
        )

    def write_progress(self, anchor: SupportResource, progress: Progress) -> None:
        """Raises a "conflict" error if another run has taken the fleet over."""
        self._rewrite(
            anchor,
            {anchor.ownership.id, *self._given_ids},
            lambda description: dataclasses.replace(description, progress=progress),
        )

    def set_ownership(self, rule: SupportResource, ownership: Ownership) -> None:
        self._given_ids.add(ownership.id)
        self._rewrite(
            rule,
            {rule.ownership.id, ownership.id},
            lambda description: dataclasses.replace(description, ownership=ownership),
        )

    def remove(self, rule: SupportResource) -> None:
        """Leaves alone a rule that was made anew or now carries another id, as names are used again."""
        where = {"project": self._host, "firewall": rule.id}
        with suppress(NotFound):
            found = self._api.get("Firewalls.get", **where)
            description = self._description(found, rule.ownership.fleet)
            is_same = rule.created_at in (None, time_of(found.creation_timestamp))
            if is_same and description and description.ownership.id == rule.ownership.id:
                self._api.write("Firewalls.delete", self._by_id(found))

    def anchor_description(self, fleet: str) -> Description | None:
        found = self._api.find("Firewalls.get", project=self._host, firewall=anchor_name(fleet))
        return self._description(found, fleet) if found else None

    def _ensure_rule(self, rule: Rule, description: Description) -> SupportResource:
        where = {"project": self._host, "firewall": rule["name"]}
        found = self._api.find("Firewalls.get", **where)
        if found is None:
            body = rule | {"description": describe(description)}
            if self._api.insert("Firewalls.insert", {"project": self._host, "firewall_resource": body}):
                return SupportResource(
                    "gcp",
                    "firewall",
                    rule["name"],
                    description.ownership,
                    "",
                    description.progress,
                    network=rule["network"],
                )
            found = self._api.get("Firewalls.get", **where)
        present = self._description(found, description.ownership.fleet)
        if present is None or present.ownership.id != description.ownership.id:
            raise name_taken(rule["name"], present)
        if path_of(found.network) != rule["network"]:
            why = f"The fleet is on {path_of(found.network)} and cannot also use {rule['network']}."
            raise CloudError("request", "ForeignSubnetwork", f"{why} Name subnets of one network.")
        if not _in_line(found, rule):
            fields = {
                key: value for key, value in rule.items() if key not in ("name", "network", "direction")
            }
            self._api.write("Firewalls.patch", self._by_id(found) | {"firewall_resource": fields})
        return rule_resource(found, present)

    def _rewrite(
        self, rule: SupportResource, ids: set[str], change: Callable[[Description], Description]
    ) -> None:
        # Ownership and progress share one field, so each write starts from a fresh read.
        where = {"project": self._host, "firewall": rule.id}

        def prepare() -> Request | None:
            found = self._api.peek("Firewalls.get", **where)
            description = self._description(found, rule.ownership.fleet)
            if description is None or description.ownership.id not in ids:
                raise name_taken(rule.id, description)
            if (changed := change(description)) == description:
                return None
            return self._by_id(found) | {"firewall_resource": {"description": describe(changed)}}

        self._api.edit("Firewalls.patch", prepare)

    def _by_id(self, rule: "compute_v1.Firewall") -> dict[str, Any]:
        """Names a rule by its numeric id, so that a late call cannot change a later rule of the same name."""
        return {"project": self._host, "firewall": str(rule.id)}

    def _description(self, rule: "compute_v1.Firewall", fleet: str | None) -> Description | None:
        return read_own_description(rule, fleet, self._api.project_names)


def _in_line(found: "compute_v1.Firewall", rule: Rule) -> bool:
    allowed = [(entry.I_p_protocol, list(entry.ports)) for entry in found.allowed]
    lists = [field for field in ("source_ranges", "source_tags", "target_tags") if field in rule]
    return (
        not found.disabled
        and allowed == [(entry["I_p_protocol"], entry.get("ports", [])) for entry in rule["allowed"]]
        and all(set(getattr(found, field)) == set(rule[field]) for field in lists)
    )


def rule_resource(rule: "compute_v1.Firewall", description: Description) -> SupportResource:
    found = SupportResource(
        "gcp",
        "firewall",
        rule.name,
        description.ownership,
        "",
        created_at=time_of(rule.creation_timestamp),
        network=path_of(rule.network),
    )
    if rule.name != lock_name(description.ownership.fleet):
        return dataclasses.replace(found, progress=description.progress)
    # A damaged holder never renews, so that its lock can be broken.
    return dataclasses.replace(
        found, kind="lock", id=str(rule.id), holder=description.holder or Holder("", "", "", 0)
    )
