"""Separate hosts that root may change: each has a root file system of its own, and Debian's sshd with PAM.

Slurm, MUNGE and sudo are there as their packages leave them, and nothing but sshd runs. There is no systemd
and no cgroup tree. Root on a host cannot mount, and sees only /usr, /etc and PyTorch of this machine's files.
"""

import shutil
from pathlib import Path

import fleet_sandbox.guests
from fleet_sandbox.guests.devices import Devices
from fleet_sandbox.guests.hardware import Hardware
from tests.hosts_apart.machines import Lab, Machine
from tests.support.sshd import public_line, write_key

ADMIN, PLAIN = "ops", "plain"
"""Two logins that take the lab's key, as root does. The first has sudo."""

# The working folder becomes the root. Its usr and etc take the changes to this machine's.
_BOOT = """
packages=$1 shared=$2 gpus=$3; shift 3
mount --bind . .; cd "$PWD"
for folder in usr etc; do
    layers="lowerdir=$packages/$folder:/$folder,upperdir=$folder,workdir=.work/$folder"
    mount -t overlay -o "$layers" overlay $folder
done
mount --bind .local usr/local
mount --bind "$shared" shared
for kept; do mkdir -p ".$kept"; mount --bind -o ro "$kept" ".$kept"; done
mount -t proc proc proc; mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
for folder in run dev; do mount -t tmpfs -o mode=755 tmpfs $folder; done
mkdir run/sshd dev/pts; mkdir -m 1777 run/lock dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts; ln -s pts/ptmx dev/ptmx
for name in null zero full random urandom tty fd stdin stdout stderr; do cp -a /dev/$name dev; done
# Each is a null device of its own, which a job can open and lock, and which leads to no real card.
for name in $gpus; do mknod -m 666 "dev/nvidia$name" c 1 3; done
pivot_root . mnt; cd /; umount -l /mnt
if [ -e /first-boot ]; then sh -e /first-boot; rm /first-boot; fi
setpriv --bounding-set -sys_admin,-sys_boot,-sys_module,-sys_rawio,-sys_time,-mknod /usr/sbin/sshd -D -e &
"""

# What an installer and the packages' own scripts do.
_FIRST_BOOT = f"""
cp /usr/share/base-passwd/passwd.master /etc/passwd; cp /usr/share/base-passwd/group.master /etc/group
rm -f /etc/shadow /etc/gshadow /etc/subuid /etc/subgid; pwconv; grpconv
ldconfig
system() {{ useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin "$@"; }}
system sshd; system munge; system --uid 64030 slurm
mungekey --create
chown -R munge: /etc/munge /var/log/munge /var/lib/munge
chmod 700 /etc/munge /var/log/munge; chmod 711 /var/lib/munge
chown -R slurm: /var/lib/slurm /var/log/slurm
for login in {ADMIN} {PLAIN}; do
    useradd --create-home --shell /bin/bash $login
    cp -r /root/.ssh /home/$login; chown -R $login: /home/$login
done
echo '{ADMIN} ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/{ADMIN}; chmod 440 /etc/sudoers /etc/sudoers.d/*
# One would run this machine's scripts at each login, and the other needs a kernel that audits.
sed -i '/pam_motd\\|pam_loginuid/d' /etc/pam.d/sshd
"""
_FOLDERS = (
    "usr .work/usr .work/etc .local/bin .local/sbin dev home mnt opt proc run shared srv sys tmp"
    " var/spool var/tmp"
)
_NVIDIA_SMI = Path(fleet_sandbox.guests.__file__).with_name("standins") / "nvidia-smi.sh"


class Server(Machine):
    def __init__(self, lab, name, number, gpus):
        self.gpus = gpus
        super().__init__(lab, name, number)

    def home(self, user="root"):
        return self.root / ("root" if user == "root" else f"home/{user}")

    def run(self, command, user="root", key=None):
        """Returns what the command printed. It must succeed."""
        done = self.ssh(command, user, key)
        assert done.returncode == 0, f"{user}@{self.name}: {command}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def _boot(self):
        lab = self._lab
        devices = " ".join(["ctl", *map(str, range(self.gpus))] if self.gpus else [])
        python = (lab.packages / "bin/python").resolve().parents[1]
        kept = [lab.packages, *([] if python == Path("/usr") else [python])]
        return _BOOT, [lab.system_packages, lab.shared, devices, *kept]

    def _install(self):
        shutil.copytree(self._lab.system_packages / "var", self.root / "var")
        for folder in _FOLDERS.split():
            (self.root / folder).mkdir(parents=True)
            (self.root / folder).chmod(0o1777 if folder.endswith("tmp") else 0o755)
        for link in ("bin", "sbin", "lib", "lib64"):
            (self.root / link).symlink_to(f"usr/{link}")
        (self.root / "var/run").symlink_to("/run")
        (self.root / "var/lock").symlink_to("/run/lock")
        files = {
            "first-boot": _FIRST_BOOT,
            "root/.ssh/authorized_keys": public_line(self._lab.identity_file),
            "etc/hostname": self.name,
            # As Debian has it. No host knows another by name.
            "etc/hosts": f"127.0.0.1 localhost\n127.0.1.1 {self.name}",
            "etc/resolv.conf": "",
            "etc/machine-id": f"{self._number:032x}",
            "etc/environment": f"PATH=/usr/local/bin:/usr/bin:/bin:{self._lab.packages}/bin",
            "etc/ssh/sshd_config": "Include /etc/ssh/sshd_config.d/*.conf\n"
            f"ListenAddress {self.hostname}\nHostKey /etc/ssh/host_key\nUsePAM yes\nMaxStartups 100\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            "Subsystem sftp /usr/lib/openssh/sftp-server",
        }
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(f"{text}\n")
        self.host_key = public_line(write_key(self.root / "etc/ssh/host_key", "ed25519"))
        if self.gpus:
            self._install_gpus()

    def _install_gpus(self):
        """The sandbox's nvidia-smi. `devices` gives its cards faults and processes."""
        folder = self.root / "opt/gpus"
        folder.mkdir()
        hardware = Hardware(
            cpus=2, memory_gb=8, gpu_name="NVIDIA L4", gpu_count=self.gpus, gpu_memory_mib=23034
        )
        self.devices = Devices(folder, hardware)
        tool = self.root / "usr/bin/nvidia-smi"
        tool.parent.mkdir()
        tool.write_text(_NVIDIA_SMI.read_text().replace("$FLEET_SANDBOX_GUEST", "/opt/gpus"))
        tool.chmod(0o755)


class ServerLab(Lab):
    """`shared` is /shared on every host. The lab's ssh config logs in as ADMIN."""

    def __init__(self, directory, packages, system_packages):
        super().__init__(directory, packages, login=ADMIN)
        self.system_packages, self.shared = system_packages, directory / "shared"
        self.shared.mkdir()
        self.shared.chmod(0o1777)

    def add(self, name, gpus=0):
        return self._plug_in(Server(self, name, self._next_number(), gpus))

    def new_key(self, name):
        """Returns the private key's file, and the public key."""
        file = write_key(self.directory / f"{name}.key", "ed25519")
        return file, public_line(file)
