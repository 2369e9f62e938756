"""Attaching and detaching EBS volumes."""

import re

from fleet_sandbox.aws import ebs
from fleet_sandbox.aws.actions import Context, Document, action
from fleet_sandbox.aws.ec2.volumes import attachment_view, require_state
from fleet_sandbox.aws.errors import AwsError, invalid
from fleet_sandbox.aws.lists import find
from fleet_sandbox.aws.resources import Attachment

_DEVICE = re.compile(r"/dev/(sd[b-z]|xvd[b-z]|xvd[a-c][a-z]|xvdd[a-x])")


@action("AttachVolume", "VolumeId InstanceId Device")
def attach(context: Context, request: Document) -> Document:
    scope, device = context.scope, request["Device"]
    volume = find(scope.volumes, "vol", request["VolumeId"])
    instance = find(scope.instances, "i", request["InstanceId"])
    if volume.attachment:
        raise AwsError("VolumeInUse", f"{volume.id} is already attached to an instance")
    require_state(volume, "available")
    if instance.state not in ("running", "stopped"):
        raise AwsError("IncorrectState", f"Instance '{instance.id}' is not 'running'.")
    if volume.zone != instance.zone:
        why = f"The volume '{volume.id}' is not in the same availability zone as instance '{instance.id}'"
        raise AwsError("InvalidVolume.ZoneMismatch", why)
    if not _DEVICE.fullmatch(device):
        raise invalid(f"Value ({device}) for parameter device is invalid. It is not a valid EBS device name.")
    taken = [disk.device for disk in instance.disks]
    taken += [other.attachment.device for other in ebs.attached_to(scope, instance) if other.attachment]
    if device in taken:
        raise invalid(f"Invalid value '{device}' for unixDevice. Attachment point {device} is already in use")
    if len(taken) >= instance.machine.ebs_attachments:
        raise AwsError("AttachmentLimitExceeded", f"{instance.id} has as many volumes as its type takes.")
    volume.attachment, volume.state = Attachment(instance.id, device), "in-use"
    ebs.begin(context.state, volume)
    return attachment_view(volume) or {}


@action("DetachVolume", "VolumeId InstanceId")
def detach(context: Context, request: Document) -> Document:
    volume = find(context.scope.volumes, "vol", request["VolumeId"])
    if volume.attachment is None or volume.attachment.state == "attaching":
        raise AwsError("IncorrectState", f"Volume '{volume.id}' is not in the 'attached' state.")
    if request.get("InstanceId") not in (None, volume.machine):
        why = f"The volume {volume.id} is not attached to instance {request['InstanceId']}"
        raise AwsError("InvalidAttachment.NotFound", why)
    volume.attachment.state = "detaching"
    ebs.begin(context.state, volume)
    return attachment_view(volume) or {}
