"""What a SlurmCluster refuses, and how it follows nodes that fail, on real Slurm."""

import asyncio
import re

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.schedulers.cluster import on_fleet
from fleet_provider.schedulers.slurm import lifecycle
from fleet_provider.schedulers.slurm.decisions import Cluster
from tests.hosts_apart.machines import FABRIC_NETWORK
from tests.ray.clusters import SlurmDeployment
from tests.support.deployment import Deployment

MARK = "etc/pulumi-fleet/slurm/member"


def fleet_of(*hosts, **fields):
    ssh_config = {"hosts": [host.name for host in hosts], "network": FABRIC_NETWORK}
    return {"name": "lab", "placement": "cluster", "ssh_config": ssh_config, **fields}


def test_a_first_preview_checks_the_hosts_of_a_fleet_that_is_yet_to_be_made(lab, stack):
    good, foreign, old = (lab.add(name, gpus=1) for name in ("good", "foreign", "old"))
    foreign.run("mkdir -p /etc/slurm && echo ClusterName=theirs >/etc/slurm/slurm.conf")
    old.run("cd /usr/sbin && rm slurmd && printf '#!/bin/sh\\necho slurm 21.08.5' >slurmd && chmod +x slurmd")

    def preview(*hosts, fails):
        fleet = fleet_of(ssh_config={"hosts": list(hosts), "network": FABRIC_NETWORK})
        stack.program(f"from pulumi_fleet import *\nSlurmCluster('slurm', fleet=Fleet('lab', **{fleet!r}))")
        return " ".join(stack.preview(fails=fails).split())

    said = preview({"hostname": "good", "user": "plain"}, "foreign", "old", fails=True)
    assert re.search(r"On \S*good, Slurm needs sudo", said)
    assert "On foreign, there is a Slurm that pulumi-fleet did not set up" in said
    assert re.search(r"mixed versions of Slurm: 22.05 on .*; 21.08 on old", said)
    said = preview("good", fails=False)
    assert "it uses the Slurm 22.05 that is already on good" in said
    assert "On good, Slurm cannot keep a job from opening GPUs" in said
    assert not any((host.root / MARK).exists() for host in (good, foreign, old))


def test_it_comes_up_whole_or_not_at_all_follows_failures_and_keeps_its_jobs(lab):
    one, two = lab.add("one", gpus=1), lab.add("two", gpus=1)
    fleet, slurm = Deployment(), SlurmDeployment("slurm")
    fleet.up(**fleet_of(one, two))
    with pytest.raises(FleetError, match="NoSuchKey"):
        slurm.up(fleet.record, extra_conf=["NoSuchKey=1"])
    assert not (one.root / MARK).exists() and not (two.root / MARK).exists()

    assert slurm.up(fleet.record) == "create" and slurm.statuses == ["alive", "alive"]
    assert slurm.up(fleet.record) == "none"
    with pytest.raises(FleetError, match="another SlurmCluster has the node"):
        SlurmDeployment("second").up(fleet.record)

    one.run("cd /shared && sbatch -w lab-0 --gres=gpu:1 --wrap 'sleep 600'", user="ops")
    one.run("scontrol update nodename=lab-1 state=drain reason='a new fan'")
    with pytest.raises(FleetError, match="Slurm's queue has 1 job"):
        slurm.destroy()
    two.stop()
    assert slurm.up(fleet.record, extra_conf=["MaxArraySize=77"]) == "update"
    assert slurm.statuses == ["alive", "unreachable"]
    two.start()
    assert slurm.refresh() == ["alive", "dead"]
    assert slurm.up(fleet.record, extra_conf=["MaxArraySize=77"]) == "update"
    assert (slurm.statuses, slurm.cluster.members[1].reason) == (["alive", "drained"], "a new fan")
    assert "MaxArraySize=77" in two.run("cat /etc/slurm/slurm.conf")
    assert two.run("squeue -ho %T").split() == ["RUNNING"]

    one.run("scancel --user ops; while squeue -h | grep -q .; do sleep 0.2; done")
    slurm.destroy()
    assert not (one.root / MARK).exists() and not (two.root / MARK).exists()
    fleet.destroy()


def test_a_queue_on_a_shared_folder_outlives_a_forced_replace(lab):
    """It calls the lifecycle, since a fleet can mount nothing on these hosts."""
    host, fleet = lab.add("only", gpus=1), Deployment()
    fleet.up(**fleet_of(host))

    def create(key):
        spec = Cluster.load_spec({"state_dir": "/shared/queue"})
        empty = Cluster.new(fleet.record.desired.owner, spec, fleet.record, key * 64)
        return asyncio.run(lifecycle.update(empty, on_fleet(empty, fleet.record), Silent(), forced=False))

    first = create("a")
    for _ in range(2):
        host.run("cd /shared && sbatch --gres=gpu:1 --wrap 'touch began; sleep 600'", user="ops")
    host.run("timeout 30 sh -c 'until [ -e /shared/began ]; do sleep 0.2; done'")
    asyncio.run(lifecycle.delete(first, Silent(), forced=True))
    assert create("b").members[0].status == "alive"
    assert re.findall(r"Restarts=(\d)", host.run("scontrol show job")) == ["1", "0"]
