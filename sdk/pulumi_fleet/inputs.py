"""Turns a program's arguments into a resource's inputs."""

import asyncio
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

import pulumi
from pulumi import Output

from fleet_provider.planning.redaction import texts_in
from fleet_provider.planning.stack_config import ACCESS_FIELDS, settings_in
from fleet_provider.spec import UNKNOWN, SpecError, map_secrets
from pulumi_fleet.policy import verdict_on


class _StopsProgram(SpecError, pulumi.RunError):
    """Pulumi shows a RunError without a traceback."""


def from_file(path: str | os.PathLike[str], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a fleet file's fields with the overrides. It validates them while line numbers are known."""
    from fleet_provider.spec import read_fleet_file, validate_partial

    given = {name: value for name, value in overrides.items() if value is not None}
    try:
        validate_partial(path, _plain(given, for_output=lambda _: UNKNOWN))
        fields = read_fleet_file(path)
    except SpecError as error:
        raise _StopsProgram(error.problems, error.file) from None
    return {name: value for name, value in fields.items() if name != "type"} | given


def inputs_of(
    arguments: Mapping[str, Any],
    context: Mapping[str, Any],
    providers: Collection[str] = (),
    *,
    under_policy: bool = True,
) -> dict[str, Any]:
    """Returns a fleet's inputs, with the credentials marked secret.

    `context` gains what a provider cannot ask for: the organisation, stack config, inherited `env`, which
    values are secret, and the verdict of the program's policy functions. `providers` names the packages for
    which the fleet's options hold a provider.
    """
    pending: list[Output[Any]] = []

    def noted(value: Any) -> Output[Any]:
        pending.append(Output.from_input(value))
        return pending[-1]

    fields = {name: value for name, value in _plain(arguments, noted).items() if value is not None}
    if "context" in fields:
        raise pulumi.RunError("`context` is not a field of a fleet.")
    context = {**context, "organization": pulumi.get_organization()}
    if asyncio.iscoroutine(context.get("urn")):
        # Policy needs it too, and a coroutine can be awaited only once.
        context["urn"] = asyncio.ensure_future(context["urn"])
    if "ssh_config" not in fields and (config := _stack_config(providers)):
        context["config"] = config
    if "env" in fields:
        bare = Output.from_input(fields["env"]).apply(_bare_names)
        context["bare_env"] = bare
        context["env"] = Output.secret(
            bare.apply(lambda names: {name: os.environ[name] for name in names if name in os.environ})
        )
    if pending:
        # A dynamic provider gets secrets without their marks, and would show them in the plan.
        context["secrets"] = [
            Output.all(output, output.is_secret()).apply(_secret_texts) for output in pending
        ]
    if under_policy and (verdict := verdict_on(fields, context)) is not None:
        context["policy"] = verdict
    marked = map_secrets(fields, Output.secret, lambda value, inner: Output.from_input(value).apply(inner))
    return {**marked, "context": context}


def arguments_of(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments for a provider function, which has no owner and is under no policy."""
    given = {
        name: value for name, value in _plain(arguments, lambda value: value).items() if value is not None
    }
    return {**given, "context": {"config": _stack_config()}}


def _secret_texts(value_and_mark: list[Any]) -> list[str]:
    value, is_secret = value_and_mark
    return texts_in(value) if is_secret else []


def _bare_names(env: object) -> list[str]:
    if isinstance(env, Mapping):
        return [str(name) for name, value in env.items() if value is None]
    entries = env if isinstance(env, list | tuple) else [env]
    return [entry for entry in entries if isinstance(entry, str) and entry.isidentifier()]


def _stack_config(providers: Collection[str] = ()) -> dict[str, Any]:
    def get(key: str) -> str | None:
        namespace, _, name = key.partition(":")
        return pulumi.Config(namespace).get(name)

    settings = settings_in(get, providers)
    # A setting is secret if it may hold a credential, or if it comes from a key that is.
    plain = settings_in(lambda key: None if pulumi.runtime.is_config_secret(key) else get(key), providers)
    if (role := settings.get("aws_assume_role")) and role["external_id"]:
        plain.pop("aws_assume_role", None)
    return {
        name: value
        if plain.get(name) == value and name not in ACCESS_FIELDS.values()
        else Output.secret(value)
        for name, value in settings.items()
    }


def _plain(value: Any, for_output: Callable[[Any], Any]) -> Any:
    """Converts paths and sets, which Pulumi cannot send, and long integers, which it would round."""
    if isinstance(value, Mapping):
        return {key: _plain(item, for_output) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | range):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [_plain(item, for_output) for item in items]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, int) and abs(value) > 2**53:
        return str(value)
    return value if value is None or isinstance(value, str | int | float) else for_output(value)
