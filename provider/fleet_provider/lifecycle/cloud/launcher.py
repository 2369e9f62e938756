"""Launches until the fleet has its nodes, moving on as each refusal demands."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fleet_provider.clouds.protocol import Launch
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.readiness import Readiness
from fleet_provider.lifecycle.cloud.shopping import Choices, shop
from fleet_provider.lifecycle.cloud.works import Works
from fleet_provider.lifecycle.waiting import in_thread, now, rounds
from fleet_provider.planning import failover
from fleet_provider.planning.addressing import needs_gateway
from fleet_provider.planning.capacity import Offer, Reservation
from fleet_provider.planning.failover import Attempt, Fault
from fleet_provider.planning.holdings import Holdings, Machine
from fleet_provider.planning.machines import node_of
from fleet_provider.planning.nodes import Node, free_numbers
from fleet_provider.planning.placement import place
from fleet_provider.planning.refusals import CloudError
from fleet_provider.planning.sizing import Goal
from fleet_provider.planning.user_data import user_data
from fleet_provider.planning.wording import counted


class Launcher:
    def __init__(self, works: Works, peers: Sequence[Node], images: Mapping[str, str]) -> None:
        self._works, self._spec, self._peers = works, works.spec, list(peers)
        self._is_cluster = works.spec.placement == "cluster"
        self.images = dict(images)
        self.added: list[Node] = []
        self.launched: dict[str, Node] = {}
        """By machine id, also those that were given up."""
        self.reservation: Reservation | None = None

    @property
    def nodes(self) -> list[Node]:
        return self._peers + self.added

    async def reach(
        self, goal: Goal, choices: Choices, accept: Callable[[Offer], bool] = lambda _: True
    ) -> None:
        """On failure the caller ends what `launched` holds."""
        works, retry = self._works, self._spec.retry
        attempts: list[Attempt] = []
        began = time.monotonic()
        async for number in rounds(retry.duration if retry else 0, longest_pause=60, first_pause=2):
            if number:
                choices = await shop(works.estate.clouds, self._spec, works.estate.scopes)
            attempts = await self._try_all(goal, choices, accept)
            if len(self.nodes) >= goal.least or not failover.worth_retrying(retry, attempts):
                break
            works.reporter.status(
                f"{attempts[-1].error.code}; retrying ({time.monotonic() - began:.0f} s so far)"
            )
        have, name = len(self.nodes), works.wish.name
        if have < goal.least:
            raise FleetError(
                failover.table(f"{name} needs {counted(goal.least, 'node')}, and could get {have}:", attempts)
            )
        if have < goal.aim:
            works.reporter.warn(
                failover.table(f"{name} has {have} of the {goal.aim} nodes that it aims for:", attempts)
            )
        elif denied := [one for one in attempts if one.error.kind in ("permission", "credentials")]:
            works.reporter.warn(failover.table("Passed over for lack of rights:", denied))

    async def _try_all(self, goal: Goal, choices: Choices, accept: Callable[[Offer], bool]) -> list[Attempt]:
        attempts: dict[Reservation | None, list[Attempt]] = defaultdict(list)
        options = failover.options(choices.shortlist.offers, choices.reserved, self._spec, self._peers, now())
        options = [(option, reservation) for option, reservation in options if accept(option.offer)]
        if not options and len(self.nodes) < goal.least:
            choices.require_offers()
            raise FleetError(
                f"No offer that the spec allows is left in the zone and type of {self._works.wish.name}."
            )
        for option, reservation in options:
            while (wanted := goal.aim - len(self.nodes)) > 0:
                nums = failover.one_request(free_numbers((node.num for node in self.nodes), wanted))
                needed = min(max(goal.least - len(self.nodes), 1), len(nums)) if self._is_cluster else 1
                at_least = len(nums) if option.whole else needed
                if failover.is_ruled_out(option.offer, at_least, attempts[reservation]):
                    break
                try:
                    got = await self._attempt(option.offer, reservation, nums, at_least, needed)
                except CloudError as error:
                    attempts[reservation].append(Attempt(option.offer, at_least, error))
                    if failover.is_final(error):
                        raise _stopped(self._works.wish.name, attempts, error) from None
                    break
                if got < len(nums):
                    short = CloudError("capacity", "PartialLaunch", f"got {got}")
                    attempts[reservation].append(Attempt(option.offer, len(nums), short))
                    break
            if self._is_cluster and self.added:
                break
        return [attempt for listed in attempts.values() for attempt in listed]

    async def _attempt(
        self, offer: Offer, reservation: Reservation | None, nums: tuple[int, ...], at_least: int, needed: int
    ) -> int:
        works, spec, cloud = self._works, self._spec, self._works.estate.clouds[offer.backend]
        works.reporter.status(f"launching {len(nums)} x {offer.machine.name} in {offer.zone}")
        image_key = failover.image_key(offer)
        site = await in_thread(cloud.inspect, spec, offer, reservation, self.images.get(image_key))
        one_address = needs_gateway(site.address_room, len(nums), self.nodes)
        await works.open_firewall((offer.backend, offer.region))
        request = Launch(works.estate.stamp, spec, offer, site, reservation, None, nums, at_least, "", "")
        request, machines = await self._launch_placed(request)
        good, faults = await self._bring_up(machines, [], one_address)
        if failover.deserves_relaunch(list(faults.values()), len(good)):
            good, faults = await self._relaunch(request, good, faults, one_address)
        is_enough = len(good) >= needed
        if faults:
            error = failover.error_of(list(faults.values()), offer, len(good))
            if failover.is_final(error) and (not is_enough or len(self.nodes) + len(good) < spec.nodes.min):
                raise error
            await works.discard([*faults, *([] if is_enough else [node.instance_id or "" for node in good])])
            if not is_enough:
                raise error
            works.reporter.warn(f"Gave up {counted(len(faults), 'node')}. {error}")
        self.added += [replace(node, disk_gb=node.disk_gb or site.disk_gb) for node in good]
        self.images[image_key] = site.image
        self.reservation = self.reservation or reservation
        return len(good)

    async def _launch_placed(self, request: Launch) -> tuple[Launch, tuple[Machine, ...]]:
        placement = place(self._spec, request.offer.machine, request.reservation)
        group = request.reservation.placement_group if request.reservation else None
        # A cluster that had to do without its own group stays so.
        if placement.group == "own" and all(node.placement_group for node in self._peers):
            group = await self._works.make_group(request.offer)
        try:
            placed = replace(request, placement_group=group)
            return placed, await self._launch(placed)
        except CloudError as error:
            if not (group and placement.may_drop_group and error.kind in ("capacity", "reservation")):
                raise
            cause = error.code
        machines = await self._launch(request)
        self._works.reporter.warn(
            f"The reservation's machines did not fit a placement group ({cause}), so they were launched "
            "without one. Traffic between them may be slower."
        )
        return request, machines

    async def _launch(self, request: Launch) -> tuple[Machine, ...]:
        works, offer = self._works, request.offer
        data = user_data(self._spec, works.keys.login, offer.backend, request.nums)
        request = replace(request, user_data=data, token=secrets.token_hex(16))
        cloud, before = works.estate.clouds[offer.backend], set(works.estate.machines)
        try:
            machines = await works.make(
                (offer.backend, offer.region), lambda: in_thread(cloud.launch, request)
            )
        except CloudError as error:
            if error.kind != "transient" or not (machines := await self._sweep(request, before)):
                raise
        works.estate.add(Holdings(machines))
        self.launched |= {machine.id: node_of(machine, offer, self._spec) for machine in machines}
        return machines

    async def _sweep(self, request: Launch, before: set[str]) -> tuple[Machine, ...]:
        """After a launch with no clear answer, nothing else is tried until we know what it made."""
        estate = self._works.estate
        self._works.reporter.status("the launch got no clear answer; looking for its machines")
        found: list[Machine] = []
        async for _ in rounds(2 * estate.settle):
            await estate.look()
            found = [machine for machine in estate.standing if machine.alive and machine.id not in before]
            if len(found) >= len(request.nums) or not estate.is_in_doubt:
                break
        if len(found) >= request.at_least:
            return tuple(found)
        await self._works.discard([machine.id for machine in found])
        return ()

    async def _bring_up(
        self, machines: Sequence[Machine], siblings: list[Node], one_address: bool
    ) -> tuple[list[Node], dict[str, Fault]]:
        nodes = [self.launched[machine.id] for machine in machines]
        readiness = Readiness(self._works, nodes, self.nodes + siblings, one_address=one_address)
        try:
            await readiness.run()
        except CloudError as error:
            if error.kind not in ("quota", "cloud-quota"):
                # Another zone would cost another launch, and fail in the same way.
                raise CloudError("request", error.code, error.message) from None
            await self._works.discard([node.instance_id or "" for node in nodes + siblings])
            raise
        return siblings + list(readiness.ready.values()), readiness.faults

    async def _relaunch(
        self, request: Launch, good: list[Node], faults: dict[str, Fault], one_address: bool
    ) -> tuple[list[Node], dict[str, Fault]]:
        for fault in faults.values():
            self._works.reporter.warn(f"{fault.text}\nLaunching it again.")
        await self._works.discard(faults)
        nums = tuple(sorted(self.launched[name].num for name in faults))
        try:
            machines = await self._launch(replace(request, nums=failover.one_request(nums), at_least=1))
        except CloudError as error:
            return good, {
                name: replace(one, text=f"{one.text}; then {error}") for name, one in faults.items()
            }
        relaunched = {machine.num for machine in machines}
        good, again = await self._bring_up(machines, good, one_address)
        return good, again | {
            name: one for name, one in faults.items() if self.launched[name].num not in relaunched
        }


def _stopped(
    fleet: str, attempts: Mapping[Reservation | None, list[Attempt]], error: CloudError
) -> FleetError:
    if error.kind == "conflict":
        return error
    return FleetError(
        failover.table(f"Cannot launch {fleet}:", [one for listed in attempts.values() for one in listed])
    )
