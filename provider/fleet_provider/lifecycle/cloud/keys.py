"""Makes the SSH keys for cloud nodes, and changes them without locking anyone out."""

from fleet_provider.hosts.ssh.keys import generate_private_key, public_key
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.ssh_access import Ssh, by_any, endpoints, proving
from fleet_provider.model.record import FleetRecord, Keys
from fleet_provider.model.wording import some
from fleet_provider.spec import CloudSpec


def keys_for(spec: CloudSpec, generated: str = "") -> Keys:
    generated, login = generated or generate_private_key(), spec.login
    if login.identity_file or login.private_key:
        return Keys(generated, public_key(login.private_key, login.identity_file, login.passphrase))
    return Keys(generated, public_key(generated, None, None))


class KeyChange:
    """Changes the nodes' login and `authorized_keys` from those of the `old` record to those of the `new`."""

    def __init__(
        self, ssh: Ssh, old: FleetRecord[CloudSpec], new: FleetRecord[CloudSpec], *, again: bool
    ) -> None:
        self._ssh, self._new = ssh, new
        self._before, self._after = endpoints(old), endpoints(new)
        self._add = [new.keys.login, *new.spec.authorized_keys]
        self._remove = [old.keys.login, *old.spec.authorized_keys]
        self._changes_keys = set(self._add) != set(self._remove)
        self._is_needed = self._changes_keys or old.spec.login != new.spec.login
        self._nums = [node.num for node in new.nodes if node.is_running and node.num in self._after]
        self._again = again and new.spec.readiness == "ssh"

    async def check(self, checks: Checks) -> None:
        """Checks that every node can be reached. One that missed the change would have only the old key."""
        if not self._is_needed:
            return
        stopped = [self._new.name_of(node) for node in self._new.nodes if node.status == "stopped"]
        if stopped and self._changes_keys:
            checks.problems.append(
                f"Keys cannot change while {some(stopped)} is stopped. Start the fleet first."
            )

        async def look(num: int) -> None:
            logins = (
                [self._before[num], self._after[num]] if self._changes_keys else [proving(self._after[num])]
            )
            await by_any(logins, self._ssh.hosts.look)

        checks.add((await each(self._nums, look))[1].values())

    async def apply(self) -> None:
        hosts = self._ssh.hosts

        async def add(num: int) -> None:
            logins = [self._before[num], self._after[num]]
            await by_any(logins, lambda login: hosts.edit_authorized_keys(login, self._add, []))

        async def prove(num: int) -> None:
            await hosts.look(proving(self._after[num]))

        async def remove(num: int) -> None:
            await hosts.edit_authorized_keys(proving(self._after[num]), self._add, self._remove)

        if not self._changes_keys:
            if self._again:
                await each(self._nums, add)
            return
        for step, outcome in ((add, "added"), (prove, "used"), (remove, "made the only one")):
            checks = Checks()
            checks.add((await each(self._nums, step))[1].values())
            checks.require(f"The new key could not be {outcome} on every node:")
