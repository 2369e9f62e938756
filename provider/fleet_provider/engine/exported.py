"""Reads what a stack's state says about volumes and mounts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeGuard

from fleet_provider.engine.pulumi_cli.stacks import revealed, run_pulumi
from fleet_provider.engine.tokens import FLEET_TOKENS, VOLUME_TOKENS
from fleet_provider.model.backends import backend_of_volume

Resource = Mapping[str, Any]


def export(stack: str | None, *, secrets: bool = False) -> list[Resource]:
    """Returns every resource of the stack, or of the current one for None."""
    options = [*(["--show-secrets"] if secrets else []), *([f"--stack={stack}"] if stack else [])]
    return list((run_pulumi("stack", "export", *options).get("deployment") or {}).get("resources") or [])


def volumes_among(resources: Iterable[Resource]) -> Iterator[Resource]:
    """Yields the volumes that the stack manages, and not those that it only reads."""
    return (saved for saved in resources if saved.get("type") in VOLUME_TOKENS and not saved.get("external"))


def fleets_among(resources: Iterable[Resource]) -> Iterator[Resource]:
    return (saved for saved in resources if saved.get("type") in FLEET_TOKENS and saved.get("outputs"))


def name_of(resource: Resource) -> str:
    return str(resource["urn"]).split("::", 3)[3]


def mounted_by(fleet: Resource) -> list[str]:
    """Returns the ids of the volumes in a fleet's `mounts`, as far as they are not encrypted."""
    return [source for source in _sources(fleet) if isinstance(source, str) and backend_of_volume(source)]


def hides_mounts(fleet: Resource) -> bool:
    return any(map(_is_encrypted, _sources(fleet)))


def _sources(fleet: Resource) -> Iterator[object]:
    mounts = revealed((fleet.get("inputs") or {}).get("mounts"))
    for mount in map(revealed, mounts.values() if _is_mapping(mounts) else [mounts]):
        source = revealed(mount.get("source")) if _is_mapping(mount) else mount
        yield from map(revealed, source if isinstance(source, list) else [source])


def _is_mapping(value: object) -> TypeGuard[Resource]:
    return isinstance(value, Mapping) and not _is_encrypted(value)


def _is_encrypted(value: object) -> bool:
    return isinstance(value, Mapping) and "ciphertext" in value
