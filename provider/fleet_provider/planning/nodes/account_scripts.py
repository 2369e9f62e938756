"""Builds the script that checks or sets a node's accounts, whether it goes over SSH or in user data."""

import shlex
from collections.abc import Mapping
from typing import Literal

from fleet_provider.planning.power.idle_scripts import compact_source
from fleet_provider.spec import User, user_id

Action = Literal["check", "apply", "release"]


def account_script(action: Action, users: Mapping[str, User]) -> str:
    """The script runs as root. Its argument is the folder that stands for `/`, which is empty.

    It prints a line that starts with `problem` for each thing that it cannot do, and then fails.
    """
    calls = [
        '"$1" ' + shlex.join([name, str(user_id(name, user)), "yes" * user.sudo, *user.keys])
        for name, user in sorted(users.items())
    ]
    lines = ["{ sysroot=$1", compact_source("accounts"), "each_user() { :", *calls, "}"]
    return "\n".join([*lines, f'{action}; echo finished; [ -z "$failed" ]', "} </dev/null"])
