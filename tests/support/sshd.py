"""Real OpenSSH servers on loopback, each with its own home, state folder and stand-in tools.

An sshd that runs as root wants a system user and a folder that a fresh machine lacks. So under root
each server runs as an ordinary user in namespaces of its own, with its own /etc/passwd.
"""

import functools
import os
import pwd
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import asyncssh

from tests.support.processes import family_of

_KEY_TYPES = {"ed25519": "ssh-ed25519", "ecdsa": "ecdsa-sha2-nistp256", "rsa": "ssh-rsa"}
_NAMESPACE_UID = 4000
_PAST_SECOND_FACTOR = "127.0.0.2"
_AS_ORDINARY_USER = f"unshare --user --map-user={_NAMESPACE_UID} --map-group={_NAMESPACE_UID}"
_NEW_MOUNTS = ["unshare", "--user", "--map-root-user", "--mount"]
# The only real programs that a host has, so that it never finds this machine's docker or GPU tools.
_PROGRAMS = """sh bash cat chmod date dd df env find grep head id ln ls mkdir mv nohup rm rmdir sed setsid
sleep tail touch tr wc awk base64 cut flock gzip mkfifo sort tar""".split()  # noqa: SIM905


def public_line(private_key_file):
    return Path(f"{private_key_file}.pub").read_text().strip()


@functools.cache
def find_sshd():
    places = [os.environ.get("PATH", ""), str(Path(sys.executable).parent), "/usr/sbin"]
    found = shutil.which("sshd", path=os.pathsep.join(places))
    if found is None:
        raise RuntimeError("These tests need OpenSSH's sshd. Run `make test`, which provides it.")
    return str(Path(found).resolve())


@functools.cache
def _succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def _in_user_namespace():
    script = f"mount --bind /etc/passwd /etc/passwd && {_AS_ORDINARY_USER} true"
    return os.getuid() == 0 and _succeeds(*_NEW_MOUNTS, "sh", "-c", script)


def write_key(path, kind, passphrase=None):
    key = asyncssh.generate_private_key(_KEY_TYPES[kind])
    options = {"passphrase": passphrase, "rounds": 1, "ignore_few_rounds": True} if passphrase else {}
    path.touch(0o600)
    path.write_bytes(key.export_private_key("openssh", **options))
    key.write_public_key(f"{path}.pub")
    return path


def processes_of(directory):
    """Returns the processes that logins to the host with that state folder have started."""
    mark = os.fsencode(f"PULUMI_FLEET_HOST_DIR={directory}")
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in (process / "environ").read_bytes().split(b"\0"):
                found.append(int(process.name))
    return found


def end_detached(directory):
    while found := processes_of(directory):
        # Freeze them all first, so that none sees another die and reports it.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in found:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)


