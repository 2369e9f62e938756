"""Asks the clouds what could be launched, and whether their accounts are usable. Changes nothing."""

import asyncio
from dataclasses import dataclass

from fleet_provider.actions.stack_config import stack_config
from fleet_provider.actions.threads import read_in_thread
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.check_account import AccountCheck, check_account
from fleet_provider.lifecycle.cloud.offers import OfferSearch, find_offers
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.spec import BACKENDS, CloudSpec


@dataclass(frozen=True)
class CloudChecks:
    accounts: tuple[AccountCheck, ...]
    passed: bool
    """Whether every cloud that the spec names is usable. If it names none, one usable cloud is enough."""


async def list_offers(spec: CloudSpec, stack: str | None, reporter: Reporter) -> OfferSearch:
    return await find_offers(Clouds(spec, await stack_config(stack, reporter)), spec)


async def check_clouds(spec: CloudSpec, stack: str | None, reporter: Reporter) -> CloudChecks:
    clouds = Clouds(spec, await stack_config(stack, reporter))
    names = clouds.backends() if spec.backends or spec.reservation else BACKENDS
    accounts = await asyncio.gather(*(read_in_thread(check_account, clouds, name, spec) for name in names))
    usable = [not account.problems for account in accounts]
    return CloudChecks(tuple(accounts), all(usable) if spec.backends else any(usable))
