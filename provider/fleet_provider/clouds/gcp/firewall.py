"""The fleet's firewall rules and placement policies. Their stamps are in their descriptions."""

import dataclasses
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from fleet_provider.clouds.gcp.api import Api, Request
from fleet_provider.clouds.gcp.errors import NotFound
from fleet_provider.clouds.gcp.network import Subnet, host_project
from fleet_provider.clouds.gcp.paths import name_of, path_of
from fleet_provider.clouds.gcp.tags import PREFIX, Mark, describe, read_description
from fleet_provider.clouds.gcp.threads import each
from fleet_provider.model.capacity import Offer
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Holder, Ownership, Progress, digest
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
    """The anchor comes first. A RoCE network takes no rules."""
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


class SupportResources:
    def __init__(self, api: Api, options: GcpOptions) -> None:
        self._api = api
        self._options = options
        self._given_ids: set[str] = set()

    @property
    def _host(self) -> str:
        return host_project(self._options, self._api.project)

    def open_firewall(
        self, ownership: Ownership, progress: Progress, rules: list[Rule]
    ) -> tuple[SupportResource, ...]:
        anchor = self._ensure_rule(rules[0], Mark(ownership, self._api.project, progress))
        others = each(lambda rule: self._ensure_rule(rule, Mark(ownership, self._api.project)), rules[1:])
        return (anchor, *others)

    def make_group(self, ownership: Ownership, offer: Offer) -> SupportResource:
        # It is the fixture's id, so it must differ between regions, and the zone's own name may not fit.
        name = f"{PREFIX}{ownership.fleet}-{digest(offer.zone)[:8]}"
        policy = {
            "name": name,
            "description": describe(Mark(ownership, self._api.project)),
            "group_placement_policy": {"collocation": "COLLOCATED"},
        }
        if not self._insert(
            "ResourcePolicies.insert", {"region": offer.region, "resource_policy_resource": policy}
        ):
            found = self._api.get("ResourcePolicies.get", region=offer.region, resource_policy=name)
            mark = self._mark(found, ownership.fleet)
            if mark is None or (self._anchor_mark(ownership.fleet) or mark).ownership.id != ownership.id:
                raise _taken(name, mark)
        return SupportResource("gcp", "placement", name, ownership, offer.region)

    def rules(self, fleet: str | None) -> tuple[SupportResource, ...]:
        listed = self._api.items("Firewalls.list", project=self._host, filter=f"name eq {PREFIX}.*")
        return tuple(rule_resource(rule, mark) for rule in listed if (mark := self._mark(rule, fleet)))

    def policies(self, fleet: str | None) -> tuple[SupportResource, ...]:
        """Each with the stamp that it was made with."""
        listed = self._api.everywhere(
            "ResourcePolicies.aggregated_list", "resource_policies", filter=f"name eq {PREFIX}.*"
        )
        return tuple(
            SupportResource(
                "gcp",
                "placement",
                policy.name,
                mark.ownership,
                name_of(policy.region),
                created_at=_made(policy),
            )
            for policy in listed
            if (mark := self._mark(policy, fleet))
        )

    def write_progress(self, anchor: SupportResource, progress: Progress) -> None:
        """A "conflict" error if another run has taken the fleet over."""
        self._rewrite(
            anchor,
            {anchor.ownership.id, *self._given_ids},
            lambda mark: dataclasses.replace(mark, progress=progress),
        )

    def set_ownership(self, rule: SupportResource, ownership: Ownership) -> None:
        self._given_ids.add(ownership.id)
        self._rewrite(
            rule,
            {rule.ownership.id, ownership.id},
            lambda mark: dataclasses.replace(mark, ownership=ownership),
        )

    def remove(self, support_resource: SupportResource) -> None:
        """Names are used again, so what now carries another id is left alone."""
        fleet = support_resource.ownership.fleet
        try:
            if support_resource.kind == "firewall":
                rule = {"project": self._host, "firewall": support_resource.id}
                mark = self._mark(self._api.get("Firewalls.get", **rule), fleet)
                if mark and mark.ownership.id == support_resource.ownership.id:
                    self._api.write("Firewalls.delete", rule)
            elif (
                anchor := self._anchor_mark(fleet)
            ) is None or anchor.ownership.id == support_resource.ownership.id:
                self._api.write(
                    "ResourcePolicies.delete",
                    {"region": support_resource.region, "resource_policy": support_resource.id},
                )
        except NotFound:
            return

    def _ensure_rule(self, rule: Rule, mark: Mark) -> SupportResource:
        where = {"project": self._host, "firewall": rule["name"]}
        found = self._api.find("Firewalls.get", **where)
        if found is None:
            body = rule | {"description": describe(mark)}
            if self._insert("Firewalls.insert", {"project": self._host, "firewall_resource": body}):
                return SupportResource(
                    "gcp",
                    "firewall",
                    rule["name"],
                    mark.ownership,
                    "",
                    mark.progress,
                    network=rule["network"],
                )
            found = self._api.get("Firewalls.get", **where)
        present = self._mark(found, mark.ownership.fleet)
        if present is None or present.ownership.id != mark.ownership.id:
            raise _taken(rule["name"], present)
        if path_of(found.network) != rule["network"]:
            why = f"The fleet is on {path_of(found.network)} and cannot also use {rule['network']}."
            raise CloudError("request", "ForeignSubnetwork", f"{why} Name subnets of one network.")
        if not _in_line(found, rule):
            fields = {
                key: value for key, value in rule.items() if key not in ("name", "network", "direction")
            }
            self._api.write("Firewalls.patch", where | {"firewall_resource": fields})
        return rule_resource(found, present)

    def _insert(self, method: str, request: Request) -> bool:
        """False if the name is taken."""
        try:
            self._api.write(method, request)
        except CloudError as error:
            if error.kind != "conflict":
                raise
            return False
        return True

    def _rewrite(self, rule: SupportResource, ids: set[str], change: Callable[[Mark], Mark]) -> None:
        # Stamp and progress share one field, so each is written over a fresh reading of the other.
        where = {"project": self._host, "firewall": rule.id}

        def prepare() -> Request | None:
            mark = self._mark(self._api.peek("Firewalls.get", **where), rule.ownership.fleet)
            if mark is None or mark.ownership.id not in ids:
                raise _taken(rule.id, mark)
            changed = change(mark)
            return (
                None if changed == mark else where | {"firewall_resource": {"description": describe(changed)}}
            )

        self._api.edit("Firewalls.patch", prepare)

    def _anchor_mark(self, fleet: str) -> Mark | None:
        found = self._api.find("Firewalls.get", project=self._host, firewall=anchor_name(fleet))
        return self._mark(found, fleet) if found else None

    def _mark(
        self, described: "compute_v1.Firewall | compute_v1.ResourcePolicy", fleet: str | None
    ) -> Mark | None:
        mark = read_description(described.description, fleet)
        # The console copies the description into a clone, which is its maker's.
        if (
            mark
            and mark.project == self._api.project
            and described.name.startswith(f"{PREFIX}{mark.ownership.fleet}-")
        ):
            return mark
        return None


