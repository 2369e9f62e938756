"""A QEMU guest that takes the place of a simulated host behind one of the sandbox's instances.

Its only links are a loopback port that is forwarded to its sshd, and any that a test forwards from it.
"""

import subprocess
import threading
from pathlib import PurePosixPath

from tests.vm import guest_files

_KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rw console=ttyS0 loglevel=4 net.ifnames=0 mitigations=off cryptomgr.notests "
    "no_timer_check tsc=reliable systemd.default_timeout_start_sec=900 "
    f"systemd.setenv=AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:{guest_files.METADATA_PORT}"
)


class QemuGuest:
    def __init__(
        self, image, folder, port, on_poweroff, files, links=guest_files.LINKS, devices=(), network=""
    ):
        """`devices` are more arguments of QEMU, and `network` more options of its network."""
        self._devices, self._network = devices, network
        self._image, self._folder, self._port, self._on_poweroff = image, folder, port, on_poweroff
        self._process = None
        self.public_ip = None
        self.destroyed = False
        folder.mkdir()
        (folder / "console").touch()
        subprocess.run(["cp", "--sparse=always", image / "disk", folder / "disk"], check=True)
        self._add(files, links)

    @property
    def console(self):
        return (self._folder / "console").read_bytes().decode(errors="replace")

    @property
    def is_on(self):
        return self._process is not None

    def start(self):
        command = [
            *("qemu-system-x86_64", "-accel", "tcg", "-machine", "q35", "-m", "1024", "-nodefaults"),
            *("-display", "none", "-monitor", "stdio"),
            *("-kernel", self._image / "kernel", "-append", _KERNEL_OPTIONS),
            *("-drive", "file=disk,format=raw,if=none,id=root,cache=unsafe"),
            *("-device", "nvme,drive=root,serial=root"),
            *("-chardev", "file,id=console,path=console,append=on", "-serial", "chardev:console"),
            *(
                "-netdev",
                f"user,id=net,restrict=on{self._network}",
                "-device",
                "virtio-net-pci,netdev=net,romfile=",
            ),
            *("-device", "virtio-rng-pci"),
            *self._devices,
        ]
        self.public_ip = None
        self._process = subprocess.Popen(
            command, cwd=self._folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0
        )
        threading.Thread(target=self._await_poweroff, args=[self._process], daemon=True).start()

    def expose(self, public_ip):
        self.public_ip = public_ip
        if public_ip and self._process:
            assert public_ip.startswith("127.")
            self.tell_monitor(f"hostfwd_add tcp:{public_ip}:{self._port}-:22")

    def tell_monitor(self, command):
        self._process.stdin.write(f"{command}\n".encode())

    def stop(self, keep_local_ssds=False):
        process, self._process = self._process, None
        if process:
            process.kill()
            process.communicate()

    def destroy(self):
        self.destroyed = True
        self.stop()
        (self._folder / "disk").unlink(missing_ok=True)

    def _await_poweroff(self, process):
        process.wait()
        if process is self._process:
            self._on_poweroff()

    def _add(self, files, links):
        """Writes on the disk without mounting it."""
        folders = {str(folder) for path in (*files, *links) for folder in PurePosixPath(path).parents}
        commands = [f"mkdir {folder}" for folder in sorted(folders) if self._lacks(folder)]
        for number, (path, content) in enumerate(files.items()):
            source = self._folder / f"file-{number}"
            source.write_bytes(content if isinstance(content, bytes) else content.encode())
            source.chmod(0o755 if "/bin/" in path else 0o644)
            commands += [f"rm {path}", f"write {source.name} {path}"]
        commands += [f"symlink {path} {target}" for path, target in links.items()]
        self._debugfs("-w", "-f", "-", input="\n".join(commands))

    def _lacks(self, path):
        return not self._debugfs("-R", f"stat {path}")

    def _debugfs(self, *options, **more):
        command = ["debugfs", *options, "disk"]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, check=True, **more)
        return done.stdout
