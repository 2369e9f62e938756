"""Takes hosts for one create or update, and gives them back if that fails."""

import asyncio
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.lifecycle.checks import Checks
from fleet_provider.lifecycle.concurrency import each, rounds
from fleet_provider.lifecycle.mounts import set_mounts
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh.accounts import lock_out, set_accounts
from fleet_provider.lifecycle.ssh.mounts import mount_hosts
from fleet_provider.lifecycle.ssh_access import Ssh, host_endpoint
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Claim, Progress
from fleet_provider.model.probe_result import ProbeResult
from fleet_provider.model.wording import some
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.planning.launch.mounts import wanted_mounts
from fleet_provider.planning.ownership import STILL_RUNNING, EarlierCreate, refusal, silence_needed
from fleet_provider.spec import SshHost, SshSpec

_BEATING_HOSTS = 3


class HostClaims:
    def __init__(self, ssh: Ssh, desired: DesiredFleet[SshSpec], create_id: str, reporter: Reporter) -> None:
        self._ssh, self._desired, self._reporter = ssh, desired, reporter
        self._ownership = desired.ownership(create_id)
        self._taken: dict[SshHost, Claim] = {}
        self._in_doubt: set[SshHost] = set()
        self._displaced: dict[SshHost, Claim] = {}
        self._mounted: set[SshHost] = set()
        self._with_accounts: set[SshHost] = set()
        self._former_ids: dict[SshHost, str] = {}
        self.probes: dict[SshHost, ProbeResult] = {}

    def claim(self, host: SshHost, num: int, *, finished: bool, applied: str = "") -> Claim:
        progress = Progress(finished, int(time.time()), applied or fingerprint(self._desired.spec))
        return Claim(self._ownership, progress, num, host.label)

    async def take(self, claims: Mapping[SshHost, Claim], checks: Checks) -> None:
        """Claims the hosts that are free. Afterwards, `others` has the claims on the rest."""
        await self._take(claims, {}, checks)
        # Of two creates that each got some hosts, the one with the lower id waits and the other gives up.
        async for _ in rounds(self._desired.spec.timeouts.takeover):
            rivals = {
                host: claim
                for host, claim in self.others.items()
                if claim.ownership.owner_key != self._ownership.owner_key
            }
            gives_way = [
                not claim.progress.finished and self._ownership.id < claim.ownership.id
                for claim in rivals.values()
            ]
            if checks.problems or checks.unchecked or not rivals or not all(gives_way):
                return
            await self._take({host: claims[host] for host in rivals}, {}, checks)

    @property
    def others(self) -> dict[SshHost, Claim]:
        held = {host: probe.claim for host, probe in self.probes.items() if probe.claim}
        return {host: claim for host, claim in held.items() if claim.ownership.id != self._ownership.id}

    async def take_over(self, claims: Mapping[SshHost, Claim], earlier: Iterable[EarlierCreate]) -> None:
        others, checks = self.others, Checks()
        verdicts = list(earlier)
        watched = {
            host: others[host] for found in verdicts if found.kind == "unfinished" for host in found.hosts
        }
        if unseen := watched.keys() - await self.await_silence(watched):
            raise FleetError(
                f"Cannot tell whether another run is still claiming {some(host.label for host in unseen)}: "
                "a second look failed. Run this again."
            )
        self._displaced |= {
            host: others[host] for found in verdicts if found.kind == "adopted" for host in found.hosts
        }
        self._former_ids |= {host: others[host].ownership.id for host in others if self.probes[host].mounts}
        await self._take({host: claims[host] for host in others}, others, checks)
        checks.problems += [
            refusal(self._desired, EarlierCreate("foreign", claim.ownership, (host,)))
            for host, claim in self.others.items()
        ]
        checks.require(f"Cannot take over the hosts of {self._desired.name}:")

    async def await_silence(self, unfinished: Mapping[SshHost, Claim]) -> set[SshHost]:
        """Returns the hosts that were seen to stay silent. Raises if a claim shows a sign of life."""
        wait = silence_needed(
            (claim.progress for claim in unfinished.values()), time.time(), self._desired.spec
        )
        if not wait:
            return set(unfinished)
        self._reporter.status(f"an earlier create did not finish; watching it for {wait:g} s")
        await asyncio.sleep(wait)
        probes, _ = await each(unfinished, lambda host: self._ssh.hosts.look(self._endpoint(host)))
        if any(probe.claim not in (None, unfinished[host]) for host, probe in probes.items()):
            raise FleetError(STILL_RUNNING.format(fleet=self._desired.name))
        return unfinished.keys() & probes.keys()

    async def beat(self, beat: int) -> None:
        async def send(host: SshHost) -> None:
            claim = self._taken[host]
            claim = replace(claim, progress=replace(claim.progress, beat=beat))
            await self._ssh.hosts.settle(self._endpoint(host), claim, None)

        await each(sorted(self._taken, key=lambda host: host.key)[:_BEATING_HOSTS], send)

    async def mount(self, hosts: Collection[SshHost]) -> dict[SshHost, FleetError]:
        """Gives hosts that were just taken their mounts, in place of an earlier fleet's. Returns failures."""
        spec = self._desired.spec
        if spec.mounts and hosts:
            self._reporter.status("mounting")
            self._mounted.update(hosts)
            return await mount_hosts(self._ssh, spec, hosts, self._ownership.id, wanted_mounts(spec))
        former = {host: self._former_ids[host] for host in hosts if host in self._former_ids}
        _, failures = await each(
            former, lambda host: set_mounts(self._ssh, spec, [self._endpoint(host)], former[host], ())
        )
        return failures

    async def open_accounts(self, hosts: Collection[SshHost]) -> dict[SshHost, FleetError]:
        """Gives hosts that were just taken their accounts, and locks an earlier fleet's. Returns failures."""
        spec = self._desired.spec
        if spec.users and hosts:
            self._reporter.status("making the accounts")
            self._with_accounts.update(hosts)
        return await set_accounts(
            self._ssh, spec, {host: self.probes[host] for host in hosts}, self._ownership.id
        )

    async def settle(self, claims: Mapping[SshHost, Claim]) -> dict[SshHost, FleetError]:
        """Writes `env` and the final claims. Returns the failures."""
        env = self._desired.env

        async def write(host: SshHost) -> None:
            if not await self._ssh.hosts.settle(self._endpoint(host), claims[host], env):
                raise FleetError(f"{host.label} was taken by another run while this one worked on it.")

        return (await each(claims, write))[1]

    async def undo(self, keep: Collection[SshHost] = ()) -> list[str]:
        """Gives back the hosts that were taken. Returns the errors of those that stay claimed."""

        async def give_back(host: SshHost) -> None:
            former, spec = self._displaced.get(host), self._desired.spec
            if host in self._with_accounts:
                await self._undo_accounts(host, former)
            if host in self._mounted:
                # An adopted fleet gets its mounts back. If this fails, the host keeps our claim too.
                had = {mount.path for mount in self.probes[host].mounts} if former else set()
                kept = [mount for mount in wanted_mounts(spec) if mount.path in had]
                holder = former.ownership.id if former and kept else self._ownership.id
                await set_mounts(self._ssh, spec, [self._endpoint(host)], holder, kept)
            if former:
                await self._ssh.hosts.take(self._endpoint(host), former, self._ownership.id)
            else:
                await self._ssh.hosts.release(self._endpoint(host), self._ownership.id)

        hosts = [host for host in {*self._taken, *self._in_doubt} if host not in keep]
        if hosts:
            self._reporter.status(f"giving back {some(host.label for host in hosts)}")
        _, failures = await each(hosts, give_back)
        # A host that never answered most likely holds nothing.
        return [str(error) for host, error in failures.items() if host in self._taken]

    async def _undo_accounts(self, host: SshHost, former: Claim | None) -> None:
        """The users of an adopted fleet keep their accounts, and their jobs."""
        spec, probe = self._desired.spec, self.probes[host]
        kept = {name: user for name, user in spec.users.items() if name in probe.accounts}
        if former and kept:
            before = spec.model_copy(update={"users": kept})
            if failures := await set_accounts(self._ssh, before, {host: probe}, former.ownership.id):
                raise failures[host]
        else:
            await lock_out(self._ssh, spec, [self._endpoint(host)], self._ownership.id)

    async def _take(
        self, claims: Mapping[SshHost, Claim], old: Mapping[SshHost, Claim], checks: Checks
    ) -> None:
        async def take_host(host: SshHost) -> None:
            self._in_doubt.add(host)
            replacing = old[host].ownership.id if host in old else None
            try:
                probe = await self._ssh.hosts.take(self._endpoint(host), claims[host], replacing)
            except HostError as error:
                if error.is_login_refused:
                    self._in_doubt.discard(host)
                raise
            self._in_doubt.discard(host)
            self.probes[host] = probe
            if probe.claim is None:
                raise FleetError(
                    f"{host.label} did not keep the claim: another run may be using it. Try again."
                )
            if probe.claim.ownership.id == self._ownership.id:
                self._taken[host] = probe.claim

        checks.add((await each(claims, take_host))[1].values())

    def _endpoint(self, host: SshHost) -> Endpoint:
        return host_endpoint(self._desired.spec, host)
