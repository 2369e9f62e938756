"""Makes a cloud fleet whole, or leaves nothing."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud import teardown
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.finish import finish, prepare_found, seal
from fleet_provider.lifecycle.cloud.keys import keys_for
from fleet_provider.lifecycle.cloud.launch.launcher import Launcher
from fleet_provider.lifecycle.cloud.offers import Choices, shop, shop_again
from fleet_provider.lifecycle.cloud.operation import Works
from fleet_provider.lifecycle.cloud.read import firewalls_of, with_machines
from fleet_provider.lifecycle.cloud.recovery import takeover
from fleet_provider.lifecycle.cloud.recovery.adoption import adopt
from fleet_provider.lifecycle.cloud.tracker import Estate
from fleet_provider.lifecycle.concurrency import heartbeat, now, rounds
from fleet_provider.lifecycle.failures import CreateFailed, cause_of
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.ssh_access import open_ssh
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.desired import Wish
from fleet_provider.model.identity import Progress
from fleet_provider.model.nodes import Node, in_order
from fleet_provider.model.record import Record, Scope
from fleet_provider.model.wording import bulleted, moment
from fleet_provider.planning.fingerprint import fingerprint, launch_fingerprint
from fleet_provider.planning.launch.placement import admission, room_fault, usable
from fleet_provider.planning.launch.scopes import in_use
from fleet_provider.planning.launch.sizing import Goal
from fleet_provider.planning.ownership import Earlier
from fleet_provider.spec import CloudSpec


async def create(wish: Wish[CloudSpec], former: str | None, reporter: Reporter) -> Record[CloudSpec]:
    """`former` is the id of the fleet that this one replaces."""
    spec, clouds, pending = wish.spec, Clouds(wish.spec, wish.config), Pending.of_create(wish)
    reporter.status("asking for offers")
    choices = await shop(clouds, spec)
    tried = pending.attempts()
    async with open_ssh(spec, {}) as ssh:
        record = Record(
            wish, secrets.token_hex(8), secrets.token_hex(8), scopes=choices.scopes, keys=keys_for(spec)
        )
        estate = Estate(clouds, choices.scopes, record.stamp, spec.timeouts.settle)
        progress = Progress(False, 0, fingerprint(spec), launch_fingerprint(spec, record.keys.login))
        works = Works(record, estate, reporter, wish, record.keys, ssh, progress)
        searched = await takeover.where_to_search(works, tried.scopes if tried else ())
        pending.begin(scopes=choices.scopes)
        record = await _Create(works, record, choices, searched, former).run()
    pending.end()
    return record


class _Create:
    def __init__(
        self,
        works: Works,
        record: Record[CloudSpec],
        choices: Choices,
        searched: Sequence[Scope],
        former: str | None,
    ) -> None:
        self._works, self._record, self._choices = works, record, choices
        self._searched, self._former = searched, former
        self._spec, self._estate = record.wish.spec, works.estate
        self._launcher = Launcher(works, [], {})

    async def run(self) -> Record[CloudSpec]:
        earlier = await self._find_earlier()
        try:
            return await self._proceed(earlier)
        except CloudError as error:
            if error.kind != "conflict":
                raise
            conflict = error
        # The name is taken by something that the lists did not show yet.
        async for _ in rounds(self._spec.timeouts.settle):
            if earlier := await self._find_earlier():
                return await self._proceed(earlier)
        raise conflict

    async def _proceed(self, earlier: Sequence[Earlier]) -> Record[CloudSpec]:
        works = self._works
        earlier = await takeover.await_silence(works, earlier, self._searched, self._former)
        for one in earlier:
            if one.kind == "adopted":
                return self._narrowed(await adopt(works, one, self._choices))
        self._choices.require_offers()
        admission(self._spec, list(self._choices.reserved), now(), loses_nodes=False)
        keepable = await takeover.clear_unusable(works, earlier, self._searched)
        try:
            async with heartbeat(self._spec.timeouts.takeover, works.beat):
                for one in keepable:
                    await takeover.take_over(works, one)
                record = await finish(works, None, await self._build(freed=bool(earlier or self._former)))
            await seal(works, record.applied)
        except BaseException as error:
            left, cause = await self._roll_back(), cause_of(error)
            if cause is None or (isinstance(error, CloudError) and error.kind == "conflict" and not left):
                raise
            raise self._failure(cause, left) from None
        return self._narrowed(record)

    async def _build(self, *, freed: bool) -> Record[CloudSpec]:
        works, spec, record = self._works, self._spec, self._record
        if await self._await_start() == "defer":
            first = min(
                self._choices.reserved, key=lambda one: (one.state != "not-started", one.starts_at or now())
            )
            await works.open_firewall((first.backend, first.region))
            return replace(record, status="scheduled", reservation=first)
        kept = await self._keep_found()
        if freed:
            await self._await_room(spec.nodes.min - len(kept))
        self._launcher = launcher = Launcher(works, kept, {})
        await launcher.reach(Goal(spec.nodes.min, spec.nodes.target), self._choices)
        homes = [node.offer for node in launcher.nodes if node.offer] or self._choices.shortlist.offers[:1]
        for offer in homes:
            await works.open_firewall((offer.backend, offer.region))
        await self._estate.look()
        ids = {node.instance_id for node in launcher.nodes}
        if ids & self._estate.strangers.keys() or not self._estate.holdings.anchors:
            raise FleetError(f"This run was silent for so long that another took {works.wish.name} over.")
        await self._discard_all_but(launcher.nodes)
        reservation = launcher.reservation or next(iter(usable(list(self._choices.reserved), now())), None)
        return replace(record, nodes=tuple(launcher.nodes), images=launcher.images, reservation=reservation)

    async def _keep_found(self) -> list[Node]:
        found = (await with_machines(self._record, self._estate)).nodes
        nodes = await prepare_found(self._works, found, None)
        kept = [node for node in in_order(nodes) if node.is_running][: self._spec.nodes.target]
        # A cluster that is short may have to move, which it cannot do in part.
        if self._spec.placement == "cluster" and len(kept) < self._spec.nodes.min:
            kept = []
        await self._discard_all_but(kept)
        return kept

    async def _discard_all_but(self, nodes: Sequence[Node]) -> None:
        others = {machine.id for machine in self._estate.standing} - {node.instance_id for node in nodes}
        await self._works.discard(others, takeover.unsaved(self._spec))

    async def _await_start(self) -> str:
        async for number in rounds(self._spec.timeouts.reservation, longest_pause=15):
            if number:
                await self._shop_again()
            reservations = list(self._choices.reserved)
            if (verdict := admission(self._spec, reservations, now(), loses_nodes=False)) != "wait":
                return verdict
            start = reservations[0].starts_at
            self._works.reporter.status(
                f"waiting for the reservation{f', due at {moment(start)}' if start else ''}"
            )
        raise FleetError(
            f"The reservation {self._spec.reservation} did not start within `timeouts.reservation`."
        )

    async def _await_room(self, needed: int) -> None:
        """A reservation shows the places of machines that have just ended a little later."""
        async for _ in rounds(self._spec.timeouts.settle):
            active = usable(list(self._choices.reserved), now())
            if not active or not room_fault(self._spec, active, needed):
                return
            await self._shop_again()

    async def _shop_again(self) -> None:
        self._choices = await shop_again(self._estate.clouds, self._spec, self._choices.scopes, self._choices)

    async def _find_earlier(self) -> tuple[Earlier, ...]:
        clouds, wish = self._estate.clouds, self._record.wish
        return await takeover.find_earlier(clouds, wish, self._searched, self._former, self._record.id)

    async def _roll_back(self) -> str:
        """Returns what is left, and why."""
        self._works.reporter.status("rolling back")
        # There may be more than we know of, and another run may have taken some of it over.
        with suppress(FleetError):
            await self._estate.look()
        try:
            await teardown.clear(self._works, takeover.unsaved(self._spec))
        except FleetError as error:
            remedy = (
                "The next `pulumi up` takes it over or ends it. `pulumi-fleet orphans` can remove it too."
            )
            left = teardown.describe(self._estate.holdings) or ["perhaps something that we could not see"]
            return f"The rollback failed too. {error}\n{bulleted('This is left:', left, remedy)}"
        self._works.opened.clear()
        return ""

    def _failure(self, cause: str, left: str) -> CreateFailed:
        had = {node.instance_id or "": node for node in self._launcher.nodes} | self._launcher.launched
        made = replace(self._record, nodes=in_order(had.values()))
        if not left:
            return CreateFailed(f"{cause}\nNothing of this fleet is left running.", made, None)
        standing = {machine.id for machine in self._estate.standing}
        unfinished = replace(
            made,
            nodes=tuple(replace(node, prepared=False) for node in made.nodes if node.instance_id in standing),
            firewalls=firewalls_of(self._estate),
            applied=self._works.progress.applied,
            unfinished=True,
        )
        return CreateFailed(f"{cause}\n{left}", made, unfinished)

    def _narrowed(self, record: Record[CloudSpec]) -> Record[CloudSpec]:
        held = self._estate.holdings
        places = {(one.backend, one.region) for one in held.machines} | {
            (one.backend, one.region) for one in held.fixtures
        }
        stays_put = self._spec.placement == "cluster" and bool(record.nodes) and not self._spec.reservation
        offers = () if stays_put else self._choices.shortlist.offers
        return replace(record, scopes=in_use(self._searched, places | self._estate.doubted, offers))
