"""Turns machines that were launched into nodes that are ready for work, or says why not."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.lifecycle.checks import could_not_ask
from fleet_provider.lifecycle.cloud.operation import Operation
from fleet_provider.lifecycle.cloud.volumes import NodeVolumes
from fleet_provider.lifecycle.concurrency import every, in_thread, rounds
from fleet_provider.lifecycle.mounts import formatted_before
from fleet_provider.lifecycle.ssh_access import by_any, gateway_among, node_endpoint
from fleet_provider.model.capacity import Reservation
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.nodes import Node, checkable_gpus
from fleet_provider.model.resources import CloudResources, Machine
from fleet_provider.planning.launch.failed_nodes import Fault, reservation_fault, setup_fault
from fleet_provider.planning.launch.gateway import RAN_OUT_WARNING
from fleet_provider.planning.launch.machines import has_public_ips, with_machine
from fleet_provider.planning.launch.mounts import CLOUD_HOLDER
from fleet_provider.planning.launch.user_data import BootReport, boot_report
from fleet_provider.planning.nodes.hardware import with_probe
from fleet_provider.planning.nodes.health import gpu_fault, pending_reason
from fleet_provider.planning.redaction import masked
from fleet_provider.spec import CloudSpec

# Until one machine has booted, asking about all of them would only use up the API's rate limit.
_FIRST_POLLED = 2
# Some images load their GPU driver minutes after SSH is up.
_DRIVER_SETTLES = 5
# A node that restarts may end our script while it still answers, once for each run of `setup`.
_CUT_BY_RESTARTS = 4


class Readiness:
    """Waits for one batch of machines and prepares them. `ready` and `faults` are keyed by machine id."""

    def __init__(
        self,
        operation: Operation,
        nodes: Sequence[Node],
        peers: Sequence[Node],
        *,
        one_address: bool,
        former: CloudSpec | None = None,
        reservation: Reservation | None = None,
    ) -> None:
        """`former` has another login to try. With `one_address`, one node is the jump host of the rest."""
        self._operation, self._spec, self._peers = operation, operation.spec, peers
        self._logins = [operation.spec, *([former] if former else [])]
        self.one_address, self._reservation = one_address, reservation
        self._waiting = {node.instance_id or "": node for node in nodes}
        self._waiting_reasons = dict.fromkeys(self._waiting, "it is still starting")
        self._given_address: set[str] = set()
        self._has_volumes: set[str] = set()
        self._jump_node: str | None = None
        self._has_booted = False
        self._reported_at: dict[str, float] = {}
        self._volumes = NodeVolumes(operation, operation.spec)
        self.ready: dict[str, Node] = {}
        self.faults: dict[str, Fault] = {}

    async def run(self) -> None:
        timeouts, total = self._spec.timeouts, len(self._waiting)
        by_console = self._spec.readiness == "cloud"
        limit = timeouts.ready + (timeouts.setup if by_console and self._spec.setup else 0)
        async for number in rounds(limit):
            why = f" (last seen: {self._waiting_reasons[next(iter(self._waiting))]})" if number else ""
            self._operation.reporter.status(
                f"waiting for the nodes: {len(self.ready)} of {total} are up{why}"
            )
            try:
                await self._poll(number, self._read_console if by_console else self._log_in)
            except CloudError as error:
                # A spell of throttling must not cost machines that may not be had again.
                if error.kind != "transient":
                    raise
                self._waiting_reasons = dict.fromkeys(
                    self._waiting_reasons, f"the cloud could not be asked: {error}"
                )
            if not self._waiting:
                break
        # The jump node goes first, so that those behind it are not blamed.
        for name in sorted(self._waiting, key=lambda name: name != self._jump_node):
            if name in self._waiting:
                self._fail(
                    name, Fault("unready", f"was not ready after {limit:g} s: {self._waiting_reasons[name]}")
                )
        if not by_console:
            if self._spec.setup or self._spec.mounts:
                self._operation.reporter.status("running `setup`" if self._spec.setup else "mounting")
            await every(list(self.ready), self._prepare, at_once=2000)

    async def _poll(self, number: int, examine: Callable[[str], Awaitable[None]]) -> None:
        self._operation.require_lock()
        await self._operation.tracker.look()
        running = self._running()
        lacking = await self._attach_volumes(running)
        running = [name for name in await self._addressed(running) if name not in lacking]
        if running and not self._has_booted:
            first_polled = [
                running[(number * _FIRST_POLLED + at) % len(running)] for at in range(_FIRST_POLLED)
            ]
            await every(dict.fromkeys(first_polled), examine)
            if not self._has_booted:
                return
        # The jump node goes first, or those behind it would wait for another round.
        for is_jump in (True, False):
            due = [name for name in running if name in self._waiting and (name == self._jump_node) == is_jump]
            await every(due, examine, at_once=64)

    async def _attach_volumes(self, running: Sequence[str]) -> set[str]:
        """Returns the machines that still wait for a volume."""
        names = {self._waiting[name].num: name for name in running if name not in self._has_volumes}
        waits = await self._volumes.attach_step({num: self._machine(name) for num, name in names.items()})
        self._waiting_reasons |= {names[num]: why for num, why in waits.items()}
        self._has_volumes |= {name for num, name in names.items() if num not in waits}
        return {names[num] for num in waits}

    def _running(self) -> list[str]:
        running = []
        for name, node in list(self._waiting.items()):
            machine = self._machine(name)
            if machine.state == "pending" and machine.state_reason:
                self._waiting_reasons[name] = pending_reason(machine)
            if machine.state == "pending" or name in self.faults:
                continue
            if machine.state != "running":
                self._fail(
                    name, Fault("died", f"ended while starting: {machine.state_reason or machine.state}")
                )
            elif fault := self._reservation_fault(node, machine):
                self._fail(name, fault)
            else:
                self._waiting[name] = with_machine(node, machine)
                running.append(name)
        return [name for name in running if name not in self.faults]

    def _reservation_fault(self, node: Node, machine: Machine) -> Fault | None:
        is_reserved = node.offer and node.offer.market == "reserved"
        return reservation_fault(machine.reservation, self._reservation) if is_reserved else None

    async def _addressed(self, running: list[str]) -> list[str]:
        """Assigns the public addresses that are due, and returns the machines that we can reach already."""
        private = [name for name in running if not self._waiting[name].is_public]
        owed = [name for name in private if has_public_ips(self._spec, self._waiting[name].backend)]
        if self.one_address:
            if (
                not self._gateway()
                and not self._jump_node
                and (first := next(iter(self._waiting), "")) in owed
            ):
                await self._assign_address(first)
                self._jump_node = first
            return running if self._gateway() or self._jump_node in self.faults else []
        try:
            await every(
                [name for name in owed if name not in self._given_address], self._assign_address, at_once=8
            )
        except CloudError as error:
            # Another fleet has taken the room since we looked, which is no reason to give up the machines.
            addressed = next((name for name in self._waiting if name in self._given_address), None)
            if error.kind != "quota" or not (addressed or self._gateway()):
                raise
            self.one_address, self._jump_node = True, addressed
            self._operation.reporter.warn(RAN_OUT_WARNING)
            return []
        return [name for name in running if name not in owed]

    async def _assign_address(self, name: str) -> None:
        machine, tracker = self._machine(name), self._operation.tracker
        cloud, place = tracker.clouds[machine.backend], (machine.backend, machine.region)
        self._waiting_reasons[name] = "it got no public address"
        if address := await self._operation.make(
            place, lambda: in_thread(cloud.assign_public_ip, machine, self._spec)
        ):
            tracker.add(CloudResources(support_resources=(address,)))
        self._given_address.add(name)

    async def _log_in(self, name: str) -> None:
        node = await self._with_host_keys(name)
        if not node.host_keys:
            self._waiting_reasons[name] = "the cloud shows no host key for it. The image must run cloud-init"
            return
        self._has_booted = True
        gateway = None if node.is_public else self._gateway()
        if gateway and gateway.instance_id in self._waiting:
            self._waiting_reasons[name] = "its jump node is not up"
            return
        try:
            probe = await by_any(self._endpoints(node), self._operation.ssh.hosts.look)
        except HostError as error:
            remedy = 'Check `source_ranges` and your route to the nodes, or set readiness="cloud".'
            self._waiting_reasons[name] = f"{error} {remedy}" if error.is_silent else str(error)
            if error.kind == "host-key":
                # A first boot may make its keys twice, and a console may have shown only some of them.
                await self._with_host_keys(name, again=True)
            return
        _, port, _ = self._operation.ssh.connections.resolve(self._endpoints(node)[0])
        self.ready[name] = with_probe(replace(self._waiting.pop(name), port=port), probe)

    async def _read_console(self, name: str) -> None:
        machine = self._machine(name)
        report = boot_report(
            await in_thread(self._operation.tracker.clouds[machine.backend].console, machine)
        )
        if report is None:
            self._waiting_reasons[name] = (
                "its console does not show a finished boot. The image must run cloud-init"
            )
            return
        self._has_booted = True
        if report.failed != "mounts":
            await self._volumes.mark_formatted(self._waiting[name].num)
        node = await self._with_host_keys(name)
        waited = time.monotonic() - self._reported_at.setdefault(name, time.monotonic())
        if fault := self._boot_fault(node, report):
            self._fail(name, fault)
        elif node.host_keys or waited > self._spec.timeouts.settle:
            self.ready[name] = replace(self._waiting.pop(name), prepared=True)
        else:
            # cloud-init prints them after our report. An image may be set not to print them at all.
            self._waiting_reasons[name] = "the cloud shows no host key for it yet"

    def _boot_fault(self, node: Node, report: BootReport) -> Fault | None:
        if report.failed:
            return Fault(
                report.failed, f"did not get its {report.failed}. {self._masked(report.setup_output)}"
            )
        if report.setup_exit_code:
            return setup_fault(report.setup_exit_code, self._masked(report.setup_output), self._spec)
        is_short = report.gpus < checkable_gpus(node)
        return Fault("unready", f"shows {report.gpus} of {node.gpu_count} GPUs") if is_short else None

    async def _prepare(self, name: str) -> None:
        timeouts, fault = self._spec.timeouts, None
        failed_at: list[float] = []
        # Each step is safe to repeat, so a connection that drops or a node that restarts costs only a pause.
        async for _ in rounds(timeouts.ready + (timeouts.setup if self._spec.setup else 0)):
            try:
                fault = await by_any(
                    self._endpoints(self.ready[name]), lambda login: self._set_up(name, login)
                )
                break
            except FleetError as error:
                is_setup = bool(self._spec.setup) and not could_not_ask(error)
                fault = Fault(
                    "setup" if is_setup else "unready", f"could not be prepared: {self._masked(str(error))}"
                )
                if could_not_ask(error):
                    failed_at.clear()
                    if not await self._comes_back(name):
                        break
                else:
                    failed_at.append(time.monotonic())
                    lasts = (
                        len(failed_at) > _CUT_BY_RESTARTS and failed_at[-1] - failed_at[0] > timeouts.settle
                    )
                    if lasts or not is_setup:
                        break
        if fault:
            self._fail(name, fault)

    async def _comes_back(self, name: str) -> bool:
        """Waits until the node lets us in again, however long `setup` ran before it went away."""
        async for _ in rounds(self._spec.timeouts.ready):
            if not await self._is_running(name):
                break
            try:
                await by_any(self._endpoints(self.ready[name]), self._operation.ssh.hosts.look)
            except FleetError as error:
                if could_not_ask(error):
                    continue
            return True
        return False

    async def _set_up(self, name: str, login: Endpoint) -> Fault | None:
        hosts, spec, node = self._operation.ssh.hosts, self._spec, self.ready[name]
        if env := self._operation.desired.env:
            await hosts.write_env(login, env)
        if spec.mounts:
            try:
                await self._volumes.mount(self._operation.ssh, [login], node.num)
            except FleetError as error:
                if not isinstance(error, CloudError) and formatted_before(error) is None:
                    raise
                return Fault("mounts", f"did not get its mounts. {self._masked(str(error))}")
        if spec.users and (fault := await self._add_users(login)):
            return fault
        if spec.setup:
            variables = {**env, "NODE_RANK": str(node.num)}
            result = await hosts.run_setup(login, spec.setup, spec.timeouts.setup, self._masked, variables)
            if result.outcome != 0:
                return setup_fault(result.outcome, result.output_tail, spec)
        # Only a missing card fails a launch. A failed health check keeps jobs off the node, and ends nothing.
        lack = None
        if spec.setup or node.status == "degraded":
            async for _ in rounds(min(spec.timeouts.ready, _DRIVER_SETTLES * spec.timeouts.settle)):
                probe = await hosts.look(login)
                node = with_probe(node, probe)
                if not (lack := gpu_fault(node, probe.inventory)) or probe.inventory.gpus:
                    break
        self.ready[name] = replace(node, prepared=True, needs_repair=False)
        if node.status == "degraded" and not lack:
            self._operation.reporter.warn(
                f"{self._operation.desired.name}-{node.num} is degraded: {node.reason}."
            )
        return Fault("unready", f"is degraded: {lack}") if lack else None

    async def _add_users(self, login: Endpoint) -> Fault | None:
        from fleet_provider.hosts.accounts import apply_accounts

        spec = self._spec
        try:
            await apply_accounts(
                self._operation.ssh.connections, login, spec.users, spec.timeouts.probe, CLOUD_HOLDER
            )
        except HostError as error:
            if error.kind != "script":
                raise
            return Fault("users", f"did not get its users. {self._masked(str(error))}")
        return None

    async def _is_running(self, name: str) -> bool:
        await self._operation.tracker.look_if_stale()
        return self._machine(name).state == "running"

    async def _with_host_keys(self, name: str, *, again: bool = False) -> Node:
        if again or not self._waiting[name].host_keys:
            machine = self._machine(name)
            if keys := await in_thread(self._operation.tracker.clouds[machine.backend].host_keys, machine):
                self._waiting[name] = replace(self._waiting[name], host_keys=keys)
        return self._waiting[name]

    def _masked(self, text: str) -> str:
        desired = self._operation.desired
        return masked(text, self._spec.setup or "", [*desired.env.values(), *desired.secrets])

    def _fail(self, name: str, fault: Fault) -> None:
        node = self._waiting.pop(name, None) or self.ready.pop(name)
        self.faults[name] = replace(
            fault, text=f"{self._operation.desired.name}-{node.num} ({name}) {fault.text}"
        )
        if name == self._jump_node and self._spec.readiness == "ssh":
            for other in list(self._waiting):
                self._fail(other, Fault("stranded", "could not be checked without that jump node"))

    def _gateway(self) -> Node | None:
        return gateway_among([*self._peers, *self.ready.values(), *self._waiting.values()])

    def _endpoints(self, node: Node) -> list[Endpoint]:
        gateway = None if node.is_public else self._gateway()
        keys = self._operation.keys
        return [node_endpoint(spec, keys.generated, node, gateway, keys.former) for spec in self._logins]

    def _machine(self, name: str) -> Machine:
        return self._operation.tracker.machines[name]
