"""The provider's functions. None of them changes or reserves anything."""

from collections.abc import Collection
from dataclasses import dataclass

from fleet_provider.engine.plugin.config import ProviderConfig
from fleet_provider.engine.plugin.import_id import NO_URN, fields_of
from fleet_provider.engine.plugin.wire import Values, revealed
from fleet_provider.engine.request import CONTEXT
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle import import_fleet
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.offers import find_offers, find_reservations
from fleet_provider.lifecycle.concurrency import every
from fleet_provider.lifecycle.observe import look_at_all, observe
from fleet_provider.lifecycle.offer_outputs import offer_entry, reservation_entry
from fleet_provider.lifecycle.outputs import instance, public_outputs
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.lifecycle.store.record_codec import load_record
from fleet_provider.model.desired import StackConfig, wants_cloud
from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.jobs.selection import Demand, choose
from fleet_provider.spec import BACKENDS, CloudSpec, Spec
from fleet_provider.spec.errors import suggestion

_WHERE = ("reservation", "regions", *BACKENDS)
_WHAT = ("resources", "backends", "availability_zones", "instance_types", "spot_policy", "max_price")
ARGUMENTS = {
    "get_offers": (*_WHAT, "placement", "blocks", "prices", *_WHERE),
    "get_reservation": _WHERE,
    "get_fleet": ("fleet",),
    "select_fleet": ("fleets", "nodes", "gpu"),
}
REQUIRED = {"get_reservation": ["reservation"], "get_fleet": ["fleet"], "select_fleet": ["fleets"]}


@dataclass(frozen=True)
class Call:
    """The mocks for users' tests replace the methods that reach a cloud or a host."""

    config: ProviderConfig
    arguments: Values
    reporter: Reporter

    async def run(self, name: str) -> Values:
        _check_names(name, [key for key, value in self.arguments.items() if value is not None])
        result: Values = await getattr(self, name)()
        return result

    async def get_offers(self) -> Values:
        clouds, spec = self._clouds_and_spec()
        search = await find_offers(clouds, spec)
        for warning in search.warnings:
            self.reporter.warn(warning)
        return {
            "offers": list(map(offer_entry, search.shortlist.offers)),
            "rejected": search.shortlist.reasons,
        }

    async def get_reservation(self) -> Values:
        clouds, spec = self._clouds_and_spec()
        _, found = await find_reservations(clouds, spec, clouds.backends()[0])
        return {
            "reservations": [
                reservation_entry(reservation)
                for reservation in sorted(found, key=lambda reservation: -reservation.available)
            ]
        }

    async def get_fleet(self) -> Values:
        record = await self._record(revealed(self.arguments["fleet"]))
        return public_outputs((await self._observe(record)).record)

    async def select_fleet(self) -> Values:
        given = revealed(self.arguments)
        nodes = given.get("nodes", 1)
        demand = Demand.parse(
            int(nodes) if isinstance(nodes, float) and nodes.is_integer() else nodes, given.get("gpu")
        )
        references = given["fleets"] if isinstance(given["fleets"], list) else [given["fleets"]]
        found = await every(range(len(references)), lambda at: self._record(references[at]))
        records = list({record.id: record for record in found.values()}.values())
        choice = choose(await self._look_at_all(records), demand)
        chosen = [instance(choice.record, free_node.node) for free_node in choice.free_nodes]
        return {"fleet": choice.record.name, "nodes": chosen}

    def _clouds_and_spec(self) -> tuple[Clouds, CloudSpec]:
        desired = self.config.request(self.arguments | {"nodes": 1}, NO_URN).desired()
        assert wants_cloud(desired)
        return self._clouds(desired.spec, desired.config), desired.spec

    def _clouds(self, spec: CloudSpec, config: StackConfig) -> Clouds:
        return Clouds(spec, config)

    async def _observe(self, record: FleetRecord[Spec]) -> FleetObservation[Spec]:
        return await observe(record, self.reporter)

    async def _look_at_all(self, records: list[FleetRecord[Spec]]) -> list[FleetObservation[Spec]]:
        return await look_at_all(records, self.reporter)

    async def _record(self, reference: object) -> FleetRecord[Spec]:
        if not isinstance(reference, str):
            raise FleetError("Give each fleet as its `record` output, or as an import id.")
        if reference.startswith("{"):
            return load_record(reference)
        return await self._find(reference)

    async def _find(self, reference: str) -> FleetRecord[Spec]:
        context = {CONTEXT: self.arguments.get(CONTEXT)}
        fields = await fields_of(reference, self.config.request(context))
        return (await import_fleet.find(self.config.request(fields | context, NO_URN).desired())).record


def _check_names(function: str, given: Collection[str]) -> None:
    known = ARGUMENTS[function]
    for name in given:
        if name not in (*known, CONTEXT):
            raise FleetError(f"`{name}` is not an argument of {function}; {suggestion(name, known)}")
    for name in REQUIRED.get(function, ()):
        if name not in given:
            raise FleetError(f"{function} needs `{name}`.")
