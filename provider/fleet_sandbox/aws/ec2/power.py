"""Terminating, stopping, starting and rebooting instances."""

from collections.abc import Callable

from fleet_sandbox.aws import machines
from fleet_sandbox.aws.actions import Context, Document, action
from fleet_sandbox.aws.ec2.capacity import allot
from fleet_sandbox.aws.ec2.instances import state_view
from fleet_sandbox.aws.errors import AwsError, invalid
from fleet_sandbox.aws.lists import select
from fleet_sandbox.aws.resources import Instance


def _targets(context: Context, request: Document, *allowed_states: str) -> list[Instance]:
    if len(request["InstanceIds"]) > 1000:
        raise invalid("A call takes at most 1000 instance IDs")
    instances = select(context.scope.instances, "i", request["InstanceIds"])
    for instance in instances:
        if allowed_states and instance.state not in allowed_states:
            raise AwsError("IncorrectInstanceState", f"The instance '{instance.id}' is {instance.state}.")
    return instances


def _change(instances: list[Instance], change: Callable[[Instance], None]) -> list[Document]:
    changes = []
    for instance in instances:
        before = state_view(instance)
        change(instance)
        changes.append(
            {"InstanceId": instance.id, "PreviousState": before, "CurrentState": state_view(instance)}
        )
    return changes


@action("TerminateInstances", "InstanceIds")
def terminate(context: Context, request: Document) -> Document:
    """A protected instance fails the call and spares its whole zone; other zones' instances still go."""
    instances = _targets(context, request)
    protected = [instance for instance in instances if instance.protected and instance.state != "terminated"]
    spared = {instance.zone for instance in protected}
    doomed = [instance for instance in instances if instance.zone not in spared]
    changes = _change(doomed, lambda instance: machines.terminate(context.state, instance, machines.BY_USER))
    if protected:
        raise AwsError(
            "OperationNotPermitted",
            f"The instance '{protected[0].id}' may not be terminated. Modify its "
            "'disableApiTermination' instance attribute and try again.",
        )
    return {"TerminatingInstances": changes}


@action("StopInstances", "InstanceIds")
def stop(context: Context, request: Document) -> Document:
    instances = _targets(context, request, "running", "stopping", "stopped")
    if spot := [instance.id for instance in instances if instance.lifecycle == "spot"]:
        raise AwsError(
            "UnsupportedOperation",
            f"You can't stop the Spot Instance '{spot[0]}' because it is associated with a one-time "
            "Spot Instance request.",
        )
    return {
        "StoppingInstances": _change(instances, lambda i: machines.stop(context.state, i, machines.BY_USER))
    }


@action("StartInstances", "InstanceIds")
def start(context: Context, request: Document) -> Document:
    def start_one(instance: Instance) -> None:
        if instance.state == "stopped":
            [instance.reservation] = allot(context, instance, 1, 1)
            machines.power_on(context.state, instance)

    return {
        "StartingInstances": _change(_targets(context, request, "stopped", "pending", "running"), start_one)
    }


@action("RebootInstances", "InstanceIds")
def reboot(context: Context, request: Document) -> Document:
    for instance in _targets(context, request, "running", "terminated"):
        if instance.guest and instance.state == "running":
            instance.guest.reboot()
    return {}
