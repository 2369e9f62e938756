"""A volume's life. Each step takes some reads of it, or a little time, as an instance's does."""

from datetime import timedelta

from fleet_sandbox.aws.resources import Instance, Snapshot, Volume, now
from fleet_sandbox.aws.state import Scope, State


def begin(state: State, changed: Volume | Snapshot) -> None:
    changed.polls_left, changed.touched_at = state.world.volume_polls, now()


def poll(shown: Volume | Snapshot) -> None:
    shown.polls_left, shown.touched_at = shown.polls_left - 1, now()


def pass_time(state: State) -> None:
    settled = now() - timedelta(seconds=state.world.settle_seconds)

    def is_due(changing: Volume | Snapshot) -> bool:
        return changing.polls_left <= 0 or changing.touched_at <= settled

    for scope in state.scopes.values():
        for volume in filter(is_due, list(scope.volumes.values())):
            _step(state, scope, volume)
        for snapshot in filter(is_due, scope.snapshots.values()):
            if snapshot.state == "pending":
                snapshot.state = "error" if snapshot.is_doomed else "completed"


def attached_to(scope: Scope, instance: Instance) -> list[Volume]:
    return [volume for volume in scope.volumes.values() if volume.machine == instance.id]


def release_all(state: State, instance: Instance) -> None:
    """The instance has ended."""
    scope = state.scope_of(instance)
    for volume in attached_to(scope, instance):
        is_deleted = volume.attachment and volume.attachment.delete_on_termination
        _release(instance, volume)
        if is_deleted:
            delete(state, volume)


def delete(state: State, volume: Volume) -> None:
    volume.state = "deleting"
    state.deleted_volumes.append(volume)
    begin(state, volume)


def _step(state: State, scope: Scope, volume: Volume) -> None:
    if volume.state == "creating":
        volume.state = "error" if volume.is_doomed else "available"
    elif volume.state == "deleting":
        volume.state = "deleted"
        del scope.volumes[volume.id]
    if attachment := volume.attachment:
        instance = scope.instances[attachment.instance]
        if attachment.state == "attaching":
            attachment.state = "attached"
            if instance.guest:
                instance.guest.attach_disk(volume.serial, volume.data)
        elif attachment.state in ("detaching", "busy"):
            if instance.guest and instance.guest.is_disk_mounted(volume.serial):
                attachment.state = "busy"
            else:
                _release(instance, volume)
    change = volume.modifications[-1] if volume.modifications else None
    if change and change.state == "modifying":
        change.state = "optimizing"
        volume.iops, volume.throughput = change.iops, change.throughput
        volume.data.resize(change.size_gb)
        begin(state, volume)
    elif change and change.state == "optimizing" and not state.world.switches.endless_optimizing:
        change.state = "completed"


def _release(instance: Instance, volume: Volume) -> None:
    if instance.guest and volume.attachment and volume.attachment.state != "attaching":
        instance.guest.detach_disk(volume.serial)
    volume.attachment, volume.state = None, "available"
