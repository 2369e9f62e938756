"""Gives and takes access on one node: the accounts of `users`, and the keys of a cloud fleet's own login."""

import asyncio
from dataclasses import dataclass, field, replace

from fleet_provider.hosts.accounts import apply_accounts
from fleet_provider.hosts.operations import Hosts
from fleet_provider.hosts.scripts.compose import compose
from fleet_provider.hosts.scripts.run import run_script
from fleet_provider.hosts.scripts.text import whole_number
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord, is_ssh
from fleet_provider.planning.access import bare_keys, shared_keys
from fleet_provider.planning.launch.mounts import CLOUD_HOLDER
from fleet_provider.spec import FleetSpec

_EVERYONE = ("*",)


async def give_access(connections: Connections, login: Endpoint, record: FleetRecord[FleetSpec]) -> None:
    """Gives a cloud node the record's keys and users."""
    spec, timeout = record.spec, record.spec.timeouts.probe
    await Hosts(connections, timeout).edit_authorized_keys(login, [record.keys.login, *shared_keys(spec)], [])
    await apply_accounts(connections, login, spec.users, timeout, CLOUD_HOLDER)


async def take_access(connections: Connections, login: Endpoint, record: FleetRecord[FleetSpec]) -> None:
    """Takes away what `record.revoked` names. It lets nobody in, so an old record cannot undo a later one."""
    spec, revoked, timeout = record.spec, record.revoked, record.spec.timeouts.probe
    keys = sorted(set(revoked.keys) - bare_keys(shared_keys(spec)))
    may_edit = not keys or login.user == revoked.login
    try:
        if keys and may_edit:
            await Hosts(connections, timeout).edit_authorized_keys(login, [record.keys.login], keys)
    except HostError as error:
        if error.kind != "script":
            raise
        failure: HostError | None = error
    else:
        failure = None if may_edit else HostError("script", f"Only {revoked.login} can remove its own keys.")
    if revoked.users != ():
        holder = record.id if is_ssh(record) else CLOUD_HOLDER
        await apply_accounts(connections, login, spec.users, timeout, holder, only=revoked.users or _EVERYONE)
    if failure:
        raise failure
    script = compose(["revoked"], ["note_revoked"], {"at": str(revoked.at)}, read_only=False)
    await run_script(connections, login, script, timeout)


@dataclass
class CatchUp:
    """What comes before a login to a node that is behind: it loses the access, or the login is refused."""

    record: FleetRecord[FleetSpec]
    node: Node
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    _is_done: bool = False

    async def __call__(self, connections: Connections, login: Endpoint) -> None:
        async with self._turn:
            if not self._is_done:
                await self._run(connections, replace(login, before_login=None))
                self._is_done = True

    async def _run(self, connections: Connections, login: Endpoint) -> None:
        record, due = self.record, self.node.access_due
        script = compose(["revoked"], ["show_revoked"], {}, read_only=True)
        answer = await run_script(connections, login, script, record.spec.timeouts.probe)
        if (whole_number("".join(answer.get("revoked", ()))) or 0) >= due:
            return
        if due > record.revoked.at:
            raise self._refusal("This state or export does not say whose: it is old, or that update failed.")
        try:
            await take_access(connections, login, record)
        except HostError as error:
            raise self._refusal(str(error)) if error.kind == "script" else error from None
        # The key that opened this connection may be one of those that have just gone.
        async with connections.link(login) as link:
            link.retired = True

    def _refusal(self, cause: str) -> HostError:
        return HostError(
            "script",
            f"{self.record.name_of(self.node)} has yet to lose access that was taken away, so it takes no "
            f"login or job. {cause} Ask whoever deploys the fleet to run `pulumi up --refresh`.",
        )
