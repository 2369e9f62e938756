"""Machine types, offers and reservations for the tests of cloud decisions."""

from dataclasses import replace
from datetime import UTC, datetime

from fleet_provider.model.capacity import Accelerators, MachineType, Offer, Reservation
from fleet_provider.model.nodes import Node
from fleet_provider.spec import load_spec

NOW = datetime(2030, 1, 1, tzinfo=UTC)
ZONES = ("us-east-1a", "us-east-1b")
CPU = MachineType("m7i.large", "x86", 2, 8, None, True, True, ZONES)
L4 = MachineType("g6.xlarge", "x86", 4, 16, Accelerators("nvidia", "L4", 1, 24), True, True, ZONES)
H100 = MachineType("p5.48xlarge", "x86", 192, 2048, Accelerators("nvidia", "H100", 8, 80), True, True, ZONES)


def spec(**fields):
    return load_spec({"nodes": 2} | fields)


def offer(zone="us-east-1a", machine=L4, market="on-demand", price=None):
    is_gcp = zone[-2] == "-"
    return Offer("gcp" if is_gcp else "aws", zone[: -2 if is_gcp else -1], zone, machine, market, price)


def reservation(kind="on-demand", **fields):
    backend = "gcp" if kind.startswith("gcp") else "aws"
    plain = Reservation(
        backend, "cr-1", "cr-1", kind, "active", "active", "us-east-1", ZONES[0], L4.name, 4, 4
    )
    return replace(plain, **fields)


def node(num=0, **fields):
    return Node(num, "aws", "203.0.113.1", 22, **{"instance_id": f"i-{num}", "offer": offer()} | fields)
