"""The names of the supported clouds. Every other list of them is derived from this one."""

from typing import Literal, get_args

Backend = Literal["aws", "gcp"]
BACKENDS: tuple[Backend, ...] = get_args(Backend)
