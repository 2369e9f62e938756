"""The rack of SSH hosts, and the SSH config that leads to it."""

from collections.abc import Iterable
from pathlib import Path

import asyncssh
import yaml

from fleet_sandbox.guests import Guest, Guests
from fleet_sandbox.world import Rack

# Just below the guests' public addresses: nothing ever listens here.
_NOWHERE = "127.63.255.254"


def boot_rack(rack: Rack, guests: Guests, identity_file: Path) -> dict[str, Guest]:
    """Make the rack's key, and return once every host accepts it."""
    key = asyncssh.generate_private_key("ssh-ed25519")
    identity_file.touch(mode=0o600)
    key.write_private_key(identity_file)
    key.write_public_key(identity_file.with_suffix(".pub"))
    config = {"user": {"name": rack.user}, "ssh_authorized_keys": [key.export_public_key().decode()]}
    user_data = f"#cloud-config\n{yaml.safe_dump(config)}"
    hosts = {
        name: guests.boot(name, rack.hardware, user_data, interface, boot_seconds=0)
        for name, interface in rack.interfaces.items()
    }
    for host in hosts.values():
        host.expose(guests.new_public_ip())
        host.wait_until_booted()
    return hosts


def known_hosts(hosts: Iterable[Guest], port: int) -> str:
    return "".join(f"[{host.public_ip}]:{port} {key}\n" for host in hosts for key in host.host_keys)


def ssh_config(hosts: Iterable[Guest], port: int, identity_file: Path, known_hosts_file: Path) -> str:
    rack = "".join(
        f"Host {host.name} {host.private_ip}\n"
        f"    HostName {host.public_ip}\n"
        f"    User {host.user}\n"
        f'    IdentityFile "{identity_file}"\n\n'
        for host in hosts
    )
    return (
        f"{rack}"
        "# Any other name may be a real host, which a stack under test must not reach.\n"
        "Host * !127.* !localhost !::1\n"
        f"    HostName {_NOWHERE}\n\n"
        "Host *\n"
        f"    Port {port}\n"
        f'    UserKnownHostsFile "{known_hosts_file}"\n'
        "    GlobalKnownHostsFile /dev/null\n"
        "    StrictHostKeyChecking accept-new\n"
    )
