"""A guest's accounts, kept in its own /etc, which the stand-in `accounts` changes."""

from pathlib import Path


def install_accounts(root: Path, login: str) -> None:
    files = {
        "passwd": f"root:x:0:0::/root:/bin/sh\n{login}:x:1000:1000::/home/{login}:/bin/sh\n",
        "group": f"root:x:0:\nvideo:x:44:\n{login}:x:1000:\n",
        "shadow": "",
        "sudoers": "@includedir /etc/sudoers.d\n",
    }
    (root / "etc/sudoers.d").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (root / "etc" / name).write_text(text)


def home_of(root: Path, name: str) -> Path | None:
    """Returns the home of an account that `useradd` made, unless it has expired."""
    try:
        entries = [line.split(":") for line in (root / "etc/shadow").read_text().splitlines()]
    except OSError:
        return None
    return root / "home" / name if any(entry[0] == name and not entry[7] for entry in entries) else None
