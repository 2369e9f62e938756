"""Request bodies and replies pass through Google's own message types."""

import json
from typing import Any

from fleet_sandbox.gcp.errors import ApiError, Json, invalid, not_modelled

# What we model of a request: a mapping of fields ("*" stands for any map key), a tuple of the values
# that an enum may take, or ANY. Google's types have checked the rest.
Shape = dict[str, "Shape"] | tuple[str, ...] | None
ANY = None

_METADATA: dict[str, Shape] = {"items": {"key": ANY, "value": ANY}}
_DISK: Shape = {
    "boot": ANY,
    "autoDelete": ANY,
    "type": ("PERSISTENT", "SCRATCH"),
    "mode": ("READ_WRITE",),
    "interface": ("NVME", "SCSI"),
    "initializeParams": dict.fromkeys(("sourceImage", "diskSizeGb", "diskType", "diskName", "labels")),
}
_NIC: Shape = {
    "network": ANY,
    "subnetwork": ANY,
    "nicType": ("GVNIC", "VIRTIO_NET", "IDPF", "MRDMA"),
    "stackType": ("IPV4_ONLY", "IPV6_ONLY"),
    "accessConfigs": {"type": ("ONE_TO_ONE_NAT",), "name": ANY, "networkTier": ("PREMIUM", "STANDARD")},
}
_PROPERTIES: Shape = {
    **dict.fromkeys(("machineType", "description", "labels", "minCpuPlatform", "resourcePolicies")),
    "tags": {"items": ANY},
    "metadata": _METADATA,
    "disks": _DISK,
    "networkInterfaces": _NIC,
    "guestAccelerators": {"acceleratorType": ANY, "acceleratorCount": ANY},
    "serviceAccounts": {"email": ANY, "scopes": ANY},
    "shieldedInstanceConfig": dict.fromkeys(("enableSecureBoot", "enableVtpm", "enableIntegrityMonitoring")),
    "reservationAffinity": {
        "consumeReservationType": ("ANY_RESERVATION", "SPECIFIC_RESERVATION", "NO_RESERVATION"),
        "key": ANY,
        "values": ANY,
    },
    "scheduling": {
        "automaticRestart": ANY,
        "onHostMaintenance": ("MIGRATE", "TERMINATE"),
        "provisioningModel": ("STANDARD", "SPOT", "RESERVATION_BOUND"),
        "instanceTerminationAction": ("STOP", "DELETE"),
    },
}
_LABELS: Shape = {"labels": ANY, "labelFingerprint": ANY}

_SHAPES: dict[str, Shape] = {
    "BulkInsertInstanceResource": {
        **dict.fromkeys(("count", "minCount", "namePattern")),
        "perInstanceProperties": {"*": {"name": ANY}},
        "instanceProperties": _PROPERTIES,
    },
    "InstancesSetLabelsRequest": _LABELS,
    "ZoneSetLabelsRequest": _LABELS,
    "Disk": {
        **dict.fromkeys(("name", "type", "sizeGb", "labels", "sourceSnapshot")),
        **dict.fromkeys(("provisionedIops", "provisionedThroughput")),
        "diskEncryptionKey": {"kmsKeyName": ANY},
    },
    "DisksResizeRequest": {"sizeGb": ANY},
    "Snapshot": {"name": ANY, "labels": ANY},
    "AttachedDisk": {"source": ANY, "deviceName": ANY, "autoDelete": ANY, "mode": ("READ_WRITE",)},
    "Tags": {"items": ANY, "fingerprint": ANY},
    "Metadata": {**_METADATA, "fingerprint": ANY, "kind": ANY},
    "Firewall": {
        **dict.fromkeys(("name", "description", "network", "priority", "disabled")),
        **dict.fromkeys(("sourceRanges", "sourceTags", "targetTags")),
        "direction": ("INGRESS",),
        "allowed": {"IPProtocol": ANY, "ports": ANY},
    },
    "ResourcePolicy": {
        "name": ANY,
        "description": ANY,
        "region": ANY,
        "groupPlacementPolicy": {"collocation": ("COLLOCATED",), "vmCount": ANY, "gpuTopology": ("1x72",)},
    },
}


def parse(type_name: str, body: bytes) -> Json:
    """The body in canonical JSON: camelCase names, and 64-bit integers as strings."""
    from google.protobuf import json_format

    try:
        message = json_format.Parse(body or b"{}", _new_message(type_name))
    except (json_format.ParseError, UnicodeDecodeError) as error:
        raise ApiError("parseError", f"Invalid JSON payload received. {error}") from None
    fields: Json = json_format.MessageToDict(message)
    _check_shape(fields, _SHAPES[type_name], "resource")
    return fields


def render(type_name: str, fields: Json) -> bytes:
    """Fields that are None are left out."""
    from google.protobuf import json_format

    message = json_format.ParseDict(fields, _new_message(type_name))
    return json.dumps(json_format.MessageToDict(message)).encode()


def is_listed_quota(metric: str) -> bool:
    """Quotas for the newest GPUs are enforced, but Compute Engine has no name to list them by."""
    from google.cloud import compute_v1

    return hasattr(compute_v1.Quota.Metric, metric)


def _new_message(type_name: str) -> Any:
    # This import takes seconds, which a sandbox that never serves GCP should not pay.
    from google.cloud import compute_v1

    return getattr(compute_v1, type_name).pb()()


def _check_shape(value: Any, shape: Shape, path: str) -> None:
    if shape is ANY:
        return
    if isinstance(value, list):
        for index, item in enumerate(value):
            _check_shape(item, shape, f"{path}[{index}]")
    elif isinstance(shape, tuple):
        if value not in shape:
            raise invalid(path, value, f"The sandbox models only {', '.join(shape)}.")
    else:
        for key, item in value.items():
            if key not in shape and "*" not in shape:
                raise not_modelled(f"the field '{path}.{key}'")
            _check_shape(item, shape.get(key, shape.get("*")), f"{path}.{key}")
