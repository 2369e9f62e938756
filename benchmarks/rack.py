"""Real OpenSSH servers with default limits, and the one SSH config by which every tool finds them."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from tests.support.sshd import SshHost, SshRack

JUMP_HOST = "jump"


class Rack(SshRack):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.config = self.directory / "ssh_config"
        self.known_hosts = self.directory / "known_hosts"

    def __exit__(self, *_: object) -> None:
        # Stop all hosts first: closing one searches every process, and most belong to the other hosts.
        for host in self.hosts.values():
            host.stop()
        super().__exit__()

    def free_hosts(self, count: int) -> list[SshHost]:
        """Returns unclaimed hosts, started on first use. The config lists only them and the jump host."""
        names = [JUMP_HOST, *(f"gpu{number}" for number in range(count))]
        for name in names:
            if name not in self.hosts:
                self.add(name, gpus=8)
        hosts = [self.hosts[name] for name in names]
        for path in [path for host in hosts for path in host.directory.iterdir()]:
            shutil.rmtree(path)
        self._list(hosts)
        return hosts[1:]

    def contacts(self) -> dict[str, int]:
        """Returns each host's log size, which grows with every connection, even one that never logs in."""
        return {name: (host.root / "log").stat().st_size for name, host in self.hosts.items()}

    def contacted_since(self, contacts: dict[str, int]) -> set[str]:
        return {name for name, size in self.contacts().items() if size > contacts[name]}

    def _list(self, hosts: list[SshHost]) -> None:
        self.known_hosts.write_text(
            "".join(f"[{host.hostname}]:{host.port} {host.host_key}\n" for host in hosts)
        )
        entries = (f"Host {host.name}\n  HostName {host.hostname}\n  Port {host.port}\n" for host in hosts)
        self.config.write_text(
            "".join(entries) + f"Host *\n  User {hosts[0].user}\n  BatchMode yes\n"
            f'  IdentityFile "{self.identity_file}"\n  IdentitiesOnly yes\n'
            f'  UserKnownHostsFile "{self.known_hosts}"\n  GlobalKnownHostsFile /dev/null\n'
        )


def fleet_of(hosts: Iterable[SshHost], **login: str) -> dict[str, object]:
    return {"ssh_config": {"hosts": [host.name for host in hosts], **login}}
