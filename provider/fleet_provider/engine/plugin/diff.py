"""Turns our comparison of two specs into Pulumi's diff, whose paths point into the inputs as written."""

from collections.abc import Iterator, Mapping
from typing import Any

from pulumi.runtime.proto.provider_pb2 import DiffResponse, PropertyDiff

from fleet_provider.engine.plugin.wire import revealed
from fleet_provider.spec import Change, Comparison, SpecError, SshSpec, load_spec, match_hosts
from fleet_provider.spec.differences import HOSTS
from fleet_provider.spec.errors import Location

Fields = Mapping[str, Any]
_Found = tuple[Location, bool, bool]
"""A path, and whether it has a value before and after."""

_KINDS = {(False, True): "ADD", (True, False): "DELETE"}


def diff_response(
    comparison: Comparison, old: Fields, new: Fields, marked: tuple[Fields, Fields]
) -> DiffResponse:
    """Builds the reply. `marked` has the old and new inputs with secrets wrapped, so no path enters one."""
    details: dict[str, PropertyDiff] = {}
    # The changes that force a replace come first, and win where two share a place.
    for change in comparison.changes:
        for at, before, after in _places(change, old, new, marked):
            kind = _KINDS.get((before, after), "UPDATE") + ("_REPLACE" if change.action == "replace" else "")
            details.setdefault(_path(at), PropertyDiff(kind=PropertyDiff.Kind.Value(kind), inputDiff=True))
    replaces = [change.field or "record" for change in comparison.changes if change.action == "replace"]
    return DiffResponse(
        changes=DiffResponse.DIFF_NONE if comparison.action == "none" else DiffResponse.DIFF_SOME,
        replaces=dict.fromkeys(replaces),
        deleteBeforeReplace=True,
        diffs=dict.fromkeys(change.field for change in comparison.changes if change.field),
        detailedDiff=details,
        hasDetailedDiff=True,
    )


def _path(at: Location) -> str:
    """Writes a path in Pulumi's syntax. It quotes keys, as a tag's key may hold any character."""

    def step(part: str | int) -> str:
        if isinstance(part, int):
            return f"[{part}]"
        # That syntax cannot escape a backslash.
        quoted = part.replace("\\", "/").replace('"', '\\"')
        return f".{part}" if part.isidentifier() else f'["{quoted}"]'

    return "".join(map(step, at)).removeprefix(".")


def _places(change: Change, old: Fields, new: Fields, marked: tuple[Fields, Fields]) -> list[_Found]:
    if not change.path:
        return []
    path, is_of_a_host, _ = change.path.partition("[]")
    at = tuple(path.split("."))
    if at == HOSTS and (hosts := list(_hosts(old, new, change if is_of_a_host else None))):
        return hosts
    # Shorthand, or an unknown, may stand for the mapping that the path leads into.
    while len(at) > 1 and not all(isinstance(_at(side, at[:-1]), Mapping) for side in (old, new)):
        at = at[:-1]
    # `replace_on_changes` may name an entry of a field.
    if change.action == "update" and (entries := list(_entries(at, *(_at(side, at) for side in marked)))):
        return entries
    return [(at, _at(old, at) is not None, _at(new, at) is not None)]


def _entries(at: Location, old: Any, new: Any) -> Iterator[_Found]:
    """Yields the paths at which two mappings differ. For other values it yields nothing."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            before, after = old.get(key), new.get(key)
            if revealed(before) != revealed(after):
                inner = list(_entries((*at, key), before, after))
                yield from inner or [((*at, key), before is not None, after is not None)]


def _hosts(old: Fields, new: Fields, change: Change | None) -> Iterator[_Found]:
    """Yields the kept hosts that `change` affects. With no `change`, it yields those added and removed."""
    try:
        before, after = load_spec(old), load_spec(new)
    except SpecError:
        return
    are_lists = all(isinstance(_at(side, HOSTS), list) for side in (old, new))
    if not (are_lists and isinstance(before, SshSpec) and isinstance(after, SshSpec)):
        return
    match = match_hosts(before.hosts, after.hosts)
    index = {id(host): at for spec in (before, after) for at, host in enumerate(spec.hosts)}
    if change:
        name = change.path.partition("[].")[2].partition(".")[0]
        added = removed = {index[id(b)] for a, b in match.kept if getattr(a, name) != getattr(b, name)}
    else:
        added, removed = ({index[id(host)] for host in hosts} for hosts in (match.added, match.removed))
    for at in sorted(added | removed):
        yield (*HOSTS, at), at in removed, at in added


def _at(value: Any, path: Location) -> Any:
    for part in path:
        value = value.get(part) if isinstance(value, Mapping) else None
    return value
