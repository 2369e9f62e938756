"""Releases hosts: all of them for a delete, and some for an update."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.lifecycle import in_use_check
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each
from fleet_provider.lifecycle.jobs.last_look import last_look
from fleet_provider.lifecycle.mounts import formatted_before, set_mounts, unmount
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh.accounts import lock_out
from fleet_provider.lifecycle.ssh_access import Ssh, by_any, host_endpoint, open_ssh
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import bulleted, counted, some
from fleet_provider.planning.launch.mounts import wanted_mounts
from fleet_provider.planning.nodes.in_use import (
    NodeUse,
    controller_refusal,
    in_use_verdict,
    refusal,
    slurm_controller,
)
from fleet_provider.spec import FleetSpec, SshHost, SshSpec

_MOST_STAYERS_ASKED = 3


class Leavers:
    """The hosts that leave a fleet. The settings of `desired` apply, and its credentials are tried too."""

    def __init__(
        self,
        ssh: Ssh,
        record: FleetRecord[SshSpec],
        desired: DesiredFleet[FleetSpec],
        hosts: Sequence[SshHost],
    ) -> None:
        self._ssh, self._record = ssh, record
        self._spec = desired.spec
        self._forced = in_use_check.is_forced(desired.spec)
        self._logins = _logins(record.spec, desired.spec, hosts)
        self._dead: dict[str, str] = {}
        self._to_drain: in_use_check.Logins = {}
        # A host that the successor takes keeps its cordon.
        listed = (
            desired.spec.hosts if isinstance(desired.spec, SshSpec) and desired is not record.desired else ()
        )
        keys = {host.key for host in listed}
        self._staying = {host.label for host in hosts if host.key in keys}

    async def check(self, checks: Checks, staying: Sequence[Endpoint] = ()) -> None:
        if self._forced or self._record.unfinished or not self._logins:
            return
        node_uses = await in_use_check.look_for_work(self._ssh, self._logins, self._record.id)
        others: list[ProbeResult] = []
        if all(use.silent for use in node_uses):
            others += (await each(staying[:_MOST_STAYERS_ASKED], self._ssh.hosts.look))[0].values()
        if staying:
            self._to_drain = {use.node: self._logins[use.node] for use in node_uses if use.slurm}
            node_uses = in_use_check.after_drain(node_uses, self._spec, checks)
        names = [self._record.name_of(node) for node in self._record.nodes if node.host in self._logins]
        if len(names) < len(self._record.nodes):
            controller = slurm_controller([*(use.probe for use in node_uses), *others])
            checks.problems += filter(None, [controller_refusal(controller, names, in_use_check.OVERRIDE)])
        found = in_use_verdict(node_uses, others_answer=bool(others))
        in_use_check.judge(found, checks)
        locked = {
            use.node: use.probe.accounts for use in node_uses if use.probe and use.node not in self._staying
        }
        if people := sorted(set().union(*locked.values())):
            checks.warnings.append(
                f"On {some(locked)}, the accounts of {some(people)} are locked, and their processes end. "
                "Their files stay."
            )
        if found.dead:
            self._dead = {use.node: use.silent for use in node_uses if use.silent}
            checks.warnings.append(_not_cleaned(self._dead.values()))

    def drained(self, reporter: Reporter) -> AbstractAsyncContextManager[None]:
        """Waits for the Slurm jobs that `check` has let pass. Call `release` in the block."""
        return in_use_check.drained(self._ssh, self._spec, self._to_drain, self._record.id, reporter)

    async def release(self, checks: Checks, newcomers: Collection[SshHost] = ()) -> None:
        labels = {host.label for host in newcomers}
        logins = {name: tried for name, tried in self._logins.items() if name not in self._dead}
        await last_look(self._record, {node.num for node in self._record.nodes if node.host in logins})
        closer = secrets.token_hex(8)
        try:
            seen = await self._close(logins, closer)
            mounted = {use.node for use in seen if use.probe and use.probe.mounts}
            # Force skips the look, and a host that missed an update may have mounts that the spec has lost.
            mounted |= {node.host for node in self._record.nodes if self._forced and node.needs_repair}
            due = [name for name in logins if name in mounted or self._record.spec.mounts]
            stuck = await self._unmount(due, labels, checks)
            with_users = {use.node for use in seen if use.probe and use.probe.accounts}
            with_users |= {node.host for node in self._record.nodes if node.needs_repair or node.is_behind}
            freed, failures = await each(
                [name for name in logins if name not in stuck],
                lambda name: self._free(name, labels, bool(self._record.spec.users) or name in with_users),
            )
        except BaseException:
            await in_use_check.reopen(self._ssh, list(logins.values()), closer)
            raise
        # Hosts that were not freed stay in the fleet, under another name or until the next try.
        kept = [logins[name] for name in logins if not freed.get(name)]
        await in_use_check.reopen(self._ssh, kept, closer)
        errors, dead = [*stuck.values(), *failures.values()], []
        if self._record.unfinished:
            # A failed create never claimed a host that refuses its login. It also skips `check`, so its dead
            # hosts are found only here.
            errors = [error for error in errors if not _is_login_refused(error)]
            dead = [error for error in errors if freed and in_use_check.is_silence(error)]
        if excused := errors if self._forced else dead:
            checks.warnings.append(_not_cleaned(list(map(str, excused))))
        checks.add(error for error in errors if error not in excused)

    async def _free(self, name: str, spared: Collection[str], has_accounts: bool) -> bool:
        """Releases a host. Returns False if it stays in the fleet, under one of the `spared` names."""

        async def free(login: Endpoint) -> bool:
            if await _is_spared(self._ssh, login, spared):
                return False
            if has_accounts:
                await lock_out(
                    self._ssh, self._spec, [login], self._record.id, is_successor=name in self._staying
                )
            await self._ssh.hosts.release(login, self._record.id, uncordon=name not in self._staying)
            return True

        return await by_any(self._logins[name], free)

    async def _unmount(
        self, names: Sequence[str], spared: Collection[str], checks: Checks
    ) -> dict[str, FleetError]:
        """Unmounts on all the hosts, or raises with none changed. Returns those that could not be asked."""
        ssh, record = self._ssh, self._record

        async def undo(name: str) -> bool:
            if await by_any(self._logins[name], lambda login: _is_spared(ssh, login, spared)):
                return False
            await unmount(ssh, self._logins[name], record.id, self._spec.timeouts.ready)
            return True

        done, failures = await each(names, undo)
        busy = {name: error for name, error in failures.items() if formatted_before(error) is not None}
        if busy and not self._forced:
            # A host that another fleet has taken must not get our mounts.
            ours = {node.host for node in record.present if not record.unfinished}
            await each(
                [name for name in done if done[name] and name in ours],
                lambda name: set_mounts(
                    ssh, record.spec, self._logins[name], record.id, wanted_mounts(record.spec)
                ),
            )
            raise FleetError(
                bulleted("No host was released:", map(str, busy.values()), in_use_check.OVERRIDE)
            )
        if busy:
            remedy = "`pulumi-fleet release HOST` removes them later."
            checks.warnings.append(
                bulleted("These hosts keep their mounts:", map(str, busy.values()), remedy)
            )
        return {name: error for name, error in failures.items() if name not in busy}

    async def _close(self, logins: in_use_check.Logins, closer: str) -> Sequence[NodeUse]:
        """Closes the hosts to new jobs, and raises if one has started since `check`.

        A host that does not answer is no error here, as its release will fail anyway.
        """
        seen = [] if self._forced else await in_use_check.close(self._ssh, logins, self._record.id, closer)
        is_unsure = any(use.slurm and use.hidden for use in seen)
        if (found := in_use_verdict(seen)).in_use or is_unsure:
            raise FleetError(refusal(found, in_use_check.OVERRIDE))
        return seen


async def check_delete(
    record: FleetRecord[SshSpec], desired: DesiredFleet[FleetSpec], checks: Checks
) -> None:
    async with open_ssh(desired.spec, record.pins) as ssh:
        await Leavers(ssh, record, desired, record.spec.hosts).check(checks)


async def delete(record: FleetRecord[SshSpec], desired: DesiredFleet[FleetSpec], reporter: Reporter) -> None:
    hosts, checks = record.spec.hosts, Checks()
    async with open_ssh(desired.spec, record.pins) as ssh:
        leavers = Leavers(ssh, record, desired, hosts)
        reporter.status("checking that no host is in use")
        await leavers.check(checks)
        checks.require(f"{record.name} was not deleted:")
        Pending.of(record).begin()
        reporter.status(f"releasing {counted(len(hosts), 'host')}")
        await leavers.release(checks)
        await release_strays(ssh, record, desired.spec, hosts)
    checks.flush(reporter)
    checks.require(f"Some hosts of {record.name} are still claimed. Run the command again:")


async def release_strays(
    ssh: Ssh, record: FleetRecord[SshSpec], spec: FleetSpec, listed: Collection[SshHost]
) -> None:
    """Frees the hosts that an interrupted update took, and that neither the state nor the program has."""
    attempts = Pending.of(record).attempts()
    keys, labels = {host.key for host in listed}, {host.label for host in listed}
    strays = [host for host in (attempts.hosts if attempts else ()) if host.key not in keys]
    logins = _logins(record.spec, spec, strays)

    async def free(name: str) -> None:
        if not await by_any(logins[name], lambda login: _is_spared(ssh, login, labels)):
            await unmount(ssh, logins[name], record.id, spec.timeouts.ready)
            await lock_out(ssh, spec, logins[name], record.id)
            await by_any(logins[name], lambda login: ssh.hosts.release(login, record.id))

    await each(logins, free)


async def _is_spared(ssh: Ssh, login: Endpoint, spared: Collection[str]) -> bool:
    claim = (await ssh.hosts.look(login)).claim if spared else None
    return claim is not None and claim.host in spared


def _logins(old: SshSpec, new: FleetSpec, hosts: Sequence[SshHost]) -> Mapping[str, list[Endpoint]]:
    logins = {host.label: [host_endpoint(old, host)] for host in hosts}
    if isinstance(new, SshSpec) and new is not old:
        listed = {host.key: host for host in new.hosts}
        shared = {name: getattr(new.ssh_config, name) for name in ("identity_file", "proxy_jump")}
        for host in hosts:
            logins[host.label].append(
                host_endpoint(new, listed.get(host.key) or host.model_copy(update=shared))
            )
    return logins


def _is_login_refused(error: FleetError) -> bool:
    return isinstance(error, HostError) and error.is_login_refused


def _not_cleaned(causes: Collection[str]) -> str:
    remedy = "When such a host is back, `pulumi-fleet release HOST` frees it."
    return bulleted(
        "The claim, the env file and any accounts of `users` stay on hosts that cannot be reached:",
        causes,
        remedy,
    )
