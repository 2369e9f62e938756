"""Formats the results of `orphans` as a table and as JSON."""

from collections.abc import Sequence
from datetime import UTC, datetime

import typer

from fleet_provider.actions.orphans import OrphanReport
from fleet_provider.cli.console import print_table
from fleet_provider.model.identity import Ownership
from fleet_provider.model.volumes import FinalSnapshot
from fleet_provider.model.wording import dollars
from fleet_provider.planning.orphans import Orphan
from fleet_provider.planning.preview.hourly_cost import Cost
from fleet_provider.planning.volumes.changes import size_text
from fleet_provider.planning.volumes.orphans import OrphanVolume

_REMEDIES = {
    "finished": "To keep a finished fleet, declare it with its name and adopt=True.",
    "creating": "A fleet that is `creating` is still being created. Let its `pulumi up` finish.",
    "unknown": "A fleet that is `unknown` may be in a stack that could not be read.",
}
_VOLUME_REMEDIES = (
    "To keep a volume, declare it with its name and adopt=True.",
    "To delete a volume: pulumi-fleet storage delete VOLUME",
)
_SNAPSHOT_REMEDY = "A final snapshot is billed until you delete it at the cloud. To restore one: snapshot=ID"
_ELSEWHERE = "A fleet whose state is in another backend looks like an orphan too."


def as_json(report: OrphanReport) -> dict[str, object]:
    entries = [_entry(orphan, cost) for orphan, cost in report.orphans]
    return {
        "orphans": entries,
        "volumes": [_volume_entry(orphan, price) for orphan, price in report.volumes],
        "snapshots": [_snapshot_entry(snapshot) for snapshot in report.snapshots],
        "unread_stacks": report.unread_stacks,
        "unsearched": report.unsearched,
    }


def deleted_as_json(deleted: Sequence[Ownership]) -> dict[str, object]:
    return {"deleted": [{"fleet": ownership.fleet, "id": ownership.id} for ownership in deleted]}


def print_orphans(report: OrphanReport) -> None:
    _print_fleets_and_volumes(report)
    if report.snapshots:
        typer.echo()
        headings = ("FINAL SNAPSHOT", "REGION", "OF VOLUME", "OWNER", "SIZE", "AGE")
        print_table(headings, map(_snapshot_row, report.snapshots), right=headings[4:])
        typer.echo(f"\n{_SNAPSHOT_REMEDY}", err=True)


def _print_fleets_and_volumes(report: OrphanReport) -> None:
    accounts = " and ".join(dict.fromkeys(f"{scope.backend} {scope.account}" for scope in report.searched))
    if not (report.orphans or report.volumes):
        typer.echo(f"No orphans in {accounts}.")
        return
    if report.orphans:
        headings = ("FLEET", "OWNER", "STATUS", "NODES", "AGE", "PER HOUR")
        print_table(headings, (_row(orphan, cost) for orphan, cost in report.orphans), right=headings[3:])
    if report.orphans and report.volumes:
        typer.echo()
    if report.volumes:
        headings = ("VOLUME", "OWNER", "STATUS", "SIZE", "AGE", "PER MONTH")
        print_table(headings, (_volume_row(*priced) for priced in report.volumes), right=headings[3:])
    statuses = {orphan.status for orphan, _ in report.orphans}
    remedies = [text for status, text in _REMEDIES.items() if status in statuses]
    if statuses & {"finished", "unfinished"}:
        remedies.append("To delete one: pulumi-fleet orphans --delete FLEET")
    remedies += _VOLUME_REMEDIES if report.volumes else ()
    typer.echo("\n".join(["", f"Searched {accounts}.", _ELSEWHERE, *remedies]), err=True)


def _row(orphan: Orphan, cost: Cost) -> tuple[object, ...]:
    price = "unknown" if cost.per_hour is None else dollars(cost.per_hour)
    if cost.reserved_nodes:
        price = "reserved" if cost.per_hour == 0 else f"{price} + reserved"
    owner = orphan.ownership.owner.removeprefix("organization/")
    return (
        orphan.ownership.fleet,
        owner,
        orphan.status,
        len(orphan.resources.alive),
        _age(orphan.since),
        price,
    )


def _volume_row(orphan: OrphanVolume, price: float | None) -> tuple[object, ...]:
    name, owner = orphan.ownership.fleet, orphan.ownership.owner.removeprefix("organization/")
    size, age = size_text(orphan.disk.size_gb), _age(orphan.disk.created_at)
    return name, owner, orphan.status, size, age, "unknown" if price is None else dollars(price)


def _volume_entry(orphan: OrphanVolume, price: float | None) -> dict[str, object]:
    disk = orphan.disk
    return {
        "name": orphan.ownership.fleet,
        "id": disk.id,
        "owner": orphan.ownership.owner,
        "status": orphan.status,
        "backend": disk.backend,
        "zone": disk.zone,
        "type": disk.type,
        "size_gb": disk.size_gb,
        "machines": [attachment.machine_id for attachment in disk.attachments],
        "since": disk.created_at and disk.created_at.isoformat(),
        "price_per_month": price,
    }


def _snapshot_row(snapshot: FinalSnapshot) -> tuple[object, ...]:
    name, owner = snapshot.ownership.fleet, snapshot.ownership.owner.removeprefix("organization/")
    size, age = size_text(snapshot.size_gb), _age(snapshot.created_at)
    return snapshot.id.rpartition("/")[2], snapshot.region, name, owner, size, age


def _snapshot_entry(snapshot: FinalSnapshot) -> dict[str, object]:
    return {
        "id": snapshot.id,
        "volume": snapshot.ownership.fleet,
        "owner": snapshot.ownership.owner,
        "backend": snapshot.backend,
        "region": snapshot.region,
        "size_gb": snapshot.size_gb,
        "since": snapshot.created_at and snapshot.created_at.isoformat(),
    }


def _age(since: datetime | None) -> str | None:
    if since is None:
        return None
    minutes = max(0, int((datetime.now(UTC) - since).total_seconds() // 60))
    if minutes < 120:
        return f"{minutes}m"
    return f"{minutes // 60}h" if minutes < 48 * 60 else f"{minutes // (24 * 60)}d"


def _entry(orphan: Orphan, cost: Cost) -> dict[str, object]:
    ownership, held = orphan.ownership, orphan.resources
    machines = [
        {"kind": "machine", "backend": machine.backend, "region": machine.region, "id": machine.id}
        for machine in held.machines
        if machine.state != "ended"
    ]
    support_resources = [
        {"kind": support.kind, "backend": support.backend, "region": support.region or None, "id": support.id}
        for support in held.support_resources
    ]
    return {
        "fleet": ownership.fleet,
        "id": ownership.id,
        "owner": ownership.owner,
        "status": orphan.status,
        "since": orphan.since and orphan.since.isoformat(),
        "price_per_hour": cost.per_hour,
        "reserved_nodes": cost.reserved_nodes,
        "resources": machines + support_resources,
    }
