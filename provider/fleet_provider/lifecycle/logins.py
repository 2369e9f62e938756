"""A record as a teammate uses it: with their own user and key. It is never saved."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.sharing import is_shared
from fleet_provider.planning.record import Record
from fleet_provider.spec import CloudSpec, JumpHost, Login, Spec, SshConfig, SshHost
from fleet_provider.spec.addresses import User

Part = TypeVar("Part", JumpHost, Login, SshConfig, SshHost)


def check_login(user: str | None, identity_file: Path | None) -> None:
    if user is not None:
        try:
            TypeAdapter(User).validate_python(user)
        except ValidationError:
            raise FleetError("--user must be a login name, with no spaces or shell characters.") from None
    if identity_file and not _exists(str(identity_file)):
        raise FleetError(f"--identity-file: {identity_file} does not exist or cannot be read.")


def with_login(record: Record[Spec], user: str | None, identity_file: Path | None) -> Record[Spec]:
    if not (user or identity_file or is_shared(record)):
        return record
    given: dict[str, Any] = {"user": user} if user else {}
    if identity_file:
        given |= {"identity_file": str(identity_file), "private_key": None}
    spec = record.wish.spec
    if isinstance(spec, CloudSpec):
        spec = spec.model_copy(update={"login": _own(spec.login, given)})
    else:
        hosts = tuple(_own(host, given) for host in spec.ssh_config.hosts)
        spec = spec.model_copy(update={"ssh_config": _own(spec.ssh_config, given | {"hosts": hosts})})
    return replace(record, wish=replace(record.wish, spec=spec))


def _own(part: Part, given: dict[str, Any]) -> Part:
    """A key file that only the fleet's owner has gives way to the SSH config and the agent."""
    changes: dict[str, Any] = {} if _exists(part.identity_file) else {"identity_file": None}
    if jump := getattr(part, "proxy_jump", None):
        changes["proxy_jump"] = _own(jump, {})
    changes |= {name: value for name, value in given.items() if name in type(part).model_fields}
    return part.model_copy(update=changes)


def _exists(path: str | None) -> bool:
    try:
        return path is not None and os.access(Path(path).expanduser(), os.R_OK)
    except (RuntimeError, ValueError):
        return False
