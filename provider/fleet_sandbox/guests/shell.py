"""Where a guest's commands run: on this machine, in its own home, with stand-ins first on PATH."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from fleet_sandbox.guests.accounts import home_of
from fleet_sandbox.guests.images import LOGIN_PROFILE

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Tells the stand-ins whose files to read, and marks every process that a guest started.
_MARK = "FLEET_SANDBOX_GUEST"
_ONLY_LOGGED = (
    *("btrfs", "chattr", "dnf", "e2fsck", "fusermount3", "growpart", "xfs_growfs"),
    *("atq", "atrm", "crontab", "loginctl", "scancel"),
)
_ACCOUNT_TOOLS = ("getent", "groupadd", "pkill", "setpriv", "useradd", "usermod")


class StandIns:
    """The one copy of the stand-ins that all guests share."""

    def __init__(self, directory: Path) -> None:
        self._common, self._nvidia = directory / "bin", directory / "nvidia-bin"
        self._common.mkdir()
        self._nvidia.mkdir()
        for source in files(__package__).joinpath("standins").iterdir():
            name = source.name.removesuffix(".sh")
            target = (self._nvidia if name == "nvidia-smi" else self._common) / name
            target.write_bytes(source.read_bytes())
            target.chmod(0o755)
        (self._common / "halt").symlink_to("poweroff")
        (self._common / "apptainer").symlink_to("podman")
        for name in _ONLY_LOGGED:
            (self._common / name).symlink_to("logged")
        for name in _ACCOUNT_TOOLS:
            (self._common / name).symlink_to("accounts")
        # A shell passes over what it cannot execute, and would find the real poweroff next.
        if not os.access(self._common / "poweroff", os.X_OK):
            raise OSError(f"Programs cannot run from {directory}; set TMPDIR to a folder where they can.")
        self._must_hide_nvidia = shutil.which("nvidia-smi", path=_SYSTEM_PATH) is not None

    def path(self, has_nvidia_gpus: bool) -> str:
        nvidia = [self._nvidia] if has_nvidia_gpus or self._must_hide_nvidia else []
        return ":".join(map(str, [self._common, *nvidia, _SYSTEM_PATH]))


class Shell:
    def __init__(self, directory: Path, path: str, variables: Mapping[str, str]) -> None:
        self.home = directory / "home"
        self.host_dir = directory / "host"
        self.sessions = directory / "sessions"
        self.powered = False
        path = f"{directory / 'bin'}:{path}"
        self.root = directory / "root"
        self._profile = self.root / LOGIN_PROFILE
        self._environment = {
            **variables,
            "HOME": str(self.home),
            "PATH": path,
            "SHELL": "/bin/sh",
            "PULUMI_FLEET_HOST_DIR": str(self.host_dir),
            "PULUMI_FLEET_SYSROOT": str(self.root),
            _MARK: str(directory),
        }
        self._started: list[subprocess.Popen[bytes]] = []
        self._used = False
        (self.home / ".ssh").mkdir(parents=True, mode=0o700)
        self.sessions.mkdir()
        # /etc/profile resets PATH, which would leave a login shell without the stand-ins.
        (self.home / ".profile").write_text(f"PATH={shlex.quote(path)}\n")

    def after_profile(self, command: list[str]) -> list[str]:
        """An image that has a profile reads it for every login, also one that only runs a command."""
        reading = ["/bin/sh", "-c", '. "$0"; exec "$@"', str(self._profile)]
        return [*reading, *command] if self._profile.exists() else command

    def start(
        self, command: list[str], user: str, stdin: int, stdout: int, stderr: int, **variables: str
    ) -> subprocess.Popen[bytes]:
        if home := home_of(self.root, user):
            variables |= {"HOME": str(home), "FLEET_SANDBOX_LOGIN": f"{user}@{self._environment[_MARK]}"}
        process = subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=home or self.home,
            env={**self._environment, "USER": user, "LOGNAME": user, **variables},
            start_new_session=True,
        )
        self._used = True
        self._started = [each for each in self._started if each.returncode is None] + [process]
        return process

    def end_processes(self) -> None:
        """Kill what this guest started, also what has since moved to a session of its own."""
        if not self._used:
            return
        groups = {process.pid for process in self._started if process.returncode is None}
        for group in groups | self._marked_groups():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
        self._started, self._used = [], False

    def _marked_groups(self) -> set[int]:
        # A remembered id of a finished command could be a stranger's by now; the mark cannot.
        mark = os.fsencode(f"{_MARK}={self._environment[_MARK]}")
        groups = set()
        for entry in Path("/proc").iterdir():
            with suppress(OSError):
                if entry.name.isdecimal() and mark in (entry / "environ").read_bytes().split(b"\0"):
                    groups.add(os.getpgid(int(entry.name)))
        return groups - {os.getpgrp()}
