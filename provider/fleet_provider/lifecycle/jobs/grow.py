"""Launches more nodes for a job."""

from functools import partial

from fleet_provider.lifecycle.cloud.read import probe
from fleet_provider.lifecycle.cloud.resize import grow
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.jobs.gpu_fit import offer_suits
from fleet_provider.planning.jobs.selection import Demand
from fleet_provider.spec import CloudSpec


async def grow_for(
    record: FleetRecord[CloudSpec], count: int, demand: Demand, reporter: Reporter
) -> FleetObservation[CloudSpec]:
    return await probe(await grow(record, count, reporter, partial(offer_suits, demand.gpu, record.spec)))
