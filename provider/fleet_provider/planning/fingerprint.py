"""Computes digests of a spec that are safe to store in tags and claims."""

import hashlib
import json

from fleet_provider.model.identity import digest
from fleet_provider.spec import BACKENDS, CloudSpec, FleetSpec, SshSpec

# The list is fixed, so that a later release with more fields gives the same digest.
_CLOUD_FIELDS = {
    *("nodes", "resources", "reservation", "backends", "regions", "availability_zones", "instance_types"),
    *("spot_policy", "max_price", "tags", "ports", "source_ranges", *BACKENDS),
    *("retry", "idle_duration", "autostop", "users"),
}


def fingerprint(spec: FleetSpec) -> str:
    """Returns a digest of what the fleet is, without its settings, credentials and secrets.

    A short secret could be guessed from a digest.
    """
    shape: dict[str, object] = {"placement": spec.placement, "blocks": spec.blocks, "env": sorted(spec.env)}
    shape |= spec.model_dump(mode="json", include={"nccl", "job_dir"}, exclude_defaults=True)
    if spec.mounts:
        # As text, since the order of volumes says which node has which.
        shape["mounts"] = {
            path: mount.model_dump_json(exclude_defaults=True) for path, mount in spec.mounts.items()
        }
    if isinstance(spec, SshSpec):
        shape["hosts"] = sorted(host.key for host in spec.hosts)
    elif isinstance(spec, CloudSpec):
        credentials: dict[str, set[str]] = {
            name: set(fields) for name in BACKENDS if (fields := spec.options(name).credential_fields)
        }
        shape |= spec.model_dump(
            mode="json", include=_CLOUD_FIELDS, exclude=credentials, exclude_defaults=True
        )
        for backend in credentials:
            if not shape.get(backend):
                shape.pop(backend, None)  # It held only credentials.
    return digest(json.dumps(_in_any_order(shape), sort_keys=True))


def launch_fingerprint(spec: CloudSpec, login_key: str) -> str:
    """Returns a digest of what a node gets only at launch. A rerun keeps a node only if this matches."""
    # The hash is slow because `setup` may hold a password.
    setup = hashlib.scrypt((spec.setup or "").encode(), salt=login_key.encode(), n=2**14, r=8, p=1)
    users = [f"{name} {user.model_dump_json()}" for name, user in spec.users.items()]
    return digest(
        login_key, spec.login.user, spec.readiness, setup.hex(), *sorted([*spec.authorized_keys, *users])
    )


def _in_any_order(value: object) -> object:
    if isinstance(value, dict):
        return {key: _in_any_order(item) for key, item in value.items()}
    return sorted(value, key=str) if isinstance(value, list) else value
