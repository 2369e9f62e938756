"""How lists, times and money read in messages."""

from collections.abc import Iterable
from datetime import UTC, datetime


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def some(names: Iterable[str], most: int = 8) -> str:
    listed = list(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def bulleted(heading: str, lines: Iterable[str], closing: str = "", most: int = 50) -> str:
    listed = list(lines)
    rows = [f"  - {line}".replace("\n", "\n    ") for line in listed[:most]]
    if len(listed) > most:
        rows.append(f"  - and {len(listed) - most:,} more")
    return "\n".join(filter(None, [heading, *rows, closing]))


def moment(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def dollars(amount: float) -> str:
    return f"${amount:.3f}" if 0 < amount < 1 else f"${amount:,.2f}"
