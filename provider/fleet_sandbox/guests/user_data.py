"""The part of cloud-init's user data that guests model. The rest is refused."""

import shlex
from dataclasses import dataclass

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

DEFAULT_USER = "ubuntu"


class UserDataError(ValueError):
    pass


@dataclass(frozen=True)
class FirstBoot:
    user: str = DEFAULT_USER
    authorized_keys: tuple[str, ...] = ()
    script: str | None = None


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _User(_Strict):
    name: str = Field(default=DEFAULT_USER, pattern=r"^[a-zA-Z_][\w.-]{0,31}$")


class _CloudConfig(_Strict):
    user: _User = _User()
    ssh_authorized_keys: list[str] = []
    runcmd: list[str | list[str]] = []
    # A guest takes no password and no other user than its own, whatever these two say.
    ssh_pwauth: bool = False
    disable_root: bool = True


def parse_user_data(text: str) -> FirstBoot:
    if not text.strip():
        return FirstBoot()
    if text.startswith("#!"):
        return FirstBoot(script=text)
    if text.partition("\n")[0].rstrip() != "#cloud-config":
        raise UserDataError("user data must begin with #cloud-config or #!")
    try:
        config = _CloudConfig.model_validate(yaml.safe_load(text) or {})
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise UserDataError(f"cloud-config that the sandbox does not model: {'; '.join(problems)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserDataError(f"cloud-config is not valid YAML: {error}") from None
    lines = [command if isinstance(command, str) else shlex.join(command) for command in config.runcmd]
    script = "\n".join(["#!/bin/sh", *lines, ""]) if lines else None
    return FirstBoot(config.user.name, tuple(config.ssh_authorized_keys), script)
