"""The fields `mounts` and `job_dir`. No message repeats a source or an option, which may hold a secret."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from .backends import Backend
from .base import Model, refuse_all
from .errors import Location
from .scalars import Flag, Word, given_entries, matching, text

MountKind = Literal["volume", "s3", "gs", "nfs", "fstab", "local"]
Faults = Iterator[tuple[Location, str]]

_MOST_MOUNTS = 64
_VOLUME_IDS: dict[Backend, str] = {
    "aws": r"vol-[0-9a-f]{8,32}",
    "gcp": r"projects/[a-z0-9:.-]+/zones/[a-z0-9-]+/disks/[a-z0-9-]+",
}
_SELF_LINK = re.compile(r"^https://(www|compute)\.googleapis\.com/compute/\w+/")
_BUCKET = r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9](/.*)?"
_URLS: dict[MountKind, tuple[str, str]] = {
    "s3": (_BUCKET, "s3://BUCKET or s3://BUCKET/PREFIX"),
    "gs": (_BUCKET, "gs://BUCKET or gs://BUCKET/PREFIX"),
    "nfs": (r"(\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?/.*", "nfs://HOST/PATH"),
}
_SYSTEM = re.compile(
    r"/(home|root|tmp|usr/local|var(/(cache|lib|log|tmp))?)?"
    r"|/(bin|boot|dev|etc|lib|lib32|lib64|proc|run|sbin|sys|usr(?!/local/)|usr/local/s?bin)(/.*)?"
    r"|/var/(lock|run|lib/cloud|(lib|tmp)/pulumi-fleet[^/]*)(/.*)?"
)
_SECRET_OPTION = re.compile(
    r"([\w.-]*[_.-])?(pass|passwd|password2?|passphrase|secret|token|(access|account|api|customer|secret)[_-]?key(-base64)?)=.*"
    r"|user(name)?=.*%.*",
    re.IGNORECASE,
)
_OWN_FLAGS = {
    "cache-dir": "we would not see the files that wait there for their upload",
    "daemon": "the client must stay in the foreground, so that it can be kept running",
    "read-only": "set `read_only`",
}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(frozen=True)
class PlannedVolume:
    """A volume that the program declares, and that a preview has not made."""

    name: str
    zone: str
    type: str
    size_gb: int
    is_blank: bool


def volume_backend(source: str) -> Backend | None:
    """Returns the cloud of a volume's id, or None for any other text."""
    return next((name for name, form in _VOLUME_IDS.items() if re.fullmatch(form, source)), None)


def stand_in_id(backend: Backend, zone: str, token: str) -> str:
    """Returns an id of that cloud's form for a planned volume. `token` is 16 hex digits."""
    return {"aws": f"vol-{token}", "gcp": f"projects/planned/zones/{zone}/disks/{token}"}[backend]


def _scheme(source: str) -> MountKind | None:
    return next((kind for kind in _URLS if source.startswith(f"{kind}://")), None)


def folder(value: object) -> str:
    path = text(value)
    if not path.startswith("/") or _CONTROL.search(path) or ".." in path.split("/") or len(path) > 1024:
        raise ValueError("must be an absolute path on the node, such as /data")
    path = "/" + posixpath.normpath(path).lstrip("/")
    if _SYSTEM.fullmatch(path):
        raise ValueError("is a folder of the system; choose another, such as /data")
    return path


Folder = Annotated[Word[str], BeforeValidator(folder)]


def _source(value: object) -> str:
    source = _SELF_LINK.sub("", text(value).strip())
    if not source or source.startswith(("-", "#")) or _CONTROL.search(source):
        raise ValueError("must be one line that says what to mount")
    if re.search(r"//[^/]*:[^/]*@", source):
        raise ValueError("holds a password, which every user of a node could read; remove it")
    if not (kind := _scheme(source)):
        return source
    form, expected = _URLS[kind]
    server, _, path = source.partition("://")[2].partition("/")
    if not re.fullmatch(form, source.partition("://")[2]) or ".." in path.split("/"):
        raise ValueError(f"must be {expected}")
    path = path.rstrip("/")
    return f"{kind}://{server}/{path}" if path or kind == "nfs" else f"{kind}://{server}"


def _sources(value: object) -> object:
    # An empty item is not dropped, as that would give each later volume to another node.
    sources = value if isinstance(value, list | tuple) else [value]
    if not sources:
        raise ValueError("is empty; name what to mount")
    return sources


def _options(value: object) -> str:
    options = text(value).strip().split(",")
    if any(map(_SECRET_OPTION.fullmatch, options)):
        raise ValueError(
            "holds a secret, which every user of a node could read. Keep it in a file on the node, "
            "and name that, as in credentials=/etc/share.key"
        )
    if not all(re.fullmatch(r"\w\S*", option) and option.isprintable() for option in options):
        raise ValueError("must be options with commas between them and no spaces, as in vers=4.1,hard")
    if {"ro", "rw"} & set(options):
        raise ValueError("must not hold ro or rw; set `read_only`")
    if "noauto" in options:
        raise ValueError("must not hold noauto, as the mount must come back after a reboot")
    return ",".join(options)


_type = matching(r"(?!swap$)[a-z0-9][a-z0-9._+-]{0,40}", "a type of file system, such as lustre", lower=True)


