"""Judges a node's mounts by its probe, and by the paths that its fleet lists."""

from collections.abc import Collection, Iterator

from fleet_provider.model.findings import Finding
from fleet_provider.model.probe_result import MountStatus, ProbeResult
from fleet_provider.model.wording import counted

_MOUNT_AGAIN = "`pulumi up --refresh` mounts it again."
_STATES = {
    "missing": ("is missing", _MOUNT_AGAIN),
    "hung": ("does not answer", "See that its server runs, and that the node can reach it."),
    "stale": ("is stale", f"End what uses it. {_MOUNT_AGAIN}"),
    "read-only": ("takes no writes", f"`dmesg` on the node may say why. {_MOUNT_AGAIN}"),
}
_NEARLY_FULL = 0.98


def broken_mounts(probe: ProbeResult, paths: Collection[str] | None) -> list[MountStatus]:
    """Those of `paths` that a job cannot use. With None, the node's own list is judged."""
    return [mount for mount in _listed(probe, paths) if mount.state != "ok"]


def mount_fault(probe: ProbeResult, paths: Collection[str] | None) -> str:
    if not (broken := broken_mounts(probe, paths)):
        return ""
    return _described(broken[0]) + (", and `pulumi-fleet doctor` shows more" if broken[1:] else "")


def mount_findings(probe: ProbeResult, paths: Collection[str]) -> list[Finding]:
    mounts = _listed(probe, paths)
    found = [finding for mount in mounts for finding in _findings(mount)]
    return found or ([Finding("Mounts", "ok")] if mounts else [])


def unsent_work(probe: ProbeResult) -> tuple[str, ...]:
    """Describes the data that would be lost with the machine."""
    unsent = (mount for mount in probe.mounts if mount.unsent_files)
    return tuple(f"{counted(mount.unsent_files, 'file')} in {mount.path} to upload" for mount in unsent)


def _listed(probe: ProbeResult, paths: Collection[str] | None) -> list[MountStatus]:
    if paths is None:
        return list(probe.mounts)
    seen = {mount.path: mount for mount in probe.mounts}
    return [
        seen.get(path) or MountStatus(path, "missing", detail="it was never made") for path in sorted(paths)
    ]


def _described(mount: MountStatus) -> str:
    return f"its mount {mount.path} {_STATES[mount.state][0]}" + (
        f" ({mount.detail})" if mount.detail else ""
    )


def _findings(mount: MountStatus) -> Iterator[Finding]:
    if mount.state == "read-only" and mount.unsent_files:
        remedy = (
            "Let the node's role write to the bucket, or delete the files. Until then they wait on the node."
        )
        yield Finding("Mounts", "failure", _described(mount), remedy)
    elif mount.state != "ok":
        yield Finding("Mounts", "failure", _described(mount), _STATES[mount.state][1])
    elif mount.size_bytes and (share := (mount.used_bytes or 0) / mount.size_bytes) > _NEARLY_FULL:
        detail = f"its mount {mount.path} is {share:.0%} full"
        yield Finding("Mounts", "warning", detail, "Delete files there, or make it larger.")
