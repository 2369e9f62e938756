"""Chooses a selftest's machines and adds up their cost. It changes nothing."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fleet_provider.actions.selftest.settings import Role, Settings, pinned
from fleet_provider.engine.policy import Policy
from fleet_provider.engine.request import ResourceInputs, urn_of
from fleet_provider.engine.tokens import DYNAMIC_FLEET
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import fleet
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.offers import find_offers
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.stack_plans import StackPlans
from fleet_provider.model.capacity import Offer
from fleet_provider.model.desired import DesiredFleet, StackConfig, wants_cloud
from fleet_provider.model.identity import Owner
from fleet_provider.model.record import Scope
from fleet_provider.model.wording import bulleted
from fleet_provider.planning.orphans import SELF_MANAGED
from fleet_provider.planning.preview.hourly_cost import cost_of
from fleet_provider.spec import CloudSpec, SpecError

EXPECTED_SECONDS = 15 * 60
"""The time for which the estimate pays for each node."""


@dataclass(frozen=True)
class PlannedFleet:
    role: Role
    desired: DesiredFleet[CloudSpec]
    """The fleet at its largest size."""
    offers: tuple[Offer, ...]
    """All that it may launch."""
    scopes: tuple[Scope, ...]
    warnings: tuple[str, ...]

    @property
    def size(self) -> int:
        return self.desired.spec.nodes.target

    @property
    def per_hour(self) -> float | None:
        """The most dollars per hour that its nodes can cost, or None if a price is unknown."""
        prices = [cost_of([offer] * self.size).per_hour for offer in self.offers]
        return None if None in prices else max(price or 0.0 for price in prices)


@dataclass(frozen=True)
class SelftestPlan:
    settings: Settings
    fleets: tuple[PlannedFleet, ...]

    @property
    def account(self) -> str:
        return self.fleets[0].scopes[0].account

    @property
    def warnings(self) -> tuple[str, ...]:
        # The credentials at hand may work, and yet not be those that Pulumi gets for the stack.
        hint = self.fleets[0].desired.config.access(self.settings.backend).hint
        own = (text for planned in self.fleets for text in planned.warnings)
        return tuple(dict.fromkeys(filter(None, (*own, hint))))

    @property
    def estimate(self) -> float | None:
        """The dollars that the run is expected to cost, or None if a price is unknown."""
        rates = [planned.per_hour for planned in self.fleets]
        return None if None in rates else sum(rate or 0.0 for rate in rates) * EXPECTED_SECONDS / 3600


async def plan_selftest(settings: Settings, config: StackConfig, reporter: Reporter) -> SelftestPlan:
    """Raises if a fleet could not be launched, or if policy refuses it."""
    await Clouds(settings.base, config).require_allowed_account(settings.backend)
    policy, run = Policy.find(), f"selftest-{secrets.token_hex(5)}"
    fleets = []
    for role in settings.roles:
        reporter.status(f"planning the {role} fleet")
        try:
            name = run if role == "main" else f"{run}-{role}"
            fleets.append(await _plan_fleet(role, settings.fields(role, name), config, policy))
        except (FleetError, SpecError) as error:
            hint = "\nTo leave it out, add --no-spot." if role == "spot" else ""
            raise FleetError(f"The {role} fleet cannot be launched. {error}{hint}") from None
    return SelftestPlan(settings, tuple(fleets))


async def _plan_fleet(
    role: Role, fields: Mapping[str, Any], config: StackConfig, policy: Policy
) -> PlannedFleet:
    plan = await fleet.plan_create(_desired(fields, config, policy), StackPlans())
    if obstacles := plan.problems + plan.unchecked:
        raise FleetError(
            obstacles[0] if len(obstacles) == 1 else bulleted("These are in the way:", obstacles)
        )
    desired = _desired(pinned(fields, plan.offers[0]), config, policy)
    search = await find_offers(Clouds(desired.spec, desired.config), desired.spec)
    search.require_offers()
    return PlannedFleet(role, desired, search.shortlist.offers, search.scopes, plan.warnings)


def _desired(fields: Mapping[str, Any], config: StackConfig, policy: Policy) -> DesiredFleet[CloudSpec]:
    # The name is random, so no other fleet has this owner, and a create finds nothing to take over.
    owner = Owner(SELF_MANAGED, "pulumi-fleet", "selftest", fields["name"])
    desired = policy.apply(ResourceInputs(urn_of(owner, DYNAMIC_FLEET), fields, {}))
    assert wants_cloud(desired)
    return replace(desired, config=replace(config, limits=desired.config.limits))
