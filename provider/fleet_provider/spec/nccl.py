"""Overrides for the settings that are derived for NCCL and its transports."""

import re
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from .base import refuse_all
from .errors import Location
from .scalars import given_entries, text

_PREFIXES = ("NCCL_", "GLOO_", "FI_", "UCX_")
# Given NCCL's prefix, these would be set and never read.
_OTHER_FAMILIES = (
    "TORCH_",
    "PYTORCH_",
    "CUDA_VISIBLE_",
    "LD_",
    "OMP_",
    "OMPI_",
    "OFI_",
    "NVSHMEM_",
    "RDMAV_",
)
_NAME = "[A-Za-z][A-Za-z0-9_]*"


def _value(value: object) -> str:
    # NCCL reads its switches as numbers, and ignores the word `true`.
    setting = str(int(value)) if isinstance(value, bool) else text(value)
    if re.search(r"[\x00-\x1f\x7f]", setting):
        raise ValueError("must be one line of text")
    return setting


def _variable(name: str) -> str:
    return name.upper() if name.upper().startswith(_PREFIXES) else f"NCCL_{name.upper()}"


def _settings(value: object) -> dict[str, object]:
    settings: dict[str, object] = {}
    faults: list[tuple[Location, str]] = []
    for name, item in given_entries(value).items():
        variable = _variable(name)
        if not re.fullmatch(_NAME, name) or variable in _PREFIXES:
            faults.append(((name,), "must be a variable's name, such as NCCL_DEBUG or socket_ifname"))
        elif "NCCL_" in variable[1:] or name.upper().startswith(_OTHER_FAMILIES):
            faults.append(((name,), f"is not a {', '.join(_PREFIXES)} variable; set it in `env`"))
        elif variable in settings:
            faults.append(((name,), f"sets {variable} a second time; keep one"))
        else:
            settings[variable] = item
    refuse_all(faults)
    return settings


Nccl = Annotated[
    dict[str, Annotated[str, BeforeValidator(_value)]],
    BeforeValidator(_settings),
    WithJsonSchema(
        {
            "type": "object",
            "propertyNames": {"pattern": f"^{_NAME}$"},
            "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
        }
    ),
]
