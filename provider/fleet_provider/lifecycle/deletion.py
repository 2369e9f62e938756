"""The plan of a delete, which the engine never asks a provider for."""

from dataclasses import replace

from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud import delete as cloud_delete
from fleet_provider.lifecycle.ssh import delete as ssh_delete
from fleet_provider.planning import outline
from fleet_provider.planning.plan import Plan
from fleet_provider.planning.record import Record, is_cloud, is_ssh
from fleet_provider.spec import Spec


async def plan_delete(record: Record[Spec]) -> Plan:
    """Changes nothing."""
    plan, checks, preflight = outline.of_delete(record), Checks(), record.wish.spec.preflight
    if preflight == "off":
        return replace(plan, notes=('preflight="off": nothing was checked',))
    with checks.asking():
        if is_ssh(record):
            await ssh_delete.check_delete(record, record.wish, checks)
        elif is_cloud(record):
            plan = outline.of_delete((await cloud_delete.check_delete(record, record.wish, checks))[1])
    plan = replace(plan, problems=tuple(checks.problems), warnings=tuple(checks.warnings))
    if preflight == "strict":
        return replace(plan, problems=(*plan.problems, *checks.unchecked))
    return replace(plan, unchecked=tuple(checks.unchecked))
