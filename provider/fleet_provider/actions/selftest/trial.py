"""One fleet of a selftest, and the steps that it goes through. Each step verifies its own result."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fleet_provider.actions.selftest.plan import PlannedFleet
from fleet_provider.actions.selftest.settings import ENV_NAME
from fleet_provider.clouds.assumptions import require
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import fleet
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.power.control import PowerControl
from fleet_provider.lifecycle.cloud.power.start import start
from fleet_provider.lifecycle.cloud.power.stop import stop
from fleet_provider.lifecycle.cloud.tracker import resources_in
from fleet_provider.lifecycle.cloud.writer import tagged
from fleet_provider.lifecycle.concurrency import in_thread, rounds
from fleet_provider.lifecycle.failures import CreateFailed
from fleet_provider.lifecycle.jobs.connection import open_connection
from fleet_provider.lifecycle.jobs.logs import follow
from fleet_provider.lifecycle.jobs.start import JobRequest
from fleet_provider.lifecycle.jobs.submit import launch
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Holder
from fleet_provider.model.nodes import checkable_gpus
from fleet_provider.model.record import FleetRecord, is_cloud
from fleet_provider.model.resources import CloudResources, Machine, SupportResource
from fleet_provider.model.wording import bulleted, counted
from fleet_provider.planning.drift import drift
from fleet_provider.planning.jobs.selection import Demand
from fleet_provider.planning.lock_rules import home_anchor
from fleet_provider.spec import CloudSpec, Spec

_JOB_SECONDS = 300


class Trial:
    def __init__(self, planned: PlannedFleet, reporter: Reporter) -> None:
        self.planned, self.reporter = planned, reporter
        self.desired = planned.desired
        self.timeouts = self.desired.spec.timeouts
        self.clouds = Clouds(self.desired.spec, self.desired.config)
        self.cloud = self.clouds[planned.offers[0].backend]
        self.saved: FleetRecord[CloudSpec] | None = None
        """What Pulumi's state would hold."""
        self.has_begun = self.is_destroyed = False
        self.seconds_to_keys: float | None = None
        self.removed: list[Machine] = []
        """The machines that the shrink ended, as they were before."""

    @property
    def record(self) -> FleetRecord[CloudSpec]:
        assert self.saved
        return self.saved

    async def held(self) -> CloudResources:
        """Lists what this fleet has made. Only that has its owner, whatever its name."""
        seen = await resources_in(self.clouds, self.planned.scopes, self.desired.name)
        key = self.desired.owner.key
        return seen.of(*(ownership.id for ownership in seen.ownerships if ownership.owner_key == key))

    async def listed(self, count: int, state: str = "running") -> CloudResources:
        """Waits until the cloud lists that many machines, all in that state, and their anchor."""
        async for _ in rounds(self.timeouts.settle):
            held = await self.held()
            states = [machine.state for machine in held.alive]
            if states == [state] * count and held.anchors:
                return held
        raise FleetError(
            f"The cloud should list a firewall and {counted(count, f'{state} machine')}. "
            f"It lists {counted(len(held.anchors), 'firewall')}, and these machines: {states}."
        )

    async def create(self) -> str:
        size = 1 if self.planned.role == "main" else self.planned.size
        self.has_begun, began = True, time.monotonic()
        watcher = asyncio.create_task(self._watch_for_keys(began))
        try:
            self._save(await fleet.create(self._sized(size), self.reporter))
        except CreateFailed as error:
            self._save(error.left)
            raise
        finally:
            watcher.cancel()
            await asyncio.wait([watcher])
        self.seconds_to_keys = self.seconds_to_keys or time.monotonic() - began
        return _described((await self.listed(size)).alive)

    async def log_in(self) -> str:
        record, word = self.record, secrets.token_hex(4)
        output: list[bytes] = []
        async with open_ssh(record.spec, record.pins) as ssh:
            from fleet_provider.hosts.ssh.commands import run_command

            for node in record.nodes:
                require(node.host_keys, f"The cloud showed no host key for {record.name_of(node)}.")
                login, line = endpoints(record)[node.num], f"echo {word}"
                output.clear()
                code = await run_command(
                    ssh.connections, login, line, lambda _, data: output.append(data), self.timeouts.probe
                )
                said = b"".join(output).decode(errors="replace")
                require(code == 0 and word in said, f"`echo` ended with exit code {code}. {said}")
        return "The node showed the host key that the cloud gave, and ran a command."

    async def run_job(self) -> str:
        record, reporter = self.record, self.reporter
        gpus = sum(map(checkable_gpus, record.nodes))
        line = f'echo "${ENV_NAME}"' + (" && nvidia-smi -L" if gpus else "")
        request = JobRequest(Demand(len(record.nodes)), (line,), "selftest")
        output: list[bytes] = []
        started = await launch([record], request, reporter, reporter.status, wait=False, may_grow=False)
        try:
            async with asyncio.timeout(_JOB_SECONDS), open_connection(started.record) as connection:
                job = await follow(connection, started.job, None, lambda _, log: output.append(log), reporter)
        except TimeoutError:
            raise FleetError(f"The job did not end in {_JOB_SECONDS} s.") from None
        lines = b"".join(output).decode(errors="replace").splitlines()
        require(job.exit_code == 0, bulleted(f"The job's status is {job.status}.", lines))
        require(
            self.desired.env[ENV_NAME] in lines, bulleted("The job did not see the fleet's `env`.", lines)
        )
        seen = sum(line.startswith("GPU ") for line in lines)
        require(seen == gpus, f"The job saw {seen} of the node's {counted(gpus, 'GPU')}.")
        return "It ran with the fleet's `env`" + (f", and saw {counted(gpus, 'GPU')}." if gpus else ".")

    async def refresh(self) -> str:
        before = self.record
        await self._read()
        found = list(drift(before, self.record))
        require(not found, bulleted("The refresh found drift:", found))
        return "It found no drift."

    async def grow(self) -> str:
        kept = {node.instance_id for node in self.record.nodes}
        self._save(await fleet.update(self.record, self.desired, self.reporter))
        machines = (await self.listed(self.planned.size)).alive
        require(kept < {machine.id for machine in machines}, "The first node was not kept.")
        return _described(machines)

    async def stop(self) -> str:
        power = await PowerControl.open(self.record, self.reporter)
        await stop(power, power.choose(None), discard_local_ssd=False, force=False)
        await self.listed(self.planned.size, "stopped")
        return "The cloud lists both nodes as stopped."

    async def start(self) -> str:
        power = await PowerControl.open(self.record, self.reporter)
        await start(power, power.choose(None))
        await self.listed(self.planned.size)
        await self._read()
        return "Both nodes are back, with their host keys."

    async def lock(self) -> str:
        power, rival = await PowerControl.open(self.record, self.reporter), new_holder()
        anchor = home_anchor(power.tracker.resources)
        async with power.locked("update"):
            await power.fence()
            async for _ in rounds(self.timeouts.settle):
                if found := await self.take_lock(rival, anchor):
                    break
            if not (found and found.holder):
                raise FleetError("A second writer could not read who holds the lock.")
            require(
                found.holder.token != rival.token,
                "The cloud made a second firewall with the lock's name, so the lock keeps nobody out.",
            )
        return "A second firewall with the lock's name is refused, so a second writer must wait."

    async def shrink(self) -> str:
        before = (await self.listed(self.planned.size)).alive
        self._save(await fleet.update(self.record, self._sized(1), self.reporter))
        (kept,) = (await self.listed(1)).alive
        self.removed = [machine for machine in before if machine.id != kept.id]
        return _described([kept])

    async def destroy(self) -> str:
        await self.delete(self.record)
        self.saved, self.is_destroyed = None, True
        return "The machines and the firewall are gone."

    async def delete(self, record: FleetRecord[CloudSpec]) -> None:
        await fleet.delete(record, self.reporter)
        Pending.of(record).end()  # The note is for a state that still lists the fleet, and there is none.

    async def take_lock(self, holder: Holder, anchor: SupportResource | None) -> SupportResource | None:
        if anchor is None:
            raise FleetError("The cloud does not list the fleet's firewall.")
        ownership, spec = self.record.ownership, tagged(self.desired)
        return await in_thread(self.cloud.take_lock, ownership, holder, spec, anchor.region, anchor.network)

    async def _read(self) -> None:
        found = await fleet.read(self.record, self.reporter)
        require(found, "The refresh found nothing of the fleet.")
        self._save(found)
        record = self.record
        sick = [
            f"{record.name_of(node)} is {node.status}: {node.reason}"
            for node in record.nodes
            if not node.is_healthy
        ]
        require(not sick, bulleted("These nodes are not healthy:", sick))

    async def _watch_for_keys(self, began: float) -> None:
        async for _ in rounds(self.timeouts.ready, longest_pause=5, first_pause=5):
            with suppress(FleetError):  # The create makes the same calls, and reports their errors.
                running = [machine for machine in (await self.held()).alive if machine.state == "running"]
                for machine in running:
                    keys = await in_thread(self.cloud.host_keys, machine)
                    if keys:
                        self.seconds_to_keys = time.monotonic() - began
                        return

    def _sized(self, size: int) -> DesiredFleet[CloudSpec]:
        spec = self.desired.spec
        nodes = spec.nodes.model_validate(size)
        return replace(self.desired, spec=spec.model_copy(update={"nodes": nodes}))

    def _save(self, record: FleetRecord[Spec] | None) -> None:
        assert record is None or is_cloud(record)
        self.saved = record


def new_holder() -> Holder:
    return Holder(secrets.token_hex(8), "selftest", "update", int(time.time()))


def _described(machines: Sequence[Machine]) -> str:
    zones = " and ".join(sorted({machine.zone for machine in machines}))
    return f"The fleet has {len(machines)} x {machines[0].machine_type} in {zones}."
