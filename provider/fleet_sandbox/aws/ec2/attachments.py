"""The network interfaces and disks that a launch asks for."""

from collections import Counter

from fleet_sandbox.aws.actions import Document
from fleet_sandbox.aws.catalogue import Image, InstanceType
from fleet_sandbox.aws.ec2.security_groups import groups_in
from fleet_sandbox.aws.errors import AwsError, conflict, invalid, missing, unmodelled
from fleet_sandbox.aws.lists import find
from fleet_sandbox.aws.resources import Disk, Interface, Subnet
from fleet_sandbox.aws.state import Scope


def interface_requests(request: Document) -> list[Document]:
    """The interfaces asked for, the primary first."""
    if "NetworkInterfaces" not in request:
        return [
            {"DeviceIndex": 0, "SubnetId": request.get("SubnetId"), "Groups": request.get("SecurityGroupIds")}
        ]
    if "SubnetId" in request or "SecurityGroupIds" in request:
        raise conflict(
            "Network interfaces and an instance-level subnet ID or security groups may not be "
            "specified on the same request"
        )
    if any("DeviceIndex" not in entry for entry in request["NetworkInterfaces"]):
        raise missing("NetworkInterface.DeviceIndex")
    return sorted(
        request["NetworkInterfaces"], key=lambda n: (n.get("NetworkCardIndex", 0), n["DeviceIndex"])
    )


def interfaces(scope: Scope, wanted: list[Document], machine: InstanceType, home: Subnet) -> list[Interface]:
    built = []
    for entry in wanted:
        if len(wanted) > 1 and not entry.get("SubnetId"):
            raise missing("NetworkInterface.SubnetId")
        if not entry.get("DeleteOnTermination", True):
            raise unmodelled("interfaces that outlive their instance")
        subnet = find(scope.subnets, "subnet", entry.get("SubnetId") or home.id)
        if (subnet.vpc, subnet.zone_id) != (home.vpc, home.zone_id):
            raise conflict("All network interfaces must be in the same VPC and Availability Zone")
        built.append(
            Interface(
                id="",
                card=entry.get("NetworkCardIndex", 0),
                device=entry["DeviceIndex"],
                type=entry.get("InterfaceType", "interface"),
                subnet=subnet.id,
                groups=groups_in(scope, subnet.vpc, entry.get("Groups")),
                description=entry.get("Description", ""),
            )
        )
    _check_slots(built, machine)
    _check_efa(built, machine)
    return built


def wants_public_ip(wanted: list[Document], home: Subnet) -> bool:
    if len(wanted) == 1:
        return bool(wanted[0].get("AssociatePublicIpAddress", home.public_ips))
    if any(entry.get("AssociatePublicIpAddress") for entry in wanted):
        raise conflict(
            "The associatePublicIPAddress parameter cannot be specified when launching with multiple "
            "network interfaces."
        )
    return False


def _check_slots(built: list[Interface], machine: InstanceType) -> None:
    slots = [(interface.card, interface.device) for interface in built]
    if slots[0] != (0, 0):
        raise invalid("The primary network interface must be device 0 of network card 0")
    if len(set(slots)) < len(slots):
        raise invalid("Each network interface requires a unique device index on its network card.")
    for interface in built:
        if interface.type not in ("interface", "efa", "efa-only"):
            raise invalid(f"Invalid value '{interface.type}' for InterfaceType")
        if interface.card >= machine.network_cards or interface.device < 0:
            raise invalid(f"{machine.name} has no device {interface.device} on network card {interface.card}")
    if max(Counter(card for card, _ in slots).values()) > machine.interfaces_per_card:
        raise AwsError(
            "AttachmentLimitExceeded",
            f"{machine.name} takes {machine.interfaces_per_card} interfaces on a card",
        )


def _check_efa(built: list[Interface], machine: InstanceType) -> None:
    cards = [interface.card for interface in built if interface.type != "interface"]
    if cards and not machine.efa_interfaces:
        raise AwsError("UnsupportedOperation", f"EFA interfaces are not supported on {machine.name}")
    if built[0].type == "efa-only":
        raise invalid("The primary network interface cannot be efa-only")
    if lacking := [card for card in cards if card not in machine.efa_cards]:
        raise invalid(f"Network card {lacking[0]} of {machine.name} does not support EFA")
    if len(set(cards)) < len(cards):
        raise AwsError("AttachmentLimitExceeded", "A network card takes only one EFA")


def disks(request: Document, image: Image) -> list[Disk]:
    """A mapping under any name but the image's root device adds a disk, and leaves the root as it was."""
    mappings = request.get("BlockDeviceMappings", [])
    wanted = {mapping.get("DeviceName", ""): mapping.get("Ebs", {}) for mapping in mappings}
    if len(wanted) < len(mappings) or not all(name.startswith(("/dev/", "xvd")) for name in wanted):
        raise AwsError("InvalidBlockDeviceMapping", "Each mapping needs a valid device name of its own")
    root = {"VolumeSize": image.size_gb, **wanted.pop(image.root_device, {})}
    if root["VolumeSize"] < image.size_gb:
        raise AwsError(
            "InvalidBlockDeviceMapping",
            f"Volume of size {root['VolumeSize']}GB is smaller than the image's snapshot, expect size "
            f">= {image.size_gb}GB",
        )
    return [_disk(device, ebs) for device, ebs in {image.root_device: root, **wanted}.items()]


def _disk(device: str, ebs: Document) -> Disk:
    kind = ebs.get("VolumeType", "gp3")
    if "VolumeSize" not in ebs:
        raise missing("Ebs.VolumeSize")
    if not ebs.get("DeleteOnTermination", True):
        raise unmodelled("volumes that outlive their instance")
    if not 1 <= ebs["VolumeSize"] <= (65536 if kind in ("gp3", "io2") else 16384):
        raise invalid(f"A {kind} volume cannot have {ebs['VolumeSize']} GiB")
    if ("Throughput" in ebs and kind != "gp3") or ("Iops" in ebs and kind not in ("gp3", "io1", "io2")):
        raise conflict(f"The parameters iops and throughput are not supported for {kind} volumes.")
    return Disk(
        id="",
        device=device,
        size_gb=ebs["VolumeSize"],
        type=kind,
        encrypted=ebs.get("Encrypted", False),
        iops=ebs.get("Iops"),
        throughput=ebs.get("Throughput"),
    )
