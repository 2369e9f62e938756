from pathlib import Path

from tests.slurm.servers import ADMIN, PLAIN


def test_root_changes_only_its_own_host(lab):
    one, other = lab.add("one", gpus=2), lab.add("other")
    key, public = lab.new_key("only-here")
    one.run("sudo -n useradd -m only-here && sudo -n touch /usr/only-here /shared/for-all", ADMIN)
    one.run(f"cd ~only-here && mkdir .ssh && echo {public} >.ssh/authorized_keys")
    one.stop()
    one.start()
    assert one.run("id -un", "only-here", key) == "only-here"
    assert one.ssh("true", "only-here").returncode == 255
    assert other.run("ls /shared /usr/only-here; grep only-here /etc/passwd; true").split()[1:] == ["for-all"]
    assert "only-here" not in Path("/etc/passwd").read_text() and not Path("/usr/only-here").exists()
    assert "password is required" in one.ssh("sudo -n true", PLAIN).stderr
    assert one.run("ls /sys/fs/cgroup; mount -t tmpfs tmpfs /mnt || echo refused") == "refused"
    assert one.run("find /dev -type c -name 'nvidia[0-9]' | wc -l; nvidia-smi -L | wc -l").split() == [
        "2",
        "2",
    ]