@contextmanager
def open_master(host, path):
    """Logs in with `ssh`, as a person does who then types a one-time code. It serves at `path`."""
    options = ["-MNS", path, "-b", _PAST_SECOND_FACTOR, "-i", host.root.parents[1] / "keys/default"]
    options += ["-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
    command = ["ssh", "-qF", os.devnull, *options, "-p", str(host.port), "-l", host.user, host.hostname]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as master:
        try:
            while not Path(path).exists():
                assert master.poll() is None
                time.sleep(0.01)
            yield master
        finally:
            master.kill()


class SshHost:
    hostname = "127.0.0.1"

    def __init__(self, name, root, number, gpus, gpu_name, rc, options, host_key_kinds, directory):
        self.name = name
        self.root = root
        self.home = root / "home"
        self.directory = directory or root / "state"
        self.internal_ip = f"10.77.{number // 250}.{number % 250 + 1}"
        self.user = "fleet" if _in_user_namespace() else pwd.getpwuid(os.getuid()).pw_name
        self._host_key_kinds = host_key_kinds
        self._options = list(options)
        self._server = None
        for folder in (self.home / ".ssh", self.directory, root / "bin"):
            folder.mkdir(parents=True, exist_ok=True)
        # This socket never listens. It keeps others from taking the port while the server is stopped.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind((self.hostname, 0))
        self.port = self._reservation.getsockname()[1]
        if rc:
            (root / "rc").write_text(f'{rc}\neval "$SSH_ORIGINAL_COMMAND"\n')
            self._options.append(f"ForceCommand sh {shlex.quote(str(root / 'rc'))}")
        self._write_host_keys()
        self._install_tools(gpus, gpu_name)

    @property
    def host_key(self):
        return self.host_key_of(self._host_key_kinds[0])

    def host_key_of(self, kind):
        return public_line(self.root / f"host_{kind}")

    @property
    def env_file(self):
        """Where the env file is, or would be."""
        return self.directory / f"user-{_NAMESPACE_UID if _in_user_namespace() else os.getuid()}" / "env"

    def claim_file(self):
        """The host's claim, or None while the host is free."""
        return next(self.directory.glob("shared/claim/*/claim.json"), None)

    def authorize(self, *public_keys):
        (self.home / ".ssh/authorized_keys").write_text("".join(f"{key.strip()}\n" for key in public_keys))

    def logins(self):
        return (self.root / "log").read_text().count("Accepted publickey")

    def connections(self):
        """Returns the processes that serve open connections."""
        return list(family_of(self._server.pid))

    def sudo_calls(self):
        log = self.root / "sudo.log"
        return log.read_text().splitlines() if log.exists() else []

    def put_tool(self, name, script):
        self.remove_tool(name)
        tool = self.root / "bin" / name
        tool.write_text(script if script.startswith("#!") else f"#!/bin/sh\n{script}\n")
        tool.chmod(0o755)

    def remove_tool(self, name):
        (self.root / "bin" / name).unlink(missing_ok=True)

    def run_container(self, label_value, name):
        with (self.root / "containers").open("a") as listing:
            listing.write(f"{label_value}\t{name}\n")

    def stop_containers(self):
        (self.root / "containers").write_text("")

    def run_gpu_process(self, pid, name, gpu=0, used_mib=30_000):
        with (self.root / "gpu-processes").open("a") as listing:
            listing.write(f"GPU-{self.port}-{gpu}, {pid}, {name}, {used_mib}\n")

    def stop_gpu_processes(self):
        (self.root / "gpu-processes").write_text("")

    def change_host_key(self):
        self.stop()
        self._write_host_keys()
        self.start()

    def start(self, *options):
        """Starts the server. `options` are further lines of sshd_config."""
        if self._server:
            return
        self._options[:0] = options
        (self.root / "sshd_config").write_text(self._config())
        log = self.root / "log"
        with log.open("ab") as output:
            seen = output.tell()
            self._server = subprocess.Popen(
                self._command(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + 60
        while b"Server listening" not in (said := log.read_bytes()[seen:]):
            if self._server.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(
                    f"sshd did not start: {said.decode()}\nAs root without user namespaces, it needs the "
                    "system's openssh-server set up. Otherwise run the tests as an ordinary user."
                )
            time.sleep(0.005)

    def stop(self):
        """Stops the server as if the power went, so open connections end too."""
        if self._server:
            self.send_signal(signal.SIGKILL)
            self._server.wait()
            self._server = None

    def send_signal(self, number):
        """Signals the server. SIGSTOP makes a host that answers nothing and refuses nothing."""
        if self._server.poll() is None:
            for pid in (self._server.pid, *family_of(self._server.pid)):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

    def reboot(self):
        """Also ends the detached processes, which `stop` leaves running."""
        self.stop()
        end_detached(self.directory)
        self.start()

    def close(self):
        self.stop()
        end_detached(self.directory)
        self._reservation.close()

    def _write_host_keys(self):
        for kind in self._host_key_kinds:
            write_key(self.root / f"host_{kind}", kind)

    def _install_tools(self, gpus, gpu_name):
        for program in _PROGRAMS:
            if found := shutil.which(program, path=os.defpath):
                (self.root / "bin" / program).symlink_to(found)
        root = shlex.quote(str(self.root))
        self.stop_containers()
        self.stop_gpu_processes()
        self.put_tool("getconf", "echo 64")
        self.put_tool("nproc", "echo 64")
        self.put_tool("docker", f"exec cat {root}/containers")
        self.put_tool("sudo", f'echo "$*" >>{root}/sudo.log; [ "$1" = -n ] && shift; exec "$@"')
        addresses = [
            "1: lo    inet 127.0.0.1/8 scope host lo",
            f"2: eth0    inet {self.internal_ip}/16 scope global",
        ]
        self.put_tool("ip", f"printf '%s\\n' {shlex.join(addresses)}")
        if gpus:
            cards = [f"{index}, GPU-{self.port}-{index}, {gpu_name}, 81559, 0, 0" for index in range(gpus)]
            self.put_tool(
                "nvidia-smi",
                f"case $1 in --query-gpu=*) printf '%s\\n' {shlex.join(cards)} ;;\n"
                f"*) exec cat {root}/gpu-processes ;; esac",
            )

    def _config(self):
        environment = {"HOME": self.home, "PATH": self.root / "bin", "PULUMI_FLEET_HOST_DIR": self.directory}
        lines = [
            *self._options,
            f"ListenAddress {self.hostname}:{self.port}",
            *(f'HostKey "{self.root}/host_{kind}"' for kind in self._host_key_kinds),
            f'AuthorizedKeysFile "{self.home}/.ssh/authorized_keys"',
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in environment.items()),
            *("PidFile none", "StrictModes no", "PermitUserRC no", "PasswordAuthentication no"),
            "KbdInteractiveAuthentication no",
        ]
        # Newer servers shut out an address after a few refused logins, and every test comes from one.
        if _knows_penalties():
            lines.append("PerSourcePenalties no")
        return "\n".join(lines) + "\n"

    def _command(self):
        sshd = [find_sshd(), "-D", "-e", "-f", str(self.root / "sshd_config")]
        if not _in_user_namespace():
            return sshd
        passwd = self.root / "passwd"
        passwd.write_text(f"{self.user}:x:{_NAMESPACE_UID}:{_NAMESPACE_UID}::{self.home}:/bin/sh\n")
        # sshd would give each terminal to the group tty, which the namespace lacks, and hang up on failing.
        (self.root / "group").write_text(f"{self.user}:x:{_NAMESPACE_UID}:\n")
        mounts = 'mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/group" /etc/group'
        script = f'{mounts} && exec {_AS_ORDINARY_USER} "$@"'
        return [*_NEW_MOUNTS, "sh", "-c", script, str(self.root), *sshd]


@functools.cache
def _knows_penalties():
    command = [find_sshd(), "-t", "-f", os.devnull, "-o", "PerSourcePenalties=no"]
    return b"Bad configuration option" not in subprocess.run(command, capture_output=True).stderr


class SshRack:
    def __init__(self, directory):
        self.directory = Path(directory).resolve()
        self.hosts = {}
        (self.directory / "keys").mkdir(parents=True, exist_ok=True)
        self.identity_file = self.new_key("default")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts.values():
            host.close()

    def new_key(self, name, kind="ed25519", passphrase=None):
        """Makes a key, and returns the private key's file. The public key lies beside it, as NAME.pub."""
        return write_key(self.directory / "keys" / name, kind, passphrase)

    def add_two_factor(self, name, **options):
        """A host that wants a password after the key. For `open_master`, the key is enough."""
        rules = self.directory / "two-factor.conf"
        rules.write_text(
            "PasswordAuthentication yes\nAuthenticationMethods publickey,password\n"
            f"Match Address {_PAST_SECOND_FACTOR}\n AuthenticationMethods publickey\n"
        )
        return self.add(name, options=[f'Include "{rules}"', *options.pop("options", ())], **options)

    def add(
        self,
        name,
        gpus=0,
        *,
        gpu_name="NVIDIA H100 80GB HBM3",
        rc=None,
        options=(),
        host_key_kinds=("ed25519",),
        directory=None,
    ):
        """A running host that accepts `identity_file`.

        `rc` is shell that runs before every command; `options` are lines of sshd_config; `directory`
        is another host's, to make one machine with two servers.
        """
        root = self.directory / "hosts" / name
        host = SshHost(name, root, len(self.hosts), gpus, gpu_name, rc, options, host_key_kinds, directory)
        self.hosts[name] = host
        host.authorize(public_line(self.identity_file))
        host.start()
        return host
