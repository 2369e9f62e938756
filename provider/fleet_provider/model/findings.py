"""What a health check says about a node or about this computer."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["ok", "warning", "failure", "not checked"]


@dataclass(frozen=True)
class Finding:
    check: str
    """What was looked at, such as "ECC" or "Pulumi engine"."""
    verdict: Verdict
    detail: str = ""
    remedy: str = ""
