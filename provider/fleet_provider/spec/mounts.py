"""The fields `mounts` and `job_dir`."""

import posixpath
import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from .base import Model
from .scalars import Flag, Text, Word, listed, text

MountKind = Literal["volume", "s3", "gs", "nfs", "fstab", "local"]


def folder(value: object) -> str:
    path = text(value)
    if not path.startswith("/") or re.search(r"[\x00-\x1f\x7f]", path):
        raise ValueError("must be an absolute path on the node, such as /data")
    return "/" + posixpath.normpath(path).lstrip("/")


Folder = Annotated[Word[str], BeforeValidator(folder)]


class Mount(Model):
    shorthand_types = ("string", "array")

    source: Annotated[tuple[Text, ...], BeforeValidator(listed)] = Field(
        description="A volume's id, or a list of one for each node; `s3://`, `gs://` or `nfs://` and a path; "
        "`local` for the node's own SSDs; or with `type`, a source as in fstab."
    )
    read_only: Flag = Field(False, description="Mount it so that nothing can be written.")
    type: Text | None = Field(None, description="The type of the file system, as in fstab.")
    options: Text | None = Field(None, description="The mount's options, as in fstab.")

    @classmethod
    def from_shorthand(cls, value: object) -> Mapping[str, object]:
        return {"source": value}

    @property
    def kind(self) -> MountKind:
        schemes: dict[str, MountKind] = {"s3": "s3", "gs": "gs", "nfs": "nfs"}
        scheme, is_url, _ = self.source[0].partition("://")
        if is_url and scheme in schemes:
            return schemes[scheme]
        if self.type:
            return "fstab"
        return "local" if self.source == ("local",) else "volume"
