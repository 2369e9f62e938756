"""Finds this user's name and SSH files. OpenSSH takes both from the user database, whatever HOME says."""

import getpass
import os
import pwd
from pathlib import Path

from fleet_provider.working_folder import CHOSEN_FOLDER

USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


def account() -> pwd.struct_passwd | None:
    try:
        return pwd.getpwuid(os.getuid())
    except KeyError:
        return None


def local_user() -> str:
    try:
        return known.pw_name if (known := account()) else getpass.getuser()
    except (KeyError, OSError):
        return f"uid{os.getuid()}"


def homes() -> list[str]:
    """Returns OpenSSH's home folder, and then HOME if that differs, as it does in many containers."""
    found = [known.pw_dir if (known := account()) else None, os.environ.get("HOME")]
    return list(dict.fromkeys(home.rstrip("/") for home in found if home))


def in_each_home(path: str) -> list[str]:
    """Returns the places that a path may mean. One in the home folder has two if HOME differs."""
    folders = homes()
    for start in ("~", *filter(None, folders[:1])):
        if path.startswith(f"{start}/"):
            return [folder + path.removeprefix(start) for folder in folders] or [path]
    return [os.path.expanduser(path)]  # noqa: PTH111


def existing(*paths: str) -> tuple[str, ...]:
    places = (place for path in paths for place in in_each_home(path))
    return tuple(place for place in dict.fromkeys(places) if _is_there(place))


def key_path(path: str) -> Path:
    """Returns the file that a program or an option names. There, `~` is HOME first, as in a shell."""
    found = existing(path)[::-1] if path.startswith("~") else ()
    return Path(CHOSEN_FOLDER.get() or "", found[0] if found else os.path.expanduser(path))  # noqa: PTH111


def _is_there(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112
