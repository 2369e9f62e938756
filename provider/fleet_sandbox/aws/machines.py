"""An instance's life, and the guest that stands behind it."""

from datetime import timedelta

from fleet_sandbox.aws import ebs
from fleet_sandbox.aws.catalogue import InstanceType
from fleet_sandbox.aws.resources import Address, Instance, now
from fleet_sandbox.aws.state import Scope, State
from fleet_sandbox.guests import Hardware

BY_USER = ("Client.UserInitiatedShutdown", "User initiated shutdown")
SPOT_LOSS = ("Server.SpotInstanceTermination", "Spot instance termination")
BY_GUEST = ("Client.InstanceInitiatedShutdown", "Instance initiated shutdown")
_RECLAIMED = ("Server.CapacityReservationTermination", "The capacity reservation ended")
_NEXT = {"pending": "running", "shutting-down": "terminated", "stopping": "stopped"}
_VISIBLE_AFTER_TERMINATION = timedelta(hours=1)


def _hardware(machine: InstanceType) -> Hardware:
    chip, memory_gb = machine.accelerator, machine.memory_mib / 1024
    ssds = (
        (machine.local_disk_gb // machine.local_disks,) * machine.local_disks if machine.local_disk_gb else ()
    )
    if chip is None or chip.manufacturer == "AWS":
        return Hardware(machine.vcpus, memory_gb, local_ssds=ssds)
    gpus = chip.name, chip.count, chip.memory_mib, chip.manufacturer.lower()
    return Hardware(machine.vcpus, memory_gb, *gpus, local_ssds=ssds)


def power_on(state: State, instance: Instance) -> None:
    instance.reason, instance.launched_at = None, now()
    if instance.guest:
        instance.guest.start()
    elif instance.doom is None:
        prefix = state.scope_of(instance).subnets[instance.subnet].cidr.prefixlen
        instance.guest = state.guests.boot(
            instance.id,
            _hardware(instance.machine),
            instance.user_data,
            f"{instance.private_ip}/{prefix}",
            lambda: _powered_off(state, instance),
            metadata={
                "latest/meta-data/instance-id": instance.id,
                "latest/meta-data/ami-launch-index": str(instance.launch_index),
            },
        )
    _enter(state, instance, "pending", state.world.pending_polls)
    rewire(state, instance)


def terminate(state: State, instance: Instance, reason: tuple[str, str]) -> None:
    if instance.state in ("shutting-down", "terminated"):
        return
    instance.reason, instance.left_running_at = reason, now()
    if instance.guest:
        instance.guest.destroy()
    _enter(state, instance, "shutting-down", state.world.shutdown_polls)


def stop(state: State, instance: Instance, reason: tuple[str, str]) -> None:
    if instance.state not in ("pending", "running"):
        return
    instance.reason, instance.left_running_at = reason, now()
    if instance.guest:
        instance.guest.stop()
    _enter(state, instance, "stopping", state.world.shutdown_polls)


def _powered_off(state: State, instance: Instance) -> None:
    with state.lock:
        ends = instance.shutdown_behavior == "terminate" or instance.lifecycle == "spot"
        (terminate if ends else stop)(state, instance, BY_GUEST)


def rewire(state: State, instance: Instance) -> None:
    """Bring the public address, and whether the guest answers on it, in line with the configuration."""
    scope, primary = state.scope_of(instance), instance.interfaces[0]
    if primary.elastic_ip or not instance.holds_capacity:
        instance.automatic_ip = None
    elif instance.wants_public_ip and instance.automatic_ip is None:
        instance.automatic_ip = state.guests.new_public_ip()
    if instance.guest and not instance.guest.destroyed:
        rules = [rule for group in primary.groups for rule in scope.security_groups[group].ingress]
        admitted = any(rule.kind == "ipv4" and rule.admits_tcp(22) for rule in rules)
        routed = scope.subnets[instance.subnet].route == "internet"
        exposed = instance.public_ip if admitted and routed else None
        if exposed != instance.guest.public_ip:
            instance.guest.expose(exposed)


def detach_address(state: State, scope: Scope, address: Address) -> None:
    if address.instance is None:
        return
    instance = scope.instances[address.instance]
    for interface in instance.interfaces:
        if interface.id == address.interface:
            interface.elastic_ip = None
    address.association = address.instance = address.interface = None
    rewire(state, instance)


def poll(state: State, instance: Instance) -> None:
    """A client has been shown this instance, which brings its next state one read closer."""
    if instance.state in _NEXT:
        _enter(state, instance, instance.state, instance.polls_left - 1)


def settle(state: State, instance: Instance) -> None:
    if instance.state in _NEXT:
        _enter(state, instance, instance.state, 0)


def pass_time(state: State) -> None:
    """Apply whatever has come due since the last call."""
    settled = now() - timedelta(seconds=state.world.settle_seconds)
    for scope in state.scopes.values():
        for instance in list(scope.instances.values()):
            if instance.state in _NEXT and instance.touched_at <= settled:
                settle(state, instance)
            elif instance.state == "terminated" and instance.touched_at < now() - _VISIBLE_AFTER_TERMINATION:
                del scope.instances[instance.id]
    for instance in state.instances():
        booking = state.bookings.get(instance.reservation or "")
        if instance.reservation and not (booking and booking.usable):
            if instance.lifecycle:
                terminate(state, instance, _RECLAIMED)
            else:
                instance.reservation = None
    ebs.pass_time(state)


def _enter(state: State, instance: Instance, name: str, polls: int) -> None:
    instance.state, instance.polls_left, instance.touched_at = name, polls, now()
    if polls > 0:
        return
    if name == "pending" and instance.doom:
        terminate(state, instance, instance.doom)
        return
    instance.state = _NEXT[name]
    if instance.state == "terminated":
        ebs.release_all(state, instance)
        scope = state.scope_of(instance)
        for address in scope.addresses.values():
            if address.instance == instance.id:
                detach_address(state, scope, address)
    if not instance.holds_capacity:
        instance.reservation = None
        rewire(state, instance)
