"""A whole sandbox: two clouds, a rack, and the environment that leads to them."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from fleet_sandbox.aws import Aws
from fleet_sandbox.control import Control
from fleet_sandbox.environment import isolated_environment
from fleet_sandbox.faults import Faults
from fleet_sandbox.gcp import Gcp
from fleet_sandbox.guests import Guests
from fleet_sandbox.http import Server, Service
from fleet_sandbox.rack import boot_rack, known_hosts, ssh_config
from fleet_sandbox.world import WorldSource, load_world


class Sandbox:
    """Runs inside a `with` block, and leaves no process or file behind. Several can run at once."""

    def __init__(self, world: WorldSource = None) -> None:
        self.world = load_world(world)
        self.faults = Faults(self.world.faults)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self.faults.close)
            folder = TemporaryDirectory(prefix="fleet-sandbox-", ignore_cleanup_errors=True)
            self.directory = Path(stack.enter_context(folder))
            guests = Guests(self.directory / "guests", self.faults, self.world.boot_seconds)
            self.guests = stack.enter_context(guests)
            self._start_rack()
            self.aws = Aws(self.world.aws, self.faults, guests, self.directory / "disks")
            self.gcp = Gcp(self.world.gcp, self.faults, guests, self.directory / "disks")
            self._clouds: dict[str, Service] = {"aws": self.aws, "gcp": self.gcp}
            self.urls = {
                name: stack.enter_context(Server(cloud, self.faults)).url
                for name, cloud in self._clouds.items()
            }
            compute = "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"
            guests.variables[compute] = self.gcp.environment(self.urls["gcp"])[compute]
            control = Control(self.faults, guests, self._clouds, self.leftovers)
            self.urls["control"] = stack.enter_context(Server(control)).url
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def environment(self, base: Mapping[str, str] = os.environ) -> dict[str, str]:
        """`base`, with the user's real accounts hidden and every tool pointed at this sandbox."""
        variables = isolated_environment(base, self.directory)
        for name, cloud in self._clouds.items():
            variables |= cloud.environment(self.urls[name])
        return variables | {
            "PULUMI_FLEET_SSH_CONFIG": str(self.ssh_config),
            "PULUMI_FLEET_SANDBOX": self.urls["control"],
        }

    def leftovers(self) -> list[str]:
        """What clients made in either cloud, or in a rack host's PULUMI_FLEET_HOST_DIR, and left there."""
        in_clouds = [f"{name}: {each}" for name, cloud in self._clouds.items() for each in cloud.leftovers()]
        return in_clouds + [
            f"{name}: {path.relative_to(host.host_dir)}"
            for name, host in self.rack.items()
            for path in sorted(host.host_dir.rglob("*"))
            if path.is_symlink() or not path.is_dir()
        ]

    def _start_rack(self) -> None:
        self.identity_file = self.directory / "id_ed25519"
        self.known_hosts = self.directory / "known_hosts"
        self.ssh_config = self.directory / "ssh_config"
        self.rack = boot_rack(self.world.rack, self.guests, self.identity_file)
        hosts, port = self.rack.values(), self.guests.port
        self.known_hosts.write_text(known_hosts(hosts, port))
        self.ssh_config.write_text(ssh_config(hosts, port, self.identity_file, self.known_hosts))
