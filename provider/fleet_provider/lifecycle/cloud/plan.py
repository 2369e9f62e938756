"""Finds out, read-only, whether a cloud fleet's create or update will work, and what it will cost."""

from dataclasses import replace

from fleet_provider.lifecycle.access import open_ssh
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.adoption import as_found
from fleet_provider.lifecycle.cloud.estate import Estate
from fleet_provider.lifecycle.cloud.keys import keys_for
from fleet_provider.lifecycle.cloud.rehearsal import Rehearsal
from fleet_provider.lifecycle.cloud.shopping import Choices, shop
from fleet_provider.lifecycle.cloud.takeover import find_earlier
from fleet_provider.lifecycle.cloud.update import examine
from fleet_provider.lifecycle.cloud.writer import tagged
from fleet_provider.lifecycle.waiting import now
from fleet_provider.planning.cost import cost_of, running_offers
from fleet_provider.planning.holdings import Holdings
from fleet_provider.planning.outline import with_launches
from fleet_provider.planning.ownership import judge_in_preview
from fleet_provider.planning.placement import admission, usable
from fleet_provider.planning.plan import Plan
from fleet_provider.planning.record import Record
from fleet_provider.planning.user_data import user_data
from fleet_provider.planning.wish import Wish
from fleet_provider.spec import CloudSpec, FleetSpec


async def check_create(
    plan: Plan, wish: Wish[CloudSpec], former: Record[FleetSpec] | None, checks: Checks
) -> Plan:
    spec, clouds = tagged(wish), Clouds(wish.spec, wish.config)
    with checks.asking():
        async with open_ssh(spec, {}):
            key = keys_for(spec).login
        user_data(spec, key, "gcp" if spec.backends == ("gcp",) else "aws", range(spec.nodes.target or 1))
    with checks.asking():
        choices = await shop(clouds, spec)
        checks.warnings += choices.warnings
        plan = _with_choices(plan, choices)
        earlier = await find_earlier(clouds, wish, choices.scopes, former.id if former else None)
        found = judge_in_preview(wish, earlier, is_replace=former is not None)
        checks.problems += found.problems
        checks.warnings += found.warnings
        checks.notes += found.notes
        for one in earlier:
            if one.kind == "adopted":
                estate = Estate(clouds, choices.scopes, one.stamp, spec.timeouts.settle)
                nodes = (await as_found(Record(wish, one.stamp.id, ""), estate, one, choices)).nodes
                return replace(plan, launches=0, offers=(), cost_after=cost_of(running_offers(nodes)))
        choices.require_offers()
        freed = sum((one.holdings for one in earlier if one.kind != "foreign"), Holdings())
        loses_nodes = bool(former and former.present and former.status == "active")
        loses_nodes |= any(one.kind == "twin" and one.holdings.alive for one in earlier)
        verdict = admission(spec, list(choices.reserved), now(), loses_nodes=loses_nodes)
        if verdict != "launch":
            waits = (
                "`up` waits for its start"
                if verdict == "wait"
                else "the first `up` after its start launches them"
            )
            checks.notes.append(f"the reservation has not started, so there are no nodes yet: {waits}")
        plan = await Rehearsal(clouds, spec, choices, [], freed, checks).check(plan, spec.nodes.min, {})
        if verdict == "defer":
            return replace(plan, launches=0, cost_after=cost_of([]))
    return plan


async def check_update(plan: Plan, record: Record[CloudSpec], wish: Wish[CloudSpec], checks: Checks) -> Plan:
    with checks.asking():
        async with open_ssh(wish.spec, record.pins) as ssh:
            found = await examine(ssh, record, wish, checks)
        spec, gone = tagged(wish), {node.num for node in found.leaving}
        staying = [node for node in found.old.present if node.num not in gone]
        plan = replace(
            plan,
            lost=tuple(f"{record.name_of(node)} ({node.instance_id})" for node in found.leaving),
            kept=len(staying),
            # Nodes may have been stopped or started since the state was saved, which is not this change.
            cost_before=cost_of(running_offers(found.old.present)),
            cost_after=cost_of(running_offers(staying)),
        )
        plan = with_launches(plan, spec, found.goal.aim - len(staying))
        if plan.launches:
            clouds = found.estate.clouds
            choices = await shop(clouds, spec, record.scopes)
            plan = _with_choices(plan, choices)
            held = found.estate.holdings
            alive = {machine.id for machine in held.alive}
            ending = tuple(machine for machine in held.machines if not machine.alive)
            freed = Holdings(ending, tuple(one for one in held.fixtures if one.machine_id not in alive))
            launches = Rehearsal(clouds, spec, choices, staying, freed, checks)
            return await launches.check(plan, found.goal.least - len(staying), record.images)
    return plan


def _with_choices(plan: Plan, choices: Choices) -> Plan:
    reservations = list(choices.reserved)
    return replace(
        plan,
        reservation=next(iter(usable(reservations, now()) or reservations), None),
        offer_count=len(choices.shortlist.offers),
        rejected=choices.shortlist.reasons,
    )
