"""`users` with real useradd, sudo and sshd."""

import pytest

from fleet_provider.errors import FleetError
from tests.hosts_apart.machines import FABRIC_NETWORK
from tests.support.commands import json_of, pulumi_fleet, share
from tests.support.deployment import Deployment
from tests.support.polling import eventually

_PATIENT = {"connect": 30, "probe": 60}


def test_people_join_work_leave_and_come_back(lab, start_slurm, tmp_path):
    one, two = lab.add("one", gpus=1), lab.add("two", gpus=1)
    (key1, public1), (key2, public2), (spare, public3) = map(lab.new_key, ("dev1", "dev2", "spare"))
    fleet = Deployment("lab")

    def up(hosts=("one", "two"), **users):
        config = {"hosts": list(hosts), "network": FABRIC_NETWORK}
        fleet.up(ssh_config=config, placement="cluster", users=users, timeouts=_PATIENT)

    def enters(host, name, key, command="true"):
        return host.ssh(command, name, key).returncode == 0

    with pytest.raises(FleetError, match="an account plain that we did not make"):
        up(plain=public1)
    with pytest.raises(FleetError, match="needs sudo"):
        up(["plain@one"], dev1=public1)

    up(dev1={"keys": [public1, public3], "sudo": True}, dev2=public2)
    uid = one.run("id -u", "dev2", key2)
    assert two.run("id -u", "dev2", key2) == uid
    assert one.run("sudo -n usermod -aG sudo dev1 && sudo -n id -un", "dev1", key1) == "root"
    assert not enters(one, "dev2", key2, "sudo -n true || ls ~dev1")
    assert not enters(one, "dev1", key2)

    # dev2 works through the launcher, adds a key of their own, and stays logged in.
    export = ["--from", share(tmp_path / "team.json", fleet, private_keys=False)]
    as_dev2 = [*export, "--user", "dev2", "--identity-file", key2]
    assert pulumi_fleet("run", *as_dev2, "--nodes", "2", "--", "id -un").stdout.count("dev2") == 2
    pulumi_fleet("run", *as_dev2, "--gpu", "1", "--detach", "--", "sleep 600")
    one.run(f"echo kept >file; echo '{public3}' >>.ssh/authorized_keys", "dev2", key2)
    one.run("trap '' TERM HUP; setsid sleep 600 >/dev/null 2>&1 &", "dev2", spare)
    assert one.run("pgrep -U dev2")

    up(dev1=public1)
    for host in (one, two):
        assert not enters(host, "dev2", key2)
        eventually(lambda host=host: not host.ssh("pgrep -U dev2 -r R,S,T", "root").stdout)
    assert not enters(one, "dev2", spare)
    assert not enters(one, "dev1", spare)
    assert one.run("! sudo -n true && id -Gn", "dev1", key1) == "dev1 video"
    assert json_of("queue", *export, "--all-users", "--active")["jobs"] == []

    # A link in a home leads only where its owner may write.
    one.run("mv .ssh keys; ln -s /root/.ssh .ssh", "dev1", key1)
    roots_keys = one.run("cat .ssh/authorized_keys")
    up(dev1=public1, dev2=public2)
    assert "On one, cannot set the keys of dev1" in str(fleet.log)
    assert one.run("cat .ssh/authorized_keys") == roots_keys
    assert one.run("cat file; id -u", "dev2", key2).split() == ["kept", uid]
    one.run("cd ~dev1; rm .ssh; mv keys .ssh")

    # A job that waits in Slurm would otherwise start after its owner has left.
    start_slurm(fleet.record)
    one.run("sbatch --begin=now+1hour --wrap true", "dev2", key2)
    up(dev1=public1)
    assert one.run("squeue --noheader") == ""

    fleet.destroy()
    assert not enters(two, "dev1", key1)
    assert one.run("cat ~dev2/file") == "kept"
    assert enters(one, "plain", None)
