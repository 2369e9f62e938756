"""A rack of real OpenSSH servers that a fleet can list by name."""

import json

from tests.support.sshd import SshRack


class Lab(SshRack):
    """Puts each host at the top of `ssh_config`, the file that PULUMI_FLEET_SSH_CONFIG names."""

    def __init__(self, directory, ssh_config):
        super().__init__(directory)
        self._ssh_config = ssh_config

    def add(self, name, gpus=2, **options):
        host = super().add(name, gpus, **options)
        self.alias(name, host)
        return host

    def several(self, names):
        return [self.add(name) for name in names]

    def alias(self, name, host):
        entry = f"Host {name}\n  HostName {host.hostname}\n  Port {host.port}\n  User {host.user}\n"
        self._ssh_config.write_text(entry + self._ssh_config.read_text())

    def login(self, *hosts, **fields):
        """Returns an `ssh_config` for these hosts."""
        key = {} if "private_key" in fields else {"identity_file": str(self.identity_file)}
        return {**key, **fields, "hosts": list(hosts)}

    def claims(self):
        """Returns the claim of each host that has one, by the host's name."""
        files = {name: host.claim_file() for name, host in self.hosts.items()}
        return {name: json.loads(file.read_text()) for name, file in files.items() if file}

    def held(self, field="id"):
        return {name: claim[field] for name, claim in self.claims().items()}

    def logins(self):
        return {name: host.logins() for name, host in self.hosts.items()}

    def visited_since(self, logins):
        return {name for name, count in self.logins().items() if count > logins.get(name, 0)}

    def leftovers(self):
        return [path for host in self.hosts.values() for path in host.directory.iterdir()]
