"""Finds the `Volume` behind each id in `mounts`, so that a preview can check it before it exists."""

from collections.abc import Iterator, Mapping
from typing import Any

from pulumi import Output

_FACTS = ("backend", "availability_zone", "type", "size", "snapshot", "volume_id")


def declared_volumes(mounts: object) -> list[Any]:
    """Returns an entry for each Output among the sources: its place, and a Volume's arguments, or None."""
    return [Output.from_input(_entry(*place)) for place in _outputs(mounts)]


def _outputs(mounts: object) -> Iterator[tuple[str, int, Output[Any]]]:
    for path, mount in mounts.items() if isinstance(mounts, Mapping) else ():
        source = mount.get("source") if isinstance(mount, Mapping) else mount
        for index, item in enumerate(source if isinstance(source, list | tuple) else [source]):
            if isinstance(item, Output):
                yield path, index, item


async def _entry(path: str, index: int, output: Output[Any]) -> dict[str, Any] | None:
    for resource in await output.resources():
        declared = getattr(resource, "_declared_volume", None)
        # An Output that is only derived from the id may have any value.
        if declared is not None and getattr(resource, "id", None) is output:
            facts = {name: declared[name] for name in _FACTS if declared.get(name) is not None}
            return {"path": path, "index": index, "name": resource._name, "fields": facts}
    return None
