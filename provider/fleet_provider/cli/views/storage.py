"""Formats the results of `storage ls` as tables."""

from collections import Counter
from collections.abc import Mapping

import typer

from fleet_provider.actions.storage import StorageReport
from fleet_provider.cli.console import print_table
from fleet_provider.model.wording import counted, dollars, some
from fleet_provider.planning.volumes.listing import ListedMount, ListedVolume


def print_storage(report: StorageReport) -> None:
    if not (report.volumes or report.mounts):
        typer.echo("There are no volumes or mounts here. `pulumi-fleet orphans` finds those in no stack.")
    several = (
        len({*(volume.stack for volume in report.volumes), *(mount.stack for mount in report.mounts)}) > 1
    )
    if report.volumes:
        headings = ("VOLUME", "ZONE", "TYPE", "SIZE", "USED", "HOLDER", "PER MONTH")
        rows = (_volume_row(volume, several) for volume in report.volumes)
        print_table(headings, rows, right=("SIZE", "USED", "PER MONTH"))
    if report.volumes and report.mounts:
        typer.echo()
    if report.mounts:
        names = {volume.id: _name(volume) for volume in report.volumes}
        mounts = (_mount_row(mount, names, several) for mount in report.mounts)
        print_table(("FLEET", "PATH", "SOURCE", "SIZE", "USED", "NODES"), mounts, right=("SIZE", "USED"))


def _name(volume: ListedVolume) -> str:
    return volume.name or volume.id.rpartition("/")[2]


def _size(size_gb: float | None) -> str | None:
    if size_gb is None:
        return None
    number, unit = (size_gb / 1024, "TB") if size_gb >= 1024 else (size_gb, "GB")
    return f"{round(number, 1):g}{unit}"


def _volume_row(volume: ListedVolume, several: bool) -> tuple[object, ...]:
    holder = (volume.holder or some(volume.machines)) if volume.status == "attached" else f"({volume.status})"
    name = f"{volume.stack}/{_name(volume)}" if several else _name(volume)
    sizes = _size(volume.size_gb), _size(volume.used_gb)
    price = "unknown" if volume.price_per_month is None else dollars(volume.price_per_month)
    return name, volume.zone, volume.type, *sizes, holder, price


def _mount_row(mount: ListedMount, names: Mapping[str, str], several: bool) -> tuple[object, ...]:
    """Where each node has a file system of its own, the size and the use are those of the fullest."""
    measured = [node for node in mount.nodes if node.size_gb]
    fullest = max(measured, key=lambda node: (node.used_gb or 0) / (node.size_gb or 1), default=None)
    sizes = (_size(fullest.size_gb), _size(fullest.used_gb)) if fullest else (None, None)
    states = Counter(node.state for node in mount.nodes)
    source = names.get(mount.sources[0], mount.sources[0])
    return (
        f"{mount.stack}/{mount.fleet}" if several else mount.fleet,
        mount.path,
        counted(len(mount.sources), "volume") if len(mount.sources) > 1 else source,
        *sizes,
        ", ".join(f"{count:,} {state}" for state, count in states.most_common()) or "none",
    )
