"""The names, memory sizes and compute capabilities of GPU models."""

import difflib
import re
from collections.abc import Iterable

_BRANDS = re.compile(r"\b(NVIDIA|Tesla|AMD|Instinct|GeForce|Quadro|Radeon|Generation)\b", re.IGNORECASE)
_DATA_CENTRE_MODEL = re.compile(r"(?:G?[A-Z]|MI)\d{1,3}[A-Z]?(?=$|[ -])")
_CAPABILITIES = {
    (3, 7): ("K80",),
    (5, 2): ("M60",),
    (6, 0): ("P100",),
    (6, 1): ("P4",),
    (7, 0): ("V100",),
    (7, 5): ("T4", "T4G"),
    (8, 0): ("A100",),
    (8, 6): ("A10", "A10G"),
    (8, 9): ("L4", "L40", "L40S"),
    (9, 0): ("H100", "H200", "GH200"),
    (10, 0): ("B200", "GB200"),
    (10, 3): ("B300", "GB300"),
}
_SOLD_GB = (4, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 80, 94, 96, 128, 141, 180, 192, 256, 288)


def marketed_gb(memory_mib: int) -> int:
    """Returns the advertised size. ECC and the driver take up to a twelfth: an L4 shows 22.5 of 24."""
    shown = memory_mib / 1024
    return next((size for size in _SOLD_GB if shown <= size <= shown * 12 / 11), round(shown))


def model_name(printed: str) -> str:
    """Returns the bare model: H100 for "NVIDIA H100 80GB HBM3", and RTX4090 for "NVIDIA GeForce RTX 4090"."""
    plain = _BRANDS.sub("", printed).strip()
    model = _DATA_CENTRE_MODEL.match(plain)
    return model[0] if model else plain.replace(" ", "") or printed


def same_model(name: str, other: str) -> bool:
    return model_name(name.upper()) == model_name(other.upper())


def compute_capability(model: str) -> tuple[int, int] | None:
    return next((version for version, models in _CAPABILITIES.items() if model.upper() in models), None)


def suggestion(name: str, models: Iterable[str]) -> str:
    """Returns " Did you mean H100?" if `name` is none of these models and is close to one, or else ""."""
    known = {model.upper(): model for model in models}
    if any(same_model(name, model) for model in known):
        return ""
    close = difflib.get_close_matches(name.upper(), known, n=1)
    return f" Did you mean {known[close[0]]}?" if close else ""
