from dataclasses import replace

from fleet_provider.model.capacity import Accelerators, MachineType, Offer
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Owner
from fleet_provider.model.nodes import Node
from fleet_provider.model.observation import FleetObservation
from fleet_provider.model.probe_result import Address, Gpu, Inventory, Lease, ProbeResult
from fleet_provider.model.record import FleetRecord
from fleet_provider.planning.jobs.selection import Demand
from fleet_provider.spec import Gpu as GpuSpec
from fleet_provider.spec import load_spec
from tests.support.hosts import claim

CLAIM = claim(1)
H100 = Gpu(0, "nvidia", "NVIDIA H100 80GB HBM3", None, 81559, 0, 0)


def probe(card=H100, cards=None, tool="ok", **fields):
    """Returns the probe of a host with 8 cards. `cards` changes some by index, and None takes one away."""
    changes = {index: (cards or {}).get(index, {}) for index in range(8)}
    gpus = tuple(replace(card, index=n, **change) for n, change in changes.items() if change is not None)
    inventory = Inventory(64, 512, 100, (Address("eth0", "10.0.0.1", 24),), (), gpus, tool)
    return ProbeResult(inventory, **{"claim": CLAIM, **fields})


IDLE, TAKEN = probe(), probe(leases=(Lease("a"),))


def node(num=0, **fields):
    return replace(
        Node(num, "ssh", f"h{num}", 22, f"10.0.0.{num + 1}", gpu_name="H100", gpu_count=8), **fields
    )


def _snapshot(name, values, nodes, probes):
    desired = DesiredFleet(Owner("o", "p", "s", name), name, load_spec({"placement": "cluster", **values}))
    record = FleetRecord(desired, CLAIM.ownership.id, "r", tuple(nodes))
    return FleetObservation(record, {num: seen for num, seen in enumerate(probes) if seen})


def fleet(name, *probes, blocks=1, **values):
    nodes = (node(num, blocks=blocks) for num in range(len(probes)))
    return _snapshot(name, {"ssh_config": {"hosts": ["h"]}, **values}, nodes, probes)


def cloud(name, *probes, status="idle", **values):
    machine = MachineType("p5", "x86", 192, 2048, Accelerators("nvidia", "H100", 8, 80), True, True, ("a",))
    offer = Offer("aws", "r", "a", machine, "on-demand")
    nodes = (node(num, backend="aws", offer=offer, status=status) for num in range(len(probes)))
    return _snapshot(name, {"nodes": "0..4", "resources": {"gpu": "H100:8"}, **values}, nodes, probes)


def demand(nodes=1, gpu=None):
    return Demand(nodes, gpu and GpuSpec.model_validate(gpu))
