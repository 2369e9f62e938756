"""Lists what the user loses by stopping or removing nodes, before anything is done."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from fleet_provider.errors import FleetError
from fleet_provider.model.backends import TRAITS, BackendTraits
from fleet_provider.model.nodes import Node
from fleet_provider.model.record import FleetRecord
from fleet_provider.model.wording import moment, some
from fleet_provider.spec import CloudSpec


@dataclass(frozen=True)
class Terms:
    losses: tuple[str, ...] = ()
    """The user must agree to these."""
    notes: tuple[str, ...] = ()


def stop_terms(
    record: FleetRecord[CloudSpec],
    nodes: Sequence[Node],
    with_ssd: Collection[str],
    *,
    discard_local_ssd: bool,
) -> Terms:
    """Returns the terms of a stop, or raises if it is impossible. `with_ssd` holds instance ids."""
    spot = [node for node in nodes if node.offer and node.offer.market == "spot"]
    scratch = [node for node in nodes if node.instance_id in with_ssd and not discard_local_ssd]
    losses, notes = [], []
    for _, names in _names_by_cloud(record, [node for node in scratch if _keeps_local_ssd(node)]):
        notes.append(f"The local SSDs of {names} are kept, and billed. --discard-local-ssd erases them.")
    for cloud, names in _names_by_cloud(record, [node for node in scratch if not _keeps_local_ssd(node)]):
        losses.append(f"The local SSDs of {names} will be erased: {cloud.title} keeps only the boot disk.")
    for cloud, names in _names_by_cloud(record, spot):
        if not cloud.can_stop_spot:
            raise FleetError(
                f"{cloud.title} cannot stop spot nodes ({names}), so nothing was stopped. End them with "
                "`pulumi-fleet remove` or `pulumi destroy`."
            )
        losses.append(f"{names}: spot capacity may be gone when you start again.")
    if any(node.reservation or (node.offer and node.offer.market == "reserved") for node in nodes):
        losses.append(_reservation_loss(record))
    elif nodes and not spot:
        notes.append("The cloud does not reserve capacity for a stopped node, so a later start can fail.")
    return Terms((*losses, *_cut_off(record, nodes)), tuple(notes))


def removal_terms(record: FleetRecord[CloudSpec], node: Node) -> Terms:
    lost = f"{record.name_of(node)} will be ended, and all its disks erased."
    return Terms((lost, *_cut_off(record, [node])))


def _keeps_local_ssd(node: Node) -> bool:
    return bool(node.offer and TRAITS[node.offer.backend].stop_keeps_local_ssd(node.offer.machine.name))


def _names_by_cloud(
    record: FleetRecord[CloudSpec], nodes: Sequence[Node]
) -> Iterator[tuple[BackendTraits, str]]:
    for backend, traits in TRAITS.items():
        if names := some(record.name_of(node) for node in nodes if node.backend == backend):
            yield traits, names


def _cut_off(record: FleetRecord[CloudSpec], leaving: Sequence[Node]) -> tuple[str, ...]:
    """Returns a warning if the last node with a public address leaves, and others are reached through it."""
    nums = {node.num for node in leaving}
    staying = [node for node in record.nodes if node.is_running and node.num not in nums]
    is_last = any(node.is_public for node in leaving) and not any(node.is_public for node in staying)
    if not is_last or not staying or record.spec.login.proxy_jump:
        return ()
    return (
        f"{some(map(record.name_of, staying))} cannot be reached without a node that has a public address.",
    )


def _reservation_loss(record: FleetRecord[CloudSpec]) -> str:
    lost = "Their place in the reservation is given up: it is still billed, and others may take it."
    end = record.reservation and (record.reservation.reclaimed_at or record.reservation.ends_at)
    return f"{lost} They cannot start in it after {moment(end)}." if end else lost
