"""Decides, without the network, what the stack's credentials mean for a fleet that exists."""

from collections.abc import Iterator
from dataclasses import replace

from fleet_provider.model.desired import StackConfig
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.stack_config import account_fault
from fleet_provider.spec import Backend, CloudSpec, FleetSpec


def stack_credentials_differ(old: StackConfig, new: StackConfig, spec: CloudSpec, backend: Backend) -> bool:
    """Whether the change must be checked and saved. A rotated secret need not be."""
    # A provider's own secret is not in the stack's config, from which a destroy would read the new one.
    is_read_again = bool(new.access(backend).secrets)
    before, after = (
        (config.without_secrets() if is_read_again else config).settings(backend) for config in (old, new)
    )
    if any(before.get(name) != after.get(name) for name in spec.options(backend).credential_fields):
        return True
    return not old.predates_settings and old.access(backend).compared != new.access(backend).compared


def as_before(record: FleetRecord[FleetSpec], new: StackConfig, passed: StackConfig) -> StackConfig:
    """Returns `new` as version 0.1 would have made it, from the settings that the program `passed`."""
    # A refused setting is left out of `passed`, although that version may have followed a part of it.
    is_cut = any(passed.access(scope.backend).refusals for scope in record.scopes)
    source = record.desired.config if is_cut else passed
    return (
        replace(passed.with_credentials_of(source), limits=new.limits)
        .without_access()
        .with_access(predates_settings=True)
    )


def account_faults(record: FleetRecord[FleetSpec], config: StackConfig) -> Iterator[str]:
    """Yields why the stack rules out an account that the fleet is in."""
    faults = (account_fault(config.access(scope.backend), scope.account) for scope in record.scopes)
    return filter(None, faults)


def unfollowed(record: FleetRecord[FleetSpec], config: StackConfig) -> str | None:
    """Returns a warning if a fleet of version 0.1 may be in another account than the rest of its stack."""
    if not record.desired.config.predates_settings:
        return None
    causes = list(account_faults(record, config))
    for backend in dict.fromkeys(scope.backend for scope in record.scopes):
        access = config.access(backend)
        causes += access.refusals
        causes += [
            f"The stack sets `{backend}:{name}`, which an update will follow if it leads to the same account."
            for name in access.logins
        ]
    accounts = " and ".join(dict.fromkeys(scope.account for scope in record.scopes))
    fact = f"{record.name} stays in {accounts}, where version 0.1 made it without these settings."
    return " ".join([fact, *causes]) if causes else None
