"""The steps of a cloud fleet's update that concern logins. They follow those in `lifecycle/access.py`."""

import time
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.lifecycle.access import catch_up
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.cloud.operation import Operation
from fleet_provider.lifecycle.cloud.read import with_machines
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.lifecycle.ssh_access import Ssh, by_any, plain_endpoints, proving
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import some
from fleet_provider.planning.access import revoking, takes_access
from fleet_provider.spec import CloudSpec


def access_differs(old: CloudSpec, new: CloudSpec) -> bool:
    return old.users != new.users or set(old.authorized_keys) != set(new.authorized_keys)


def may_wait(spec: CloudSpec, error: FleetError) -> bool:
    """Whether a node can get the change later. With readiness="cloud", no refresh would find it back."""
    return spec.readiness == "ssh" and isinstance(error, HostError) and error.is_route_down


async def finish_removal(operation: Operation) -> FleetRecord[CloudSpec]:
    """Anchors a new removal, and repeats it: the lock's last holder may have launched or started nodes."""
    record = operation.record
    if record.revoked.at <= operation.progress.revoked_at:
        return record
    await operation.note_access(revoked_at=record.revoked.at)
    old = await with_machines(record, operation.tracker)
    old = replace(old, nodes=tuple(replace(node, access_due=record.revoked.at) for node in old.nodes))
    new = replace(old, desired=operation.desired)
    found = await catch_up(operation.ssh, new, [plain_endpoints(old), plain_endpoints(new)], Silent())
    return replace(found, desired=record.desired)


async def check_access(
    ssh: Ssh, old: FleetRecord[CloudSpec], new: FleetRecord[CloudSpec], checks: Checks
) -> None:
    spec, before, after = new.spec, plain_endpoints(old), plain_endpoints(new)
    only_route = old.spec.login != spec.login and old.keys.login == new.keys.login
    if old.keys.login == new.keys.login and not (only_route or access_differs(old.spec, spec)):
        return
    from fleet_provider.hosts.accounts import check_accounts

    async def look(num: int) -> None:
        # A node that is behind may not have the key yet.
        proof = after[num] if new.keys.former else proving(after[num])
        logins = [proof] if only_route else [before[num], after[num]]
        if spec.users and spec.users != old.spec.users:
            timeout = spec.timeouts.probe
            found = await by_any(
                logins, lambda one: check_accounts(ssh.connections, one, spec.users, timeout)
            )
            checks.problems += found
        else:
            await by_any(logins, ssh.hosts.look)

    _, failures = await each([node.num for node in new.nodes if node.is_running and node.num in after], look)
    checks.add(error for error in failures.values() if only_route or not may_wait(spec, error))
    off = [
        node for node in new.present if not node.is_behind and (node.num in failures or not node.is_running)
    ]
    if off and (takes_access(old.spec, spec) or old.keys.login != new.keys.login):
        checks.warnings.append(
            f"{some(map(new.name_of, off))} cannot lose access now, being stopped or down. Such a node "
            "loses it before it takes a login or a job through pulumi-fleet."
        )


async def change_login_key(
    operation: Operation, old: FleetRecord[CloudSpec], new: FleetRecord[CloudSpec]
) -> FleetRecord[CloudSpec]:
    """Adds the new key, proves it, and only then removes the old. A node that is off is left behind."""
    if old.keys.login == new.keys.login:
        return new
    hosts, before, after = operation.ssh.hosts, plain_endpoints(old), plain_endpoints(new)
    proven = {num: proving(login) for num, login in after.items()}

    async def add(num: int) -> None:
        await by_any(
            [before[num], after[num]], lambda one: hosts.edit_authorized_keys(one, [new.keys.login], [])
        )

    checks = Checks()
    added, failures = await each([n.num for n in new.nodes if n.is_running and n.num in after], add)
    checks.add(error for error in failures.values() if not may_wait(new.spec, error))
    checks.require("The new key could not be added on every node:")
    checks.add((await each(added, lambda num: hosts.look(proven[num])))[1].values())
    checks.require("The new key could not be used on every node:")
    new = revoking(new, time.time(), [old.keys.login])
    await operation.note_access(revoked_at=new.revoked.at)
    return await catch_up(operation.ssh, new, [proven], operation.reporter)
