"""The part of cloud-init's user data that guests model. The rest is refused."""

import base64
import posixpath
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

DEFAULT_USER = "ubuntu"


class UserDataError(ValueError):
    pass


@dataclass(frozen=True)
class File:
    path: str
    content: bytes
    mode: int
    append: bool

    def write(self, root: Path) -> None:
        target = root / posixpath.normpath(f"/{self.path}").lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("ab" if self.append else "wb") as file:
            file.write(self.content)
        target.chmod(self.mode)


@dataclass(frozen=True)
class FirstBoot:
    user: str = DEFAULT_USER
    authorized_keys: tuple[str, ...] = ()
    script: str | None = None
    files: tuple[File, ...] = ()


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _User(_Strict):
    name: str = Field(default=DEFAULT_USER, pattern=r"^[a-zA-Z_][\w.-]{0,31}$")


class _File(_Strict):
    path: str = Field(pattern=r"^/.*[^/.]$")
    content: str = ""
    encoding: Literal["b64", "base64", "text/plain"] = "text/plain"
    permissions: str = Field(default="0644", pattern=r"^0?[0-7]{3}$")
    append: bool = False

    def decoded(self) -> File:
        content = self.content.encode() if self.encoding == "text/plain" else base64.b64decode(self.content)
        return File(self.path, content, int(self.permissions, 8), self.append)


class _CloudConfig(_Strict):
    user: _User = _User()
    ssh_authorized_keys: list[str] = []
    runcmd: list[str | list[str]] = []
    write_files: list[_File] = []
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
        files = tuple(file.decoded() for file in config.write_files)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise UserDataError(f"cloud-config that the sandbox does not model: {'; '.join(problems)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserDataError(f"cloud-config is not valid YAML: {error}") from None
    lines = [command if isinstance(command, str) else shlex.join(command) for command in config.runcmd]
    script = "\n".join(["#!/bin/sh", *lines, ""]) if lines else None
    return FirstBoot(config.user.name, tuple(config.ssh_authorized_keys), script, files)