class Mount(Model):
    shorthand_types = ("string", "array")

    source: Annotated[
        tuple[Annotated[Word[str], BeforeValidator(_source)], ...], BeforeValidator(_sources)
    ] = Field(
        description="A volume's id, or a list of one for each node; `s3://`, `gs://` or `nfs://` and a path; "
        "`local` for the node's own SSDs; or with `type`, a source as in fstab."
    )
    read_only: Flag = Field(False, description="Mount it so that nothing can be written.")
    type: Annotated[Word[str], BeforeValidator(_type)] | None = Field(
        None, description="The type of the file system, as in fstab."
    )
    options: Annotated[Word[str], BeforeValidator(_options)] | None = Field(
        None, description="The mount's options, as in fstab. They must hold no secret."
    )

    @classmethod
    def from_shorthand(cls, value: object) -> Mapping[str, object]:
        return {"source": value}

    @property
    def kind(self) -> MountKind:
        first = self.source[0]
        if volume_backend(first):
            return "volume"
        return "local" if first == "local" else _scheme(first) or "fstab"

    @property
    def is_bucket(self) -> bool:
        return self.kind in ("s3", "gs")


def _form_faults(mount: Mount) -> Faults:
    kind = mount.kind
    if len(mount.source) > 1 and not all(map(volume_backend, mount.source)):
        yield ("source",), "may be a list only of volumes' ids, one for each node"
    elif kind == "fstab" and not mount.type:
        what = "has an unknown scheme" if "://" in mount.source[0] else "is not a known source"
        yield (
            ("source",),
            f"{what}; use a volume's id (vol-… or projects/…/zones/…/disks/…), s3://, gs://, nfs:// or "
            "local, or give its `type` as in fstab",
        )
    if mount.type and kind != "fstab":
        yield ("type",), "would have no effect, as the source says what it is; remove it"
    for option in (mount.options or "").split(",") if mount.is_bucket else ():
        if why := _OWN_FLAGS.get(name := option.partition("=")[0]):
            yield ("options",), f"must not hold {name}; {why}"
    if kind == "local" and mount.options:
        yield ("options",), "would have no effect on `local`; remove them"
    if kind == "local" and mount.read_only:
        yield ("read_only",), "does not go with `local`, which starts empty; remove it"


def _sound(mount: Mount) -> Mount:
    refuse_all(_form_faults(mount))
    return mount


def _apart(value: object) -> dict[str, object]:
    """Refuses two spellings of one folder, before normalising the keys drops one of them."""
    entries, faults = given_entries(value), list[tuple[Location, str]]()
    if len(entries) > _MOST_MOUNTS:
        raise ValueError(f"has {len(entries):,} mounts; the limit is {_MOST_MOUNTS}")
    paths: dict[str, str] = {}
    for key in entries:
        try:
            path = folder(key)
        except ValueError:
            continue  # The key's own validator reports it.
        if paths.setdefault(path, key) != key:
            faults.append(((key,), f"is the same folder as {paths[path]}; keep one"))
    refuse_all(faults)
    return entries


def _repeats(mounts: Mapping[str, Mount]) -> Faults:
    first: dict[str, str] = {}
    for path, mount in mounts.items():
        for source in mount.source if mount.kind in ("volume", "local") else ():
            if source in first:
                what = "the node's SSDs" if mount.kind == "local" else "a volume"
                yield (path,), f"names {what} a second time (first for {first[source]}); keep one"
            first.setdefault(source, path)
    if len(set(filter(None, map(volume_backend, first)))) > 1:
        yield (), "has volumes of two clouds; a fleet's volumes must all be in one zone"


def _misplaced(mounts: Mapping[str, Mount]) -> Faults:
    for path in mounts:
        outer = mount_of(posixpath.dirname(path), mounts)
        if outer and (mounts[outer].is_bucket or mounts[outer].read_only):
            yield (path,), f"lies inside {outer}, in which no folder can be made for it; put it beside that"


def _distinct(mounts: dict[str, Mount]) -> dict[str, Mount]:
    refuse_all([*_repeats(mounts), *_misplaced(mounts)])
    return mounts


Mounts = Annotated[
    dict[Folder, Annotated[Mount, AfterValidator(_sound)]], BeforeValidator(_apart), AfterValidator(_distinct)
]


def is_within(path: str, outer: str) -> bool:
    return f"{path}/".startswith(f"{outer}/")


def mount_of(path: str, mounts: Mapping[str, Mount]) -> str | None:
    return max((outer for outer in mounts if is_within(path, outer)), key=len, default=None)


def check_job_dir(job_dir: str, mounts: Mapping[str, Mount], *, needs_mount: bool) -> None:
    path = mount_of(job_dir, mounts)
    if path is None and needs_mount:
        raise ValueError("must lie on one of `mounts`; add a mount for it, or leave it out")
    if path and mounts[path].read_only:
        raise ValueError(f"lies on {path}, which is read-only; choose a mount that jobs can write to")
    if path and mounts[path].is_bucket:
        raise ValueError(f"lies on the bucket at {path}, where logs cannot grow; use a volume or nfs://")


def count_faults(mounts: Mapping[str, Mount], most: int | None) -> Iterator[str]:
    """Yields a fault for each mount that lacks a volume of its own for each of at `most` nodes."""
    for path, mount in mounts.items():
        count = len(mount.source)
        # A fleet of no nodes may keep its mounts, for when it has nodes again.
        if mount.kind != "volume" or most in (count, 0):
            continue
        allowed = "has no maximum" if most is None else f"allows {most:,}"
        if count == 1:
            yield (
                f"{allowed}, and {path} has one volume, which only one node can mount. List a volume for "
                "each node, or share a file system through nfs://"
            )
        else:
            yield f"{allowed}, and {path} lists {count:,} volumes. List one for each node up to `nodes.max`"


def host_faults(mounts: Mapping[str, Mount]) -> Faults:
    """Yields a fault for each mount that only a cloud's node can have."""
    for path, mount in mounts.items():
        if mount.kind == "volume":
            yield (path,), "is a volume, which only a cloud fleet can attach; on SSH hosts use nfs://"
        elif mount.kind == "local":
            yield (path,), "is `local`, and we never format an SSH host's disks; give a device and its `type`"
