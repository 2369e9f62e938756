"""Quotas by project and region, and each zone's unreserved capacity."""

from collections import Counter
from collections.abc import Sequence

from fleet_sandbox.gcp import wire
from fleet_sandbox.gcp.errors import Failure, Json, quota_exceeded
from fleet_sandbox.gcp.state import Instance, State

_GLOBAL_GPUS = "GPUS_ALL_REGIONS"


def describe(state: State, project: str, region: str | None) -> list[Json]:
    usage = _usage(state, project, region)
    return [
        {"metric": metric, "limit": limit, "usage": usage[metric]}
        for metric, limit in _limits(state, region).items()
        if wire.is_listed_quota(metric)
    ]


def find_excess(state: State, newcomers: Sequence[Instance]) -> Failure | None:
    """The first quota that these VMs, all of one project and zone, would exceed."""
    demand = sum((_demand(state, vm) for vm in newcomers), Counter[str]())
    for region in (state.world.zones[newcomers[0].zone], None):
        usage = _usage(state, newcomers[0].project, region)
        for metric, limit in _limits(state, region).items():
            if demand[metric] and usage[metric] + demand[metric] > limit:
                return quota_exceeded(metric, limit, region)
    return None


def unreserved_room(state: State, zone: str, machine_type: str) -> int | None:
    """None: no limit."""
    taken = [
        vm.machine_type
        for vm in state.instances.values()
        if vm.zone == zone and vm.holds_capacity and not vm.consumed_reservation
    ]
    used = {zone: len(taken), f"{zone}/{machine_type}": taken.count(machine_type)}
    return min(
        (max(0, state.capacity[pool] - used[pool]) for pool in used if pool in state.capacity), default=None
    )


def _limits(state: State, region: str | None) -> dict[str, int]:
    quotas = state.world.all_quotas
    if region is None:
        return {_GLOBAL_GPUS: quotas[_GLOBAL_GPUS]}
    everywhere = {key: limit for key, limit in quotas.items() if "/" not in key and key != _GLOBAL_GPUS}
    prefix = f"{region}/"
    return everywhere | {
        key.removeprefix(prefix): limit for key, limit in quotas.items() if key.startswith(prefix)
    }


def _usage(state: State, project: str, region: str | None) -> Counter[str]:
    usage = Counter[str]()
    for vm in state.instances.values():
        if vm.project == project and vm.holds_capacity and region in (None, state.world.zones[vm.zone]):
            usage += _demand(state, vm)
    return usage


def _demand(state: State, vm: Instance) -> Counter[str]:
    demand = Counter(IN_USE_ADDRESSES=sum(nic.access_config is not None for nic in vm.nics))
    # A project's own reservation already holds the quota for its machines; a shared one does not.
    if not (vm.consumed_reservation or "").startswith(f"projects/{vm.project}/"):
        demand["CPUS"] = state.world.all_machine_types[vm.machine_type].cpus
        if vm.gpu:
            demand[_GLOBAL_GPUS] = demand[state.world.all_accelerators[vm.gpu].quota] = vm.gpu_count
    return demand
