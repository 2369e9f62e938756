"""Machine types for mocked fleets: common real ones, or else one that is made up to fit the spec."""

import math
import re
from dataclasses import replace

from fleet_provider.model.capacity import Accelerators, MachineType
from fleet_provider.model.gpus import gpu_of_superchip, model_name, same_model
from fleet_provider.model.limits import Limits, matches
from fleet_provider.planning.launch.offers import gpu_faults, machine_fault
from fleet_provider.spec import Backend, CloudSpec, Gpu
from fleet_provider.spec.resources import Range

# Name, CPUs, memory in GB, GPUs (model, count and GB each), and about the list price in dollars an hour.
_TYPES: dict[Backend, list[tuple[str, int, float, tuple[str, int, float] | None, float]]] = {
    "aws": [
        ("m6i.large", 2, 8, None, 0.1),
        ("m6i.2xlarge", 8, 32, None, 0.38),
        ("g4dn.xlarge", 4, 16, ("T4", 1, 16), 0.53),
        ("g6.xlarge", 4, 16, ("L4", 1, 24), 0.8),
        ("g5.xlarge", 4, 16, ("A10G", 1, 24), 1.01),
        ("g6e.xlarge", 4, 32, ("L40S", 1, 48), 1.86),
        ("g6.12xlarge", 48, 192, ("L4", 4, 24), 4.6),
        ("g5.12xlarge", 48, 192, ("A10G", 4, 24), 5.67),
        ("p5.4xlarge", 16, 256, ("H100", 1, 80), 6.88),
        ("p4d.24xlarge", 96, 1152, ("A100", 8, 40), 21.96),
        ("p4de.24xlarge", 96, 1152, ("A100", 8, 80), 27.45),
        ("p5.48xlarge", 192, 2048, ("H100", 8, 80), 55.04),
        ("p5e.48xlarge", 192, 2048, ("H200", 8, 141), 63.3),
        ("p5en.48xlarge", 192, 2048, ("H200", 8, 141), 63.3),
        ("p6-b200.48xlarge", 192, 2048, ("B200", 8, 180), 113.93),
    ],
    "gcp": [
        ("n2-standard-2", 2, 8, None, 0.1),
        ("n2-standard-8", 8, 32, None, 0.39),
        ("g2-standard-4", 4, 16, ("L4", 1, 24), 0.71),
        ("a2-highgpu-1g", 12, 85, ("A100", 1, 40), 3.67),
        ("a2-ultragpu-1g", 12, 170, ("A100", 1, 80), 5.07),
        ("a2-highgpu-8g", 96, 680, ("A100", 8, 40), 29.39),
        ("a2-ultragpu-8g", 96, 1360, ("A100", 8, 80), 40.55),
        ("a3-ultragpu-8g", 224, 2952, ("H200", 8, 141), 84.81),
        ("a3-highgpu-8g", 208, 1872, ("H100", 8, 80), 88.49),
        ("a3-megagpu-8g", 208, 1872, ("H100", 8, 80), 93.4),
    ],
}
_LISTED = {
    backend: [
        MachineType(
            name, "x86", cpus, memory, Accelerators("nvidia", *cards) if cards else None, True, True, ()
        )
        for name, cpus, memory, cards, _ in rows
    ]
    for backend, rows in _TYPES.items()
}
_PRICES = {name: price for rows in _TYPES.values() for name, *_, price in rows}
_CARDS = [machine.gpus for machines in _LISTED.values() for machine in machines if machine.gpus]


def catalog(backend: Backend, spec: CloudSpec, limits: Limits) -> list[MachineType]:
    """Some type always fits, because only the cloud can say that none does."""
    listed = _LISTED[backend]

    def is_allowed(name: str) -> bool:
        return all(matches(name, patterns) for patterns in limits.instance_types)

    if any(is_allowed(machine.name) and not machine_fault(spec, machine) for machine in listed):
        return listed
    allowed = [pattern.replace("*", "mock") for patterns in limits.instance_types for pattern in patterns]
    names = [name for name in spec.instance_types or ["mock", *allowed] if name not in _PRICES]
    names.sort(key=lambda name: not is_allowed(name))
    return listed + [_made_up(name, spec) for name in names[:1]]


def price_of(machine: MachineType) -> float:
    return _PRICES.get(machine.name) or 0.05 * machine.cpus + (2 * machine.gpus.count if machine.gpus else 0)


def cards_for(wanted: Gpu, parts: int = 1) -> Accelerators:
    """Returns GPUs that meet the request, and that divide into `parts` if it leaves the count open."""
    count = math.ceil(_nearest(wanted.count, parts) / parts) * parts
    sold = [replace(card, count=count) for card in _CARDS]
    newest = "B300" if (wanted.compute_capability or ()) < (11,) else "PRO6000"
    name = next(iter(wanted.name), "MI300X" if wanted.vendor == "amd" else newest)
    vendor = wanted.vendor or ("amd" if name.upper().startswith("MI") else "nvidia")
    like = gpu_of_superchip(name) or name
    usual = next((card.memory_gb for card in _CARDS if same_model(like, card.name)), None) or 80
    named = re.search(r"(\d+) ?GB$", name.upper())
    memory = _nearest(wanted.memory, float(named[1]) if named else usual)
    total = wanted.total_memory
    if (
        total
        and memory * count not in total
        and (enough := math.ceil((total.min or 0) / memory)) in wanted.count
    ):
        count = max(enough, count)
    made_up = Accelerators(vendor, model_name(name.upper()), count, _nearest(total, memory * count) / count)
    return next((cards for cards in sold if not any(gpu_faults(wanted, cards))), made_up)


def _made_up(name: str, spec: CloudSpec) -> MachineType:
    wanted, parts = spec.resources, spec.blocks if isinstance(spec.blocks, int) else 1
    gpus = cards_for(wanted.gpu, parts) if wanted.gpu else None
    usual = 8 * gpus.count if gpus else 2
    cpus = math.ceil(_nearest(wanted.cpu.count, usual) / parts) * parts
    return MachineType(name, wanted.cpu.arch, cpus, _nearest(wanted.memory, 4 * cpus), gpus, True, True, ())


def _nearest(allowed: Range | None, usual: float) -> float:
    return min(max(usual, allowed.min or 0), allowed.max or math.inf) if allowed else usual
