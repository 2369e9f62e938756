"""Builds the script that checks or sets a node's accounts, whether it goes over SSH or in user data."""

import shlex
from collections.abc import Collection, Mapping
from typing import Literal

from fleet_provider.planning.power.idle_scripts import compact_source
from fleet_provider.spec import User, user_id

Action = Literal["check", "apply", "revoke", "release"]


def account_script(
    action: Action, users: Mapping[str, User], fleet_id: str, only: Collection[str] | None = None
) -> str:
    """The script runs as root. Its argument is the folder that stands for `/`, which is empty.

    It prints a line that starts with `problem` for each thing that it cannot do, and then fails.
    """
    values = {
        "action": action,
        "fleet": fleet_id,
        "only": "*" if only is None else " ".join(only),
        "keys_program": compact_source("accounts_keys"),
    }
    calls = [
        '"$1" ' + shlex.join([name, str(user_id(name, user)), "yes" * user.sudo, _keys(user)])
        for name, user in sorted(users.items())
    ]
    return "\n".join(
        [
            "{ sysroot=$1",
            *(f"{name}={shlex.quote(value)}" for name, value in values.items()),
            compact_source("accounts"),
            *("each_user() { :", *calls, "}"),
            f'{action}; echo finished; [ -z "$failed" ]',
            "} </dev/null",
        ]
    )


def _keys(user: User) -> str:
    return "\n".join(dict.fromkeys(" ".join(key.split()[:2]) for key in user.keys))
