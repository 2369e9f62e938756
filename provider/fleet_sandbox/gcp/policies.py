"""Compact placement policies."""

from collections.abc import Iterator

from fleet_sandbox.gcp.errors import ApiError, Json, already_exists, invalid, not_found, not_ready
from fleet_sandbox.gcp.names import check_name, identity, last_part, link, resolve
from fleet_sandbox.gcp.operations import begin
from fleet_sandbox.gcp.reservations import policy_of
from fleet_sandbox.gcp.state import Context, Instance, Operation, Policy, State
from fleet_sandbox.gcp.world import MachineType

_FIELD = "resource.instanceProperties.resourcePolicies"
_MAX_MEMBERS = 1500
_NVLINK_DOMAIN = 18


def describe_all(context: Context) -> Iterator[Json]:
    for policy in context.state.policies.values():
        yield {
            **identity("resourcePolicy", policy.path),
            "creationTimestamp": policy.created,
            "description": policy.description,
            "region": link(f"projects/{policy.project}/regions/{policy.region}"),
            "status": policy.status,
            "groupPlacementPolicy": {
                "collocation": "COLLOCATED",
                "vmCount": policy.vm_count,
                "gpuTopology": policy.gpu_topology,
            },
        }


def insert(context: Context) -> Operation:
    body = context.body
    if "collocation" not in body.get("groupPlacementPolicy", {}):
        raise invalid("resource.groupPlacementPolicy", "", "The sandbox models only COLLOCATED policies.")
    if last_part(body.get("region", context.place)) != context.place:
        raise invalid("resource.region", body["region"], "Must be the region of the request.")
    policy = Policy(
        context.project,
        context.place,
        check_name(body.get("name", ""), "resource.name"),
        vm_count=body["groupPlacementPolicy"].get("vmCount"),
        gpu_topology=body["groupPlacementPolicy"].get("gpuTopology"),
        description=body.get("description", ""),
        status="CREATING",
        made_by_client=True,
    )
    if policy.path in context.state.policies:
        raise already_exists(policy.path)
    context.state.policies[policy.path] = policy

    def finish() -> None:
        policy.status = "READY"

    return begin(context, "insert", policy.path, finish)


def delete(context: Context) -> Operation:
    state = context.state
    policy = context.find(state.policies)
    users = [vm.path for vm in _members(state, policy.path)]
    users += [path for path, each in state.reservations.items() if policy_of(state, each) == policy.path]
    if users:
        message = f"The resource_policy resource '{policy.path}' is already being used by '{users[0]}'"
        raise ApiError("resourceInUseByAnotherResource", message)
    if policy.status == "CREATING":
        raise not_ready(policy.path)
    policy.status = "DELETING"

    def finish() -> None:
        state.policies.pop(policy.path, None)

    return begin(context, "delete", policy.path, finish)


def read_policies(context: Context, references: list[str], machine: MachineType, joining: int) -> list[str]:
    if not references:
        return []
    if len(references) > 1:
        raise invalid(_FIELD, references, "A VM can have only one placement policy.")
    home = f"projects/{context.project}/regions/{context.world.zones[context.place]}/resourcePolicies/"
    path = resolve(references[0], context.project) if "/" in references[0] else home + references[0]
    if not path.startswith(home):
        raise invalid(_FIELD, references[0], "The policy must be in the project and region of the VM.")
    if not (policy := context.state.policies.get(path)):
        raise not_found(path)
    if policy.status != "READY":
        raise not_ready(path)
    if not machine.compact:
        raise invalid(
            _FIELD, references[0], f"Machine type {machine.name} does not support compact placement."
        )
    members = _members(context.state, path)
    size = len(members) + joining
    if policy.gpu_topology != machine.gpu_topology:
        raise invalid(_FIELD, references[0], f"Its gpuTopology does not suit {machine.name}.")
    most = _NVLINK_DOMAIN if policy.gpu_topology else _MAX_MEMBERS
    if size > most or policy.vm_count not in (None, size):
        limit = f"exactly {policy.vm_count}" if policy.vm_count else f"at most {most}"
        raise invalid(_FIELD, references[0], f"The policy is for {limit} VMs.")
    if any(vm.zone != context.place for vm in members):
        raise invalid(_FIELD, references[0], "All VMs of a compact placement policy must be in one zone.")
    return [path]


def _members(state: State, path: str) -> list[Instance]:
    return [vm for vm in state.instances.values() if path in vm.policies]
