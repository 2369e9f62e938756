"""Finds the nodes that a user means by a node's name, or by its host's."""

from fleet_provider.model.record import FleetRecord
from fleet_provider.spec import Spec


def split_target(target: str) -> tuple[str, int | None]:
    """Splits `FLEET:NUM` into the name and the number. Any other text has no number."""
    return _split(target, ":")


def fleet_names(record: FleetRecord[Spec]) -> tuple[str, str]:
    return record.name, record.desired.owner.resource


def number_in(record: FleetRecord[Spec], name: str) -> int | None:
    """Returns the number in `FLEET:NUM` or in a node's name, `FLEET-NUM`, whether or not that node exists."""
    parts = (_split(name, separator) for separator in ":-")
    return next((num for fleet, num in parts if num is not None and fleet in fleet_names(record)), None)


def numbers_of_host(record: FleetRecord[Spec], host: str) -> list[int]:
    """Returns the nodes with that label, address or instance id. Hosts may share an address, by port."""
    labelled = [node.num for node in record.nodes if host and node.host.lower() == host.lower()]
    return labelled or [
        node.num
        for node in record.present
        if host and host.lower() in (node.hostname.lower(), node.internal_ip, node.instance_id)
    ]


def nodes_named(record: FleetRecord[Spec], name: str) -> list[int]:
    """Returns the numbers of the record's nodes that `FLEET:NUM`, a node's name or a host's may mean.

    Neither kind of name wins, since the fleet `gpu` may have the host gpu-1 as its node gpu-0.
    """
    num = number_in(record, name)
    return sorted({*(node.num for node in record.nodes if node.num == num), *numbers_of_host(record, name)})


def _split(text: str, separator: str) -> tuple[str, int | None]:
    name, found, num = text.rpartition(separator)
    return (name, int(num)) if found and num.isascii() and num.isdecimal() and len(num) < 20 else (text, None)
