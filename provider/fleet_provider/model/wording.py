"""Formats lists, times and money for messages."""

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


def plain_cause(reason: str) -> str:
    """Returns why a machine is off, without AWS's code.

    It is empty if the cloud's reason adds nothing, as with GCP's TERMINATED for a stop.
    """
    if "InstanceInitiated" in reason:
        return "it powered itself off"
    says_nothing = reason.isupper() or "UserInitiated" in reason
    return "" if says_nothing else reason.partition(": ")[2] or reason


def moment(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def dollars(amount: float) -> str:
    return f"${amount:.3f}" if 0 < amount < 1 else f"${amount:,.2f}"
