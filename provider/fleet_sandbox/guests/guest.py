"""One simulated machine."""

import asyncio
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import asyncssh

from fleet_sandbox.guests.accounts import install_accounts
from fleet_sandbox.guests.block_devices import BlockDevice
from fleet_sandbox.guests.cloud_init import Console, per_boot_scripts, run_script, start_units
from fleet_sandbox.guests.devices import Devices
from fleet_sandbox.guests.hardware import Hardware
from fleet_sandbox.guests.images import agent_makes_host_keys, install_image, is_google
from fleet_sandbox.guests.shell import Shell, StandIns
from fleet_sandbox.guests.sshd import Network, Sshd
from fleet_sandbox.guests.storage import MountFault, Storage
from fleet_sandbox.guests.user_data import FirstBoot, UserDataError, parse_user_data

_LOGIN_NAME = '#!/bin/sh\nif [ "$*" = -un ]; then echo "$USER"; else command -p id "$@"; fi\n'


class Guest(Devices):
    """Any thread may call its methods. Apart from booting, each has taken effect when it returns."""

    def __init__(
        self,
        network: Network,
        stand_ins: StandIns,
        directory: Path,
        *,
        name: str,
        hardware: Hardware,
        user_data: str,
        interface: str,
        boot_seconds: float,
        on_poweroff: Callable[[], object] | None,
        metadata: Mapping[str, str],
        variables: Mapping[str, str],
    ) -> None:
        variables = {**variables, "FLEET_SANDBOX_KEPT": " ".join(variables)}  # For the sudo stand-in.
        self._shell = Shell(directory, stand_ins.path(hardware.has_nvidia_gpus), variables)
        self.root = directory / "root"
        """Holds the files of its image and its user data, in place of this machine's own `/`."""
        install_image(self.root, hardware, metadata)
        self.published_host_keys: list[str] = []
        """The keys that it last gave to its cloud."""
        self.metadata = metadata
        super().__init__(directory, hardware)
        self.storage = Storage(directory, self._shell, hardware.local_ssds, is_google(metadata))
        self._write("identity", [(name, interface)])
        self._first_boot, self.boot_error = _read(user_data)
        self.name, self.hardware, self.directory = name, hardware, directory
        self.user, self.home, self.host_dir = self._first_boot.user, self._shell.home, self._shell.host_dir
        install_accounts(self.root, self.user)
        self.private_ip = interface.partition("/")[0]
        self.public_ip: str | None = None
        self.destroyed = False
        self.sshd = Sshd(network, name, self.user, self._shell)
        self._loop = network.loop
        self._boot_seconds = boot_seconds
        self._on_poweroff = on_poweroff
        self._console = Console(directory / "console")
        self._booting: asyncio.Task[None] | None = None
        self._booted = threading.Event()
        self._provisioned = self._sshd_started = self._down = False

    @property
    def console(self) -> str:
        return self._console.read()

    @property
    def host_keys(self) -> list[str]:
        return [self.sshd.key.export_public_key().decode().strip()]

    @property
    def booted(self) -> bool:
        """Whether it is running and its boot, user data included, has finished."""
        return self._booted.is_set()

    @property
    def command_log(self) -> list[str]:
        """Every use of a stand-in for a tool that changes a system, such as sudo, apt-get or mount."""
        log = self.directory / "commands.log"
        return log.read_text(errors="replace").splitlines() if log.exists() else []

    def wait_until_booted(self, timeout: float = 60) -> None:
        if self.boot_error is not None:
            raise UserDataError(f"{self.name} cannot boot: {self.boot_error}")
        if not self._booted.wait(timeout):
            raise TimeoutError(f"{self.name} did not boot in {timeout} s. Its console:\n{self.console}")

    def expose(self, public_ip: str | None) -> None:
        """Answer on this address from `Guests.new_public_ip`, or on none."""
        if public_ip is not None and not public_ip.startswith("127."):
            raise ValueError(f"A guest listens only on loopback, not on {public_ip}.")
        self.public_ip = public_ip
        self._loop.call(self._configure_sshd)

    def attach_disk(self, serial: str, device: BlockDevice) -> None:
        """It stays attached while the guest is stopped."""
        self.storage.attach(serial, device)

    def detach_disk(self, serial: str) -> None:
        """Pulls the disk, also from under a mount, which is then stale."""
        self.storage.detach(serial)

    def is_disk_mounted(self, serial: str) -> bool:
        return self.storage.is_disk_mounted(serial)

    def add_mount_fault(self, kind: MountFault, path: str) -> None:
        self.storage.add_fault(kind, path)

    def clear_mount_faults(self) -> None:
        self.storage.clear_faults()

    def start(self) -> None:
        self._loop.call(self._power_on)

    def stop(self, keep_local_ssds: bool = False) -> None:
        """End its connections and processes. Its files and host key stay."""
        self._loop.call(self._power_off)
        if not keep_local_ssds:
            self.storage.erase_local_ssds()

    def reboot(self) -> None:
        self.stop(keep_local_ssds=True)
        self.start()

    def power_off(self) -> None:
        """Shut down from within, and tell the cloud."""
        self.stop()
        if self._on_poweroff is not None and not self.destroyed:
            self._on_poweroff()

    def destroy(self) -> None:
        if not self.destroyed:
            self.destroyed = True
            self.stop()
            self._console.collect()
            shutil.rmtree(self.directory, ignore_errors=True)

    def go_down(self) -> None:
        """Drop off the network. Its processes go on."""
        self._down = True
        self._loop.call(self._configure_sshd)

    def come_back(self) -> None:
        self._down = False
        self._loop.call(self._configure_sshd)

    def change_host_key(self) -> None:
        self.sshd.key = asyncssh.generate_private_key("ssh-ed25519")

    def publish_new_host_key(self) -> None:
        """Do what Google's guest agent does on a first boot."""
        self.change_host_key()
        self.published_host_keys = self.host_keys

    def interrupt_console(self, text: str) -> None:
        """Have a kernel message land in the middle of this text, where the console first shows it."""
        self._console.interruptions.append(text)

    def hold_package_lock(self, held: bool = True) -> None:
        lock = self.directory / "package-lock"
        if held:
            lock.touch()
        else:
            lock.unlink(missing_ok=True)

    def refuse_sudo(self) -> None:
        """Its login is not root, and may not become root."""
        (self.directory / "no-sudo").touch()
        (self.directory / "bin").mkdir(exist_ok=True)
        (self.directory / "bin/id").write_text(_LOGIN_NAME)
        (self.directory / "bin/id").chmod(0o755)

    def remove_systemd(self) -> None:
        (self.directory / "no-systemd").touch()

    def _configure_sshd(self) -> None:
        self.sshd.configure(self._sshd_started and not self._down, self.public_ip)

    def _power_on(self) -> None:
        if self._booting is None and not self.destroyed:
            self._shell.powered = True
            self._booting = self._loop.spawn(self._boot())

    def _power_off(self) -> None:
        if self._booting is None:
            return
        self._booting.cancel()
        self._booting = None
        self._booted.clear()
        self._shell.powered = self._sshd_started = False
        self._configure_sshd()
        self._shell.end_processes()
        self.storage.unmount_all()
        self.end_all_work()
        self._clear_faults_of_this_boot()
        (self.directory / "stopping").unlink(missing_ok=True)

    async def _boot(self) -> None:
        self._console.power_on()
        (self.root / "proc").mkdir(parents=True, exist_ok=True)
        # A real first boot is over long before anyone logs in.
        self._write("root/proc/stat", [[f"btime {int(time.time()) - (0 if self._provisioned else 60)}"]])
        self._console.log("Cloud-init running 'init'")
        if self.boot_error is not None:
            self._console.log(f"Boot failed: {self.boot_error}")
            return
        if not self._provisioned and self._boot_seconds:
            # In a boot that takes time, a client can see the keys that an agent is about to replace.
            self.published_host_keys = self.host_keys
        await asyncio.sleep(self._boot_seconds)
        first, self._provisioned = not self._provisioned, True
        if first:
            keys = self.home / ".ssh/authorized_keys"
            keys.touch(mode=0o600)
            keys.write_text("".join(f"{key.strip()}\n" for key in self._first_boot.authorized_keys))
            for file in self._first_boot.files:
                file.write(self.root)
            if agent_makes_host_keys(self.root, self.metadata):
                self.change_host_key()
                self.published_host_keys = self.published_host_keys and self.host_keys
        self._sshd_started = True
        self._configure_sshd()
        await start_units(self.directory / "units", self._shell)
        scripts = dict.fromkeys(per_boot_scripts(self.root), "scripts_per_boot")
        # A restart that cuts this script short does not make cloud-init run it again.
        if first and self._first_boot.script is not None:
            (self.directory / "runcmd").write_text(self._first_boot.script)
            scripts[self.directory / "runcmd"] = "scripts_user"
        for script, module in scripts.items():
            await run_script(script, self.directory / "runcmd.log", module, self._shell, self._console)
        self._console.show_host_keys_once(f"{key} root@{self.name}" for key in self.host_keys)
        self.published_host_keys = self.published_host_keys or self.host_keys
        self._booted.set()


def _read(user_data: str) -> tuple[FirstBoot, str | None]:
    try:
        return parse_user_data(user_data), None
    except UserDataError as error:
        return FirstBoot(), str(error)
