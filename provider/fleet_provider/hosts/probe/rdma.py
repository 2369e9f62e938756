"""Parses what the kernel says of RDMA devices. Every line begins with a device's name."""

import re

from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.model.probe_result import RdmaDevice

# This matches a GID that holds an IPv4 address, except a link-local one (169.254), which is not routed.
_ROUTABLE_GID = r"([0-9]+) (?:0000:){5}ffff:(?!a9fe)\S+ RoCE v2"


def read_rdma(answer: Answer) -> tuple[RdmaDevice, ...]:
    """Parses a line for each port, such as "mlx5_0 InfiniBand 4: ACTIVE". One active port is enough."""
    devices: dict[str, RdmaDevice] = {}
    ports = (printable(port).split() for port in answer.get("rdma", ()))
    for name, link_layer, *state in (words for words in ports if len(words) > 1):
        if name not in devices or not devices[name].active:
            devices[name] = RdmaDevice(
                name,
                "ACTIVE" in state,
                link_layer,
                driver=_first(answer, "rdma-driver", name, r"(\S+)"),
                gbps=whole_number(_first(answer, "rdma-rate", name, r"([0-9.]+) Gb/sec")),
                gid_index=whole_number(_first(answer, "rdma-gid", name, _ROUTABLE_GID)),
            )
    return tuple(devices.values())


def _first(answer: Answer, tag: str, device: str, pattern: str) -> str:
    matches = (re.match(f"{re.escape(device)} {pattern}", printable(line)) for line in answer.get(tag, ()))
    return next((match[1] for match in matches if match), "")
