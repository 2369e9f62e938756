"""All the guests of one sandbox."""

import itertools
import os
import socket
from collections.abc import Callable, Iterator, Mapping
from ipaddress import IPv4Address
from pathlib import Path
from typing import Self

from fleet_sandbox.faults import Faults
from fleet_sandbox.guests.guest import Guest
from fleet_sandbox.guests.hardware import Hardware
from fleet_sandbox.guests.loop import Loop
from fleet_sandbox.guests.metadata import Metadata, variables
from fleet_sandbox.guests.shell import StandIns
from fleet_sandbox.guests.sshd import Network, Sshd
from fleet_sandbox.http import Server

_PUBLIC_ADDRESSES = IPv4Address("127.64.0.0")


class Guests:
    """Boots guests under `directory`, and finds the living ones by name or address."""

    def __init__(self, directory: Path, faults: Faults, boot_seconds: float = 0) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._boot_seconds = boot_seconds
        self._stand_ins = StandIns(directory)
        self._guests: dict[str, Guest] = {}
        self._numbers, self._addresses = itertools.count(1), itertools.count(1)
        # Holding the port on 127.0.0.1 keeps other sandboxes, which use the same addresses, off it.
        self._port_holder = socket.socket()
        self._port_holder.bind(("127.0.0.1", 0))
        self.port: int = self._port_holder.getsockname()[1]
        self._loop = Loop()
        self._network = Network(self._loop, faults, self.port, self._route)
        self._metadata = Server(Metadata(self._metadata_of))
        self.variables: dict[str, str] = {}
        """More for the environment of guests that boot from now on."""
        os.mkfifo(directory / "power")
        self._power = os.open(directory / "power", os.O_RDWR | os.O_NONBLOCK)
        self._loop.call(self._loop.events.add_reader, self._power, self._read_power_requests)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Guest]:
        return (guest for guest in list(self._guests.values()) if not guest.destroyed)

    def __getitem__(self, name_or_address: str) -> Guest:
        if (guest := self.get(name_or_address)) is None:
            raise KeyError(name_or_address)
        return guest

    def get(self, name_or_address: str) -> Guest | None:
        found = [
            guest for guest in self if name_or_address in (guest.name, guest.public_ip, guest.private_ip)
        ]
        return found[-1] if found else None

    def boot(
        self,
        name: str,
        hardware: Hardware,
        user_data: str,
        private_ip: str,
        on_poweroff: Callable[[], object] | None = None,
        *,
        boot_seconds: float | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Guest:
        """Returns at once. `private_ip` may carry a prefix length; `on_poweroff` gets a thread of its own."""
        number = str(next(self._numbers))
        guest = self._guests[number] = Guest(
            self._network,
            self._stand_ins,
            self._directory / number,
            name=name,
            hardware=hardware,
            user_data=user_data,
            interface=private_ip if "/" in private_ip else f"{private_ip}/20",
            boot_seconds=self._boot_seconds if boot_seconds is None else boot_seconds,
            on_poweroff=on_poweroff,
            metadata=metadata or {},
            variables=self.variables | variables(self._metadata.url, number),
        )
        guest.start()
        return guest

    def new_public_ip(self) -> str:
        """A loopback address that this sandbox has not handed out before."""
        return str(_PUBLIC_ADDRESSES + next(self._addresses))

    def close(self) -> None:
        self._loop.call(self._loop.events.remove_reader, self._power)
        for guest in self:
            guest.destroy()
        self._loop.close()
        os.close(self._power)
        self._port_holder.close()
        self._metadata.close()

    def _metadata_of(self, number: str) -> Mapping[str, str]:
        guest = self._guests.get(number)
        return guest.metadata if guest else {}

    def _route(self, name_or_address: str) -> Sshd | None:
        guest = self.get(name_or_address)
        return guest.sshd if guest else None

    def _read_power_requests(self) -> None:
        """The poweroff and reboot stand-ins each write one line: the verb and their guest's number."""
        for line in os.read(self._power, 65536).decode(errors="replace").splitlines():
            verb, _, number = line.partition(" ")
            if guest := self._guests.get(number):
                self._loop.events.run_in_executor(None, guest.reboot if verb == "reboot" else guest.power_off)