def with_current_ownership(
    policies: tuple[SupportResource, ...], rules: tuple[SupportResource, ...]
) -> tuple[SupportResource, ...]:
    """A policy's description cannot change, so it follows its fleet's anchor."""
    ownerships = {
        rule.ownership.fleet: rule.ownership for rule in rules if rule.id == anchor_name(rule.ownership.fleet)
    }
    return tuple(
        dataclasses.replace(policy, ownership=ownerships.get(policy.ownership.fleet, policy.ownership))
        for policy in policies
    )


def _in_line(found: "compute_v1.Firewall", rule: Rule) -> bool:
    allowed = [(entry.I_p_protocol, list(entry.ports)) for entry in found.allowed]
    lists = [field for field in ("source_ranges", "source_tags", "target_tags") if field in rule]
    return (
        not found.disabled
        and allowed == [(entry["I_p_protocol"], entry.get("ports", [])) for entry in rule["allowed"]]
        and all(set(getattr(found, field)) == set(rule[field]) for field in lists)
    )


def rule_resource(rule: "compute_v1.Firewall", mark: Mark) -> SupportResource:
    found = SupportResource(
        "gcp",
        "firewall",
        rule.name,
        mark.ownership,
        "",
        created_at=_made(rule),
        network=path_of(rule.network),
    )
    if rule.name != lock_name(mark.ownership.fleet):
        return dataclasses.replace(found, progress=mark.progress)
    # A damaged holder never renews, so that its lock can be broken.
    return dataclasses.replace(
        found, kind="lock", id=str(rule.id), holder=mark.holder or Holder("", "", "", 0)
    )


def _made(described: "compute_v1.Firewall | compute_v1.ResourcePolicy") -> datetime:
    return datetime.fromisoformat(described.creation_timestamp).astimezone(UTC)


def _taken(name: str, mark: Mark | None) -> CloudError:
    holder = (
        f"another create of the fleet, by {mark.ownership.owner}"
        if mark
        else "something that is not this fleet's"
    )
    return CloudError("conflict", "alreadyExists", f"{name} belongs to {holder}.")
