"""Formats the estimate of `cost` as tables, JSON and CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from datetime import datetime

import typer

from fleet_provider.cli.console import print_table, say
from fleet_provider.model.wording import counted, some
from fleet_provider.planning.journal.spend import FleetSpend, Spend, VolumeSpend, by_tag

_DOLLARS = ("compute", "reserved", "disks")


def print_tables(fleets: Sequence[FleetSpend], days: int) -> None:
    """Here and below, `fleets` may hold volumes too."""
    period = "day" if days == 1 else counted(days, "day")
    if not fleets:
        typer.echo(f"The journal has no cloud node in the last {period}.")
        return
    total = _total(fleets)
    several = len({fleet.stack for fleet in fleets}) > 1
    amounts = ["HOURS", "COMPUTE", *(["RESERVED"] if total.reserved_hours else []), "DISKS"]

    def table(heading: str, spends: Iterable[tuple[str, Spend]]) -> None:
        rows = ([label, *map(_cells(spend).get, amounts)] for label, spend in spends)
        print_table([heading, *amounts], rows, right=amounts)

    say(f"Estimate for the last {period}, in node-hours and US dollars. It is not a bill.\n")
    table("FLEET", [*((_label(fleet, several), fleet.spend) for fleet in fleets), ("total", total)])
    if tags := by_tag(fleets):
        typer.echo()
        table("TAG", ((f"{key}={value}", spend) for (key, value), spend in tags.items()))
    say("\n".join(["", *_notes(total, _volumes(fleets))]))


def as_json(fleets: Sequence[FleetSpend], since: datetime, until: datetime) -> dict[str, object]:
    return {
        "estimate": True,
        "since": since.isoformat(),
        "until": until.isoformat(),
        "fleets": [
            {"fleet": fleet.fleet, "stack": fleet.stack, "deleted": fleet.deleted, "tags": dict(fleet.tags)}
            | _figures(fleet.spend)
            for fleet in fleets
            if not isinstance(fleet, VolumeSpend)
        ],
        "volumes": [
            {
                "volume": volume.fleet,
                "stack": volume.stack,
                "deleted": volume.deleted,
                "tags": dict(volume.tags),
            }
            | {"size_gb": volume.size_gb, "disks": _row_figures(volume)["disks"]}
            for volume in _volumes(fleets)
        ],
        "tags": [
            {"key": key, "value": value} | _figures(spend) for (key, value), spend in by_tag(fleets).items()
        ],
        "total": _figures(_total(fleets)),
    }


def as_csv(fleets: Sequence[FleetSpend]) -> str:
    """Returns a row for each fleet and a column for each tag, so that no sum counts a fleet twice."""
    keys = sorted({key for fleet in fleets for key in fleet.tags})
    figures = [f"estimated_{name}_usd" if name in _DOLLARS else name for name in _figures(Spend())]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["fleet", "stack", "deleted", *figures, *(_inert(f"tag:{key}") for key in keys)])
    for fleet in fleets:
        names = [_inert(_kind(fleet) + fleet.fleet), _inert(fleet.stack), str(fleet.deleted).lower()]
        writer.writerow(
            [*names, *_row_figures(fleet).values(), *(_inert(fleet.tags.get(key, "")) for key in keys)]
        )
    return text.getvalue()


def _inert(text: str) -> str:
    """Escapes text that a spreadsheet would run as a formula, also after a `;`, where it may split cells."""
    parts = "".join(letter if letter.isprintable() else " " for letter in text).split(";")
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(("=", "+", "-", "@")) else part for part in parts
    )


def _figures(spend: Spend) -> dict[str, object]:
    figures: dict[str, object] = {name: round(value, 4) for name, value in asdict(spend).items()}
    unpriced = {"compute": spend.unpriced_hours, "reserved": spend.unpriced_reserved_hours}
    return figures | {name: None for name, hours in unpriced.items() if hours and not getattr(spend, name)}


def _row_figures(row: FleetSpend) -> dict[str, object]:
    is_unknown = isinstance(row, VolumeSpend) and not (row.is_priced or row.spend.disks)
    return _figures(row.spend) | ({"disks": None} if is_unknown else {})


def _volumes(rows: Sequence[FleetSpend]) -> list[VolumeSpend]:
    return [row for row in rows if isinstance(row, VolumeSpend)]


def _kind(row: FleetSpend) -> str:
    """No fleet's name has a space, so a volume's row cannot be taken for a fleet's."""
    return "volume " if isinstance(row, VolumeSpend) else ""


def _cells(spend: Spend) -> dict[str, str]:
    return {
        "HOURS": f"{spend.hours:,.1f}",
        "COMPUTE": _amount(spend.compute, spend.unpriced_hours),
        "RESERVED": _amount(spend.reserved, spend.unpriced_reserved_hours),
        "DISKS": _amount(spend.disks),
    }


def _amount(known: float, unpriced_hours: float = 0) -> str:
    if not unpriced_hours:
        return f"${known:,.2f}"
    return f">${known:,.2f}" if known else "unknown"


def _label(fleet: FleetSpend, several: bool) -> str:
    stack = f"{fleet.stack.partition('/')[2]}/" if several else ""
    return f"{_kind(fleet)}{stack}{fleet.fleet}{' (deleted)' if fleet.deleted else ''}"


def _total(fleets: Sequence[FleetSpend]) -> Spend:
    return sum((fleet.spend for fleet in fleets), Spend())


def _notes(total: Spend, volumes: Sequence[VolumeSpend]) -> Iterator[str]:
    if volumes:
        yield "Disks are boot disks and volumes at list price. Snapshots, addresses and traffic are left out."
    else:
        yield "Disks are boot disks at list price. Addresses and traffic are left out."
    if unknown := [volume.fleet for volume in volumes if not volume.is_priced]:
        yield f"The price of {some(unknown)} is unknown for some hours, which are left out."
    if total.reserved_hours:
        yield "RESERVED is the part of a reservation that nodes used. The rest is billed too."
    if unpriced := total.unpriced_hours + total.unpriced_reserved_hours:
        yield f"{unpriced:,.1f} hours have no known price. Set `prices` to give one."
    if total.doubtful_hours:
        yield f"Up to {total.doubtful_hours:,.1f} hours are overcounted, as a node's stop time is unknown."
