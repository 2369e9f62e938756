"""Turns the inputs that Pulumi sends for one resource into our own values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pulumi.output import Unknown
from pulumi.runtime import rpc

from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Owner
from fleet_provider.planning.redaction import texts_in
from fleet_provider.planning.stack_config import config_of
from fleet_provider.spec import UNKNOWN, Spec, has_unknowns, load_spec, map_secrets
from fleet_provider.spec.scalars import listed

CONTEXT = "context"


@dataclass(frozen=True)
class ResourceInputs:
    urn: str
    fields: Mapping[str, Any] = field(repr=False)
    """The spec as written. In a preview, any part may be `UNKNOWN`."""
    context: Mapping[str, Any] = field(repr=False)
    """What our SDK adds, because Pulumi does not tell it to a provider. See `pulumi_fleet.inputs`."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """The texts that the program marked secret. Those in fields that no plan shows are left out."""
    volumes: tuple[Any, ...] = field(default=(), repr=False)
    """What the program declares of the volumes in `mounts`. It matters only while their ids are unknown."""

    @classmethod
    def of(cls, inputs: Mapping[str, Any], urn: str | None = None) -> "ResourceInputs":
        values = {name: _plain(value) for name, value in inputs.items() if not name.startswith("__")}
        context = values.pop(CONTEXT, None)
        context = dict(context) if isinstance(context, Mapping) else {}
        volumes = tuple(listed(context.pop("volumes", None)))
        # Pulumi drops the nulls of a mapping. In `env` they are the bare names, so we put them back.
        bare, env = context.get("bare_env"), values.get("env") or {}
        if isinstance(bare, list) and isinstance(env, Mapping):
            values["env"] = {**dict.fromkeys(bare), **env}
        urn = urn or context.get("urn")
        shown = {
            name: value for name, value in inputs.items() if name != CONTEXT and not name.startswith("__")
        }
        marked = {*_marked(shown), *texts_in(context.get("secrets"))}
        secrets = marked.intersection(texts_in(map_secrets(values, lambda _: None)))
        return cls(urn if isinstance(urn, str) else "", values, context, tuple(sorted(secrets)), volumes)

    @property
    def is_known(self) -> bool:
        return not has_unknowns([self.fields, self.context])

    @property
    def owner(self) -> Owner:
        stack, project, types, resource = self.urn.removeprefix("urn:pulumi:").split("::", 3)
        organization = self.context.get("organization") or "organization"
        return Owner(organization, project, stack, resource, parents=types.rpartition("$")[0])

    @property
    def says_retain(self) -> bool:
        """Whether the program gives the option `retain_on_delete`."""
        return self.context.get("retain_on_delete") is True

    @property
    def name(self) -> str:
        """The name that a new fleet gets. While that is unknown, it is the resource's name."""
        name = self.fields.get("name")
        return self.owner.resource if name is UNKNOWN else str(name or self.owner.default_fleet_name())

    def desired(self) -> DesiredFleet[Spec]:
        spec, owner = load_spec(self.fields), self.owner
        inherited = {name: value for name, value in self.context.get("env", {}).items() if name in spec.env}
        name = spec.name or owner.default_fleet_name()
        config = config_of(self.context.get("config", {}))
        protected = self.context.get("protect")
        return DesiredFleet(owner, name, spec, inherited, config, secrets=self.secrets, protected=protected)


def settle_context(context: dict[str, Any], old: Mapping[str, Any] | None) -> bool | None:
    """Prepares `context` for saving, in place. Returns whether this is a preview, or None if it does not say.

    `old` is the saved context, or None in a create or replace.
    """
    if old is not None and (ignored := context.get("ignored_env")):
        # The engine has put back the old `env`, but not its bare names, which travel here.
        names = context.get("bare_env", [])
        if isinstance(names, list):
            kept = [name for name in old.get("bare_env", ()) if ignored is True or name in ignored]
            context["bare_env"] = [
                name for name in names if ignored is not True and name not in ignored
            ] + kept
    # Pulumi compares a saved plan with the checked inputs, so they must be the same in a preview and in `up`.
    preview: bool | None = context.pop("preview", None)
    return preview


def urn_of(owner: Owner, resource_type: str) -> str:
    types = f"{owner.parents}${resource_type}" if owner.parents else resource_type
    return f"urn:pulumi:{owner.stack}::{owner.project}::{types}::{owner.resource}"


def _marked(value: Any) -> list[str]:
    """Returns the texts that are marked secret. Only a plugin receives those marks."""
    if isinstance(value, Mapping):
        return texts_in(_plain(value)) if rpc.is_rpc_secret(value) else _marked(list(value.values()))
    return [text for item in value for text in _marked(item)] if isinstance(value, list) else []


def _plain(value: Any) -> Any:
    if isinstance(value, Unknown) or (isinstance(value, str) and value == rpc.UNKNOWN):
        return UNKNOWN
    if isinstance(value, Mapping):
        if rpc.is_rpc_secret(value):
            return _plain(value.get("value"))
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
