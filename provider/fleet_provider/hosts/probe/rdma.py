"""Parses what the kernel says of RDMA devices. Every line begins with a device's name."""

import re

from fleet_provider.hosts.scripts.compose import Answer
from fleet_provider.hosts.scripts.text import printable, whole_number
from fleet_provider.model.probe_result import RdmaDevice

# A GID holds an IPv4 or an IPv6 address. Link-local ones, in 169.254 and fe80, are not routed.
_ROUTABLE_GIDS = {
    4: r"([0-9]+) (?:0000:){5}ffff:(?!a9fe)\S+ RoCE v2",
    6: r"([0-9]+) (?!0000|fe[89ab])\S+ RoCE v2",
}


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
                ip_versions=tuple(
                    version
                    for version, gid in _ROUTABLE_GIDS.items()
                    if _first(answer, "rdma-gid", name, gid)
                ),
            )
    return tuple(devices.values())


def _first(answer: Answer, tag: str, device: str, pattern: str) -> str:
    matches = (re.match(f"{re.escape(device)} {pattern}", printable(line)) for line in answer.get(tag, ()))
    return next((match[1] for match in matches if match), "")
