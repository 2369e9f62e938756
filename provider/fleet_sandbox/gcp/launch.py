"""instances.bulkInsert."""

import re
import uuid
from copy import deepcopy
from dataclasses import replace

from fleet_sandbox.gcp import power
from fleet_sandbox.gcp.admission import Admission, admit
from fleet_sandbox.gcp.errors import Failure, Json, already_exists, invalid
from fleet_sandbox.gcp.names import check_name, timestamp
from fleet_sandbox.gcp.networks import free_addresses
from fleet_sandbox.gcp.operations import begin
from fleet_sandbox.gcp.state import Context, Instance, Operation, State
from fleet_sandbox.gcp.template import read_template

_MAX_COUNT = 5000


def bulk_insert(context: Context) -> Operation:
    count = int(context.body.get("count", 0))
    minimum = int(context.body.get("minCount", count))
    if not 1 <= count <= _MAX_COUNT:
        raise invalid("resource.count", count, f"Must be between 1 and {_MAX_COUNT}.")
    if not 1 <= minimum <= count:
        raise invalid("resource.minCount", minimum, "Must be between 1 and count.")
    template = read_template(context, count)
    names = _read_names(context, count)
    for name in names:
        _require_unused(context.state, replace(template, name=name))
    admission = _within_subnets(context.state, template, admit(context, template, count, minimum))
    if context.fault and context.effect == "kill-pending" and context.fault.code:
        killed = Failure(
            context.fault.code, context.fault.message or "The instance was preempted while starting."
        )
        admission = Admission(admission.slots[:-1], killed)
    pools = [free_addresses(context.state, nic.subnetwork, len(admission.slots)) for nic in template.nics]
    made = [
        _create(context.state, template, names[index], slot, [pool[index] for pool in pools])
        for index, slot in enumerate(admission.slots)
    ]
    return _begin_operations(context, names, made, minimum, admission.refusal)


def _begin_operations(
    context: Context, names: list[str], made: list[Instance], minimum: int, refusal: Failure
) -> Operation:
    state, zone, group = context.state, f"projects/{context.project}/{context.scope}", str(uuid.uuid4())
    missed = len(made) < minimum
    failure = refusal if missed else None
    if missed and made:
        why = f"Requested minimum count of {minimum} VMs could not be created."
        failure = Failure("VM_MIN_COUNT_NOT_REACHED", why)
    for index, name in enumerate(names):
        own = None if index < len(made) else refusal
        begin(context, "insert", f"{zone}/instances/{name}", failure=own, operationGroupId=group)
    progress: Json = {"status": "ROLLING_BACK" if missed else "CREATING", "targetVmCount": len(names)}
    loses_one = context.fault and context.effect == "kill-pending" and not context.fault.code

    def finish() -> None:
        for vm in made:
            if missed or (loses_one and vm is made[-1]):
                power.destroy(state, vm)
            else:
                power.switch_on(state, vm)
        progress.update(
            status="DONE",
            createdVmCount=len(made),
            failedToCreateVmCount=len(names) - len(made),
            deletedVmCount=len(made) if missed else 0,
        )

    metadata = {"perLocationStatus": {context.scope: progress}}
    extra = {"operationGroupId": group, "instancesBulkInsertOperationMetadata": metadata}
    return begin(context, "bulkInsert", f"projects/{context.project}", finish, failure, **extra)


def _read_names(context: Context, count: int) -> list[str]:
    given, pattern = context.body.get("perInstanceProperties", {}), context.body.get("namePattern")
    if given and pattern:
        raise invalid("resource.namePattern", pattern, "It cannot be combined with perInstanceProperties.")
    names = _expand(context, pattern, count) if pattern else sorted(given)
    if len(names) != count:
        raise invalid("resource.perInstanceProperties", len(names), "The number of names must equal count.")
    for name, properties in given.items():
        if properties.get("name", name) != name:
            raise invalid(
                "resource.perInstanceProperties", properties["name"], "The name is the key of the map."
            )
    return [check_name(name, "resource.perInstanceProperties") for name in names]


def _expand(context: Context, pattern: str, count: int) -> list[str]:
    if not (match := re.fullmatch("([^#]+)(#{1,18})([^#]*)", pattern)):
        raise invalid("resource.namePattern", pattern, "Must hold one run of up to 18 '#'.")
    prefix, digits, suffix = match[1], len(match[2]), match[3]
    numbered = re.compile(f"{re.escape(prefix)}([0-9]{{{digits}}}){re.escape(suffix)}")
    peers = (vm for vm in context.state.instances.values() if vm.project == context.project)
    highest = max((int(found[1]) for vm in peers if (found := numbered.fullmatch(vm.name))), default=0)
    if highest + count >= 10**digits:
        raise invalid("resource.namePattern", pattern, "Too few '#' for this many VMs.")
    return [f"{prefix}{highest + n:0{digits}}{suffix}" for n in range(1, count + 1)]


def _require_unused(state: State, vm: Instance) -> None:
    for path in (vm.path, _disk_path(vm, 0)):
        if path in state.instances or path in state.disks:
            raise already_exists(path)


def _within_subnets(state: State, template: Instance, admission: Admission) -> Admission:
    for nic in template.nics:
        room = len(free_addresses(state, nic.subnetwork, len(admission.slots)))
        if room < len(admission.slots):
            full = Failure("IP_SPACE_EXHAUSTED", f"IP space of '{nic.subnetwork}' is exhausted.")
            admission = Admission(admission.slots[:room], full)
    return admission


def _create(
    state: State, template: Instance, name: str, reservation: str | None, addresses: list[str]
) -> Instance:
    vm = replace(deepcopy(template), name=name, id=next(state.ids), created=timestamp())
    vm.consumed_reservation = reservation
    vm.nics = [replace(nic, ip=ip) for nic, ip in zip(vm.nics, addresses, strict=True)]
    for index, disk in enumerate(vm.disks):
        if not disk.is_scratch:
            disk.path = _disk_path(vm, index)
            state.disks[disk.path] = disk
    state.instances[vm.path] = vm
    return vm


def _disk_path(vm: Instance, index: int) -> str:
    return f"projects/{vm.project}/zones/{vm.zone}/disks/{vm.name}{f'-{index}' if index else ''}"
