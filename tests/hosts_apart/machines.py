"""Separate hosts on one machine. Each has a real sshd and its own network, processes, name, users and /var.

A host has two interfaces: `login0`, which the test can reach, and `fabric0`, which only other hosts can.
None has a route to anywhere else.
"""

import os
import shlex
import subprocess
import time
from pathlib import Path

from tests.support.sshd import find_sshd, public_line, write_key

LOGIN_NETWORK = "10.88.0.0/24"
FABRIC_NETWORK = "10.89.0.0/24"
USERS = {"root": 0, "ada": 4001, "bob": 4002}

# Process 1 of a host. It waits to be wired up, and afterwards reaps orphans.
_INIT = """
set -e
echo apart; cat
hostname "$1"; number=$2; shift 2
ip link set lo up
ip addr add "10.88.0.$number/24" dev login0; ip link set login0 up
ip addr add "10.89.0.$number/24" dev fabric0; ip link set fabric0 up
{boot}
while :; do sleep 1000; done
"""
_BOOT = """
sshd=$1; shift
for file in passwd hosts; do mount --bind "$file" "/etc/$file"; done
for folder in /run /dev/shm; do mount -t tmpfs tmpfs "$folder"; done
mkdir /run/sshd
for kept; do mkdir -p ".$kept"; mount --bind "$kept" ".$kept"; done
mount --no-canonicalize --rbind var /var
mount --no-canonicalize --rbind tmp /tmp
"$sshd" -D -e -f /var/sshd_config &
"""


def _ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Machine:
    def __init__(self, lab, name, number):
        self.name = name
        self.hostname, self.internal_ip = f"10.88.0.{number}", f"10.89.0.{number}"
        self.root = lab.directory / name
        self._lab, self._number, self._init = lab, number, None
        self._install()

    def home(self, user="root"):
        """As the test sees it. On the host it is /var/home/USER."""
        return self.root / "var/home" / user

    def ssh(self, command, user="root", key=None):
        """`key` is the file of the only private key to offer, in place of the lab's."""
        known = f"-oUserKnownHostsFile={self._lab.directory}/known_hosts"
        options = ["-F", os.devnull, known, "-oBatchMode=yes", "-oIdentitiesOnly=yes"]
        login = ["ssh", *options, "-i", key or self._lab.identity_file, f"{user}@{self.hostname}", command]
        return subprocess.run(login, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    def start(self):
        boot, arguments = self._boot()
        apart = shlex.split("unshare --net --uts --ipc --mount --pid --fork --kill-child --mount-proc")
        log = self.root / "log"
        with log.open("wb") as output:
            self._init = subprocess.Popen(
                [
                    *apart,
                    "sh",
                    "-c",
                    _INIT.format(boot=boot),
                    "init",
                    self.name,
                    str(self._number),
                    *arguments,
                ],
                cwd=self.root,
                env={"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
            )
        assert self._init.stdout.readline(), log.read_text()
        for network in ("login", "fabric"):
            _ip(
                f"link add {network}{self._number}p type veth peer name {network}0 netns {self._init.pid}",
                f"link set {network}{self._number}p master {network} up",
            )
        self._init.stdin.close()
        deadline = time.monotonic() + 60
        while "Server listening" not in log.read_text():
            assert self._init.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)

    def stop(self):
        """A power cut: the cables go first, so no other host is told. The disk stays."""
        if self._init:
            _ip(*(f"link del {network}{self._number}p" for network in ("login", "fabric")))
            self._init.kill()
            self._init.wait()
            self._init.stdout.close()
            self._init = None
            _ip("neigh flush dev login")

    def _boot(self):
        """The shell that mounts the host's files and starts its sshd, and the arguments for it."""
        needed = (self._lab.packages, Path(find_sshd()).parents[1])
        hidden = [str(path) for path in needed if path.parts[1:2] in (("tmp",), ("var",))]
        return _BOOT, [find_sshd(), *hidden]

    def _install(self):
        var = self.root / "var"
        for folder in (var / "bin", var / "empty", var / "tmp", self.root / "tmp"):
            folder.mkdir(parents=True)
            folder.chmod(0o1777 if folder.name == "tmp" else 0o755)
        accounts = ["sshd:*:99:99::/var/empty:/bin/false"]
        for user, uid in USERS.items():
            self.home(user).mkdir(parents=True)
            os.chown(self.home(user), uid, uid)
            accounts.append(f"{user}:*:{uid}:{uid}::/var/home/{user}:/bin/sh")
        (self.root / "passwd").write_text("\n".join([*accounts, ""]))
        # As Debian has it, which leads a program that goes by the host's name to loopback.
        (self.root / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n")
        (var / "authorized_keys").write_text(public_line(self._lab.identity_file))
        self.host_key = public_line(write_key(var / "host_key", "ed25519"))
        (var / "sshd_config").write_text(
            f"ListenAddress {self.hostname}\nHostKey /var/host_key\nAuthorizedKeysFile /var/authorized_keys\n"
            "PidFile none\nStrictModes no\nPasswordAuthentication no\nMaxStartups 100\n"
            f'SetEnv "PATH=/var/bin:{self._lab.packages}/bin:/usr/local/bin:/usr/bin:/bin"\n'
        )


class Lab:
    def __init__(self, directory, packages, login="root"):
        if _has_route():
            raise RuntimeError("These tests need a network namespace of their own. Run them with `make`.")
        self.directory, self.packages, self.machines = directory, packages, {}
        directory.mkdir(parents=True)
        self.identity_file = write_key(directory / "key", "ed25519")
        self.ssh_config = directory / "ssh_config"
        self.ssh_config.write_text(
            f'User {login}\nIdentityFile "{self.identity_file}"\n'
            f'UserKnownHostsFile "{directory}/known_hosts"\n'
        )

    def __enter__(self):
        _ip("link set lo up")
        for network in ("login", "fabric"):
            _ip(f"link add {network} type bridge", f"link set {network} up")
        _ip("addr add 10.88.0.1/24 dev login")
        return self

    def __exit__(self, *_):
        for machine in self.machines.values():
            machine.stop()
        _ip("link del login", "link del fabric")

    def add(self, name):
        return self._plug_in(Machine(self, name, self._next_number()))

    def _next_number(self):
        return len(self.machines) + 11

    def _plug_in(self, machine):
        name = machine.name
        self.machines[name] = machine
        with self.ssh_config.open("a") as config, (self.directory / "known_hosts").open("a") as known:
            config.write(f"Host {name}\n  HostName {machine.hostname}\n")
            known.write(f"{machine.hostname} {machine.host_key}\n")
        machine.start()
        return machine


def _has_route():
    return bool(subprocess.run(["ip", "route"], capture_output=True, check=True).stdout)
