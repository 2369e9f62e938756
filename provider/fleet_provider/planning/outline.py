"""As much of a plan as needs no network."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from fleet_provider.planning.cost import Cost, cost_of, running_offers
from fleet_provider.planning.machines import has_public_ips
from fleet_provider.planning.plan import Plan
from fleet_provider.planning.record import Record
from fleet_provider.planning.sizing import goal
from fleet_provider.planning.wish import Wish
from fleet_provider.planning.wording import some
from fleet_provider.spec import CloudSpec, Comparison, Spec, SshSpec, has_unknowns, match_hosts, spec_warnings


def of_create(wish: Wish[Spec]) -> Plan:
    spec = wish.spec
    plan = Plan(wish.name, "create", warnings=spec_warnings(spec))
    if isinstance(spec, SshSpec):
        return replace(plan, hosts_added=tuple(host.label for host in spec.hosts))
    plan = replace(plan, warnings=(*plan.warnings, *_exposure(spec)), notes=tuple(_notes(spec)))
    return with_launches(plan, spec, spec.nodes.target)


def of_unknowns(
    name: str, fields: Mapping[str, Any], record: Record[Spec] | None, comparison: Comparison | None
) -> Plan:
    """For a preview in which some of the fields are not known yet."""
    unknown = some(f"`{field}`" for field, value in sorted(fields.items()) if has_unknowns(value))
    note = f"known only after apply, so `up` makes the checks: {unknown}"
    after = Cost(None) if "nodes" in fields else Cost()
    if not record or not comparison:
        return Plan(name, "create", notes=(note,), cost_after=after)
    before = of_delete(record)
    reasons = tuple(change.reason for change in comparison.changes if change.action == comparison.action)
    plan = Plan(
        record.wish.name, "update", reasons, notes=(note,), cost_before=before.cost_before, cost_after=after
    )
    return replace(plan, action="replace", lost=before.lost) if comparison.action == "replace" else plan


def of_delete(record: Record[Spec]) -> Plan:
    lost = tuple(node.host or f"{record.name_of(node)} ({node.instance_id})" for node in record.present)
    return Plan(record.wish.name, "delete", lost=lost, cost_before=cost_of(running_offers(record.nodes)))


def of_change(record: Record[Spec], wish: Wish[Spec], comparison: Comparison) -> Plan:
    before, old, new = of_delete(record), record.wish.spec, wish.spec
    reasons = tuple(change.reason for change in comparison.changes if change.action == comparison.action)
    if comparison.action == "replace":
        return replace(
            of_create(wish),
            action="replace",
            reasons=reasons,
            lost=before.lost,
            cost_before=before.cost_before,
        )
    plan = Plan(wish.name, "update", reasons, cost_before=before.cost_before, cost_after=before.cost_before)
    if isinstance(old, SshSpec) and isinstance(new, SshSpec):
        match = match_hosts(old.hosts, new.hosts)
        added, removed = ([host.label for host in hosts] for hosts in (match.added, match.removed))
        return replace(plan, hosts_added=tuple(added), hosts_removed=tuple(removed))
    assert isinstance(old, CloudSpec) and isinstance(new, CloudSpec), "a change of kind replaces"
    if (old.ports, old.source_ranges) != (new.ports, new.source_ranges):
        plan = replace(plan, warnings=tuple(_exposure(new)))
    count = len(record.present)
    growth = goal(record, new, count).aim - count
    if growth < 0:
        return replace(plan, cost_after=cost_of(running_offers(record.present[:growth])))
    return with_launches(plan, new, growth if record.status == "active" else 0)


def with_launches(plan: Plan, spec: CloudSpec, count: int) -> Plan:
    """`plan.cost_after` is that of the nodes that stay. The launches have no price until we have asked."""
    stay = plan.cost_after
    if not count:
        return replace(plan, launches=0)
    after = (
        Cost(stay.per_hour, stay.reserved_nodes + count)
        if spec.reservation
        else Cost(None, stay.reserved_nodes)
    )
    return replace(plan, launches=count, cost_after=after)


def _exposure(spec: CloudSpec) -> Iterator[str]:
    if "0.0.0.0/0" in spec.source_ranges and is_public(spec):
        ports = f" and ports {some(map(str, spec.ports))} are" if spec.ports else " is"
        yield f"SSH{ports} open to the whole internet. Narrow that with `source_ranges`."


def is_public(spec: CloudSpec) -> bool:
    return any(has_public_ips(spec, backend) for backend in spec.backends or ("aws", "gcp"))


def _notes(spec: CloudSpec) -> Iterator[str]:
    if spec.readiness == "cloud":
        yield 'readiness="cloud": we never log in, so the check for busy nodes is off'
        if spec.setup:
            yield "`setup` travels in the user data, which anyone with read rights in the account can see"
    if spec.reservation and spec.max_price is not None:
        yield "`max_price` does not bind a reservation, which is paid for already"
