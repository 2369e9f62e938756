"""The `autostop` field, which says when a node stops or ends itself."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from .base import Model, earlier
from .scalars import Flag, OneOf, TimeLimit, as_flag, duration_text

WaitFor = Literal["jobs_and_ssh", "jobs", "none"]


class Autostop(Model):
    shorthand_types = ("string", "number", "boolean")

    idle: TimeLimit = Field(1800.0, description="How long a node may idle.")
    wait_for: Annotated[WaitFor, OneOf("jobs_and_ssh", "jobs", "none")] = Field(
        "jobs_and_ssh",
        description="What keeps a node up: `jobs` (GPU processes and labelled containers too), "
        "`jobs_and_ssh`, or `none`, which makes `idle` a limit on the time since the node started.",
    )
    down: Flag = Field(False, description="End the node and its disk instead of stopping it.")
    discard_local_ssd: Flag = Field(
        False, description="Let a stop erase local SSDs. GCP can keep them; AWS cannot, and preview warns."
    )

    @classmethod
    def from_shorthand(cls, value: object) -> Mapping[str, object]:
        if isinstance(value, list | tuple):
            raise ValueError("must be a duration such as 30m, or a mapping of idle, wait_for and down")
        return {} if as_flag(value) else {"idle": value}

    @field_validator("discard_local_ssd")
    @classmethod
    def _only_a_stop_can_keep(cls, discard: bool, info: ValidationInfo) -> bool:
        if discard and earlier(info).get("down"):
            raise ValueError("would have no effect, as `down` ends every disk; remove one of them")
        return discard

    def __str__(self) -> str:
        notes = [f"waiting for {self.wait_for}"] if self.wait_for != "jobs_and_ssh" else []
        notes += ["discarding local SSDs"] if self.discard_local_ssd else []
        return ", ".join([f"{'down' if self.down else 'stop'} after {duration_text(self.idle)}", *notes])
