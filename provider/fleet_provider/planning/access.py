"""Decides what access an update takes away, and which nodes have yet to lose it."""

from collections.abc import Iterable
from dataclasses import replace

from fleet_provider.model.desired import S_co
from fleet_provider.model.record import FleetRecord, Revoked
from fleet_provider.model.resources import CloudResources
from fleet_provider.model.wording import some
from fleet_provider.planning.lock_rules import home_anchor
from fleet_provider.spec import CloudSpec, FleetSpec, Spec


def bare_keys(keys: Iterable[str]) -> set[str]:
    """Leaves out the comments, which do not change who can log in."""
    return {" ".join(key.split()[:2]) for key in keys}


def shared_keys(spec: FleetSpec) -> tuple[str, ...]:
    return spec.authorized_keys if isinstance(spec, CloudSpec) else ()


def grants(spec: FleetSpec) -> set[tuple[str, str]]:
    """Pairs each user with each of their keys, and with "sudo". The fleet's own login has an empty name."""
    held = {name: bare_keys([*user.keys, *["sudo"] * user.sudo]) for name, user in spec.users.items()}
    held[""] = bare_keys(shared_keys(spec))
    return {(name, right) for name, rights in held.items() for right in rights}


def takes_access(old: Spec, new: Spec) -> bool:
    return bool(grants(old) - grants(new))


def revoking(
    record: FleetRecord[S_co], now: float, keys: Iterable[str] = (), users: Iterable[str] = ()
) -> FleetRecord[S_co]:
    """Adds a removal, which every node has yet to get. Its time rises even if this computer's clock lags."""
    was, spec = record.revoked, record.spec
    at = max(int(now), was.at + 1, was.seen + 1)
    revoked = Revoked(
        at,
        tuple(sorted(bare_keys([*was.keys, *keys]))),
        None if was.users is None else tuple(sorted({*was.users, *users})),
        spec.login.user if isinstance(spec, CloudSpec) else "",
    )
    return replace(record, revoked=revoked, nodes=tuple(replace(n, access_due=at) for n in record.nodes))


def anchored_access(resources: CloudResources) -> tuple[int, str]:
    """Returns the time of the last removal and the salt of a rotation, as a cloud fleet's anchor has them."""
    anchor = home_anchor(resources)
    return (anchor.progress.revoked_at, anchor.progress.salt) if anchor and anchor.progress else (0, "")


def expecting(record: FleetRecord[S_co], at: int) -> FleetRecord[S_co]:
    """Notes a removal that the record may not know: one by a failed update, or by one after it was read."""
    if at <= max(record.revoked.at, record.revoked.seen):
        return record
    nodes = tuple(replace(node, access_due=at) for node in record.nodes)
    return replace(record, revoked=replace(record.revoked, seen=at), nodes=nodes)


def settled(record: FleetRecord[S_co]) -> FleetRecord[S_co]:
    """Forgets the leavers and the former keys once no node is behind."""
    if record.revoked.is_unsaved or any(node.is_behind for node in record.nodes):
        return record
    return replace(record, revoked=Revoked(record.revoked.at), keys=replace(record.keys, former=()))


def behind_warning(record: FleetRecord[Spec]) -> str | None:
    if not (names := [record.name_of(node) for node in record.nodes if node.is_behind]):
        return None
    revoked = record.revoked
    whose = [*(revoked.users or ()), *(["a removed key"] if revoked.keys else [])]
    return (
        f"{some(names)} may still allow access that was taken away{f' ({some(whose)})' if whose else ''}. "
        "Such a node loses it before it takes a login or a job through pulumi-fleet, but plain `ssh` works "
        "until then. Once it runs, `pulumi up --refresh` takes it away and ends this warning."
    )
