"""A guest's first boot and its serial console, as cloud-init does and prints them."""

import asyncio
import os
import subprocess
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fleet_sandbox.guests.shell import Shell

_KERNEL_MESSAGE = "[   41.270913] nvidia-nvlink: Nvlink Core is being initialized\r\n"


class Console:
    def __init__(self, device: Path) -> None:
        self.text = ""
        self._device, self._collected, self._lock = device, 0, threading.Lock()
        self.interruptions: list[str] = []
        self._keys_shown = False
        self._powered_at = time.monotonic()

    def read(self) -> str:
        self.collect()
        text = self.text
        for cut in self.interruptions:
            half = len(cut) // 2
            text = text.replace(cut, f"{cut[:half]}{_KERNEL_MESSAGE}{cut[half:]}", 1)
        return text

    def power_on(self) -> None:
        self._powered_at = time.monotonic()

    def show_host_keys_once(self, keys: Iterable[str]) -> None:
        if not self._keys_shown:
            self._keys_shown = True
            self._print("-----BEGIN SSH HOST KEY KEYS-----", *keys, "-----END SSH HOST KEY KEYS-----")

    def _print(self, *lines: str) -> None:
        with self._lock:
            self.text += "".join(f"{line}\r\n" for line in lines)

    def collect(self) -> None:
        """Take in what services have written to the device."""
        with self._lock, suppress(FileNotFoundError):
            written = self._device.read_bytes()
            self.text += written[self._collected :].decode(errors="replace").replace("\n", "\r\n")
            self._collected = len(written)

    def log(self, message: str) -> None:
        prefix = f"[{time.monotonic() - self._powered_at:8.3f}] cloud-init[987]: "
        self._print(*(prefix + line.removesuffix("\r") for line in message.split("\n")))


async def start_units(units: Path, shell: Shell) -> None:
    for unit in await asyncio.to_thread(lambda: sorted(units.glob("*.service"))):
        command = ["/bin/sh", "-c", 'systemctl start "$0"', unit.name]
        await asyncio.to_thread(shell.start(command, "root", *[subprocess.DEVNULL] * 3).wait)


def per_boot_scripts(root: Path) -> list[Path]:
    found = root.glob("var/lib/cloud/scripts/per-boot/*")
    return sorted(file for file in found if file.is_file() and file.stat().st_mode & 0o100)


async def run_script(file: Path, log_file: Path, module: str, shell: Shell, console: Console) -> None:
    """A failure is logged and boot goes on. What the script leaves in the background does not hold it up."""
    script = await asyncio.to_thread(file.read_text, errors="replace")
    interpreter = script.partition("\n")[0].removeprefix("#!").strip().split(maxsplit=1)
    with log_file.open("ab") as sink, log_file.open("rb") as log:
        log.seek(sink.tell())
        try:
            output = sink.fileno()
            process = shell.start([*interpreter, os.fspath(file)], "root", subprocess.DEVNULL, output, output)
        except (OSError, ValueError) as error:
            console.log(f"Failed to run module {module}: {error}")
            return
        exited = asyncio.ensure_future(asyncio.to_thread(process.wait))
        pending, finished = b"", False
        while not finished:
            with suppress(TimeoutError):
                async with asyncio.timeout(0.1):
                    await asyncio.shield(exited)
            finished = exited.done()
            *lines, pending = (pending + log.read()).split(b"\n")
            for line in [*lines, pending] if finished and pending else lines:
                console.log(line.decode(errors="replace"))
    if process.returncode:
        console.log(f"Failed to run module {module}: exit status {process.returncode}")
