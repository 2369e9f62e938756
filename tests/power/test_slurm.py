"""Cloud nodes of a Slurm cluster, with a stand-in for its commands. tests/slurm has the real ones."""

import asyncio
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from fleet_provider.actions.shared_file import dump_fleets
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet
from fleet_provider.errors import FleetError
from fleet_provider.hosts import slurm_drain
from fleet_provider.hosts.jobs import HostJobs, Refusal
from fleet_provider.hosts.probe.slurm import read_slurm
from fleet_provider.hosts.scripts.compose import compose
from fleet_provider.hosts.scripts.run import run_script
from fleet_provider.lifecycle.cloud.power import reboot, stop
from fleet_provider.lifecycle.observe import observe
from fleet_provider.lifecycle.slurm_drains import before_job
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh
from tests.operating.helpers import invoke
from tests.power.test_idle_watcher import SLOWER, STOP, Nodes
from tests.support.commands import share
from tests.support.host_jobs import lease_request, submission
from tests.support.polling import eventually
from tests.support.power import AWS, Fleet

STAND_IN = Path(__file__).parents[1] / "support/slurm_standin.sh"
PARTS = ["held", "closing", "ledger", "slurm_work"]
GROWING = {**AWS, "name": "train", "updates": "extended"}


class Slurm:
    """The first guest has the controller."""

    def __init__(self, folder, guests):
        self.folder = folder
        self.set(jobs="", partition="up", nodes="")
        for num, guest in enumerate(guests):
            (guest.directory / "bin").mkdir(exist_ok=True)
            for name in ("scontrol", "squeue", "sinfo"):
                tool = guest.directory / "bin" / name
                tool.write_text(STAND_IN.read_text().replace("CONTROLLER", str(folder)))
                tool.chmod(0o755)
            mark = guest.root / "etc/pulumi-fleet/slurm/member"
            mark.parent.mkdir(parents=True)
            mark.write_text(f"slurm-1 train-{num} any train-0 train\n")

    def set(self, **files):
        for name, text in files.items():
            (self.folder / "new").write_text(text and f"{text}\n")
            (self.folder / "new").rename(self.folder / name)

    @property
    def drained(self):
        return {file.stem: file.read_text().strip() for file in self.folder.glob("*.reason")}


def join(connections, endpoint):
    script = compose(PARTS, ["join_slurm"], {"drain_program": slurm_drain.program()}, read_only=False)
    return run_script(connections, endpoint, script, 30)


def on_slurm(sandbox, folder, fleet):
    async def main():
        async with open_ssh(fleet.record.spec, fleet.record.pins) as ssh:
            for login in endpoints(fleet.record).values():
                await join(ssh.connections, login)

    slurm = Slurm(folder, [fleet.guest(sandbox, num) for num in range(len(fleet.instances))])
    asyncio.run(main())
    return slurm


@pytest.mark.parametrize(
    ("used", "cards"),
    [
        ("gpu:l4:3(IDX:0,2-3)", (0, 2, 3)),
        ("gpu:l4:0(IDX:N/A)", ()),
        ("gpu:a:1(IDX:1),gpu:b:1(IDX:4)", (1, 4)),
    ],
)
def test_the_cards_that_slurm_has_given_out_are_read(used, cards):
    answer = {"slurm-member": ["a-1 a-0"], "slurm.start": [""], "slurm.exit": ["0"]}
    assert read_slurm(answer | {"slurm": [f"GresUsed={used}"]}).gpus == cards


def test_slurm_the_launcher_and_ray_never_share_a_node(sandbox, tmp_path):
    nodes = Nodes(sandbox, "aws", 1)
    Slurm(tmp_path, nodes.guests)
    for held, rival in (("shared/leases/0badf00d", "a job of"), ("user-1/ray-0badf00d", "Ray runs")):
        folder = nodes.guests[0].host_dir / held
        with (
            nodes.session(0, f"mkdir -p {folder} && exec 3<{folder} && flock 3"),
            pytest.raises(FleetError, match=f"Slurm cannot start, as {rival}"),
        ):
            nodes.on(0, join)
    nodes.on(0, join)
    refusal = nodes.on(0, lambda way, login: HostJobs(way, 30).lease(login, submission(), lease_request()))
    assert refusal == Refusal("it belongs to Slurm, which hands out its GPUs")
    ray = compose(["held", "ray"], ["choose_python"], {}, read_only=True)
    with pytest.raises(FleetError, match="Ray cannot start, as Slurm"):
        nodes.on(0, lambda *way: run_script(*way, ray, 30))


def test_the_gate_refuses_for_jobs_and_for_the_controller_and_leaves_nothing_drained(sandbox, tmp_path):
    fleet = Fleet(GROWING)
    slurm = on_slurm(sandbox, tmp_path, fleet)
    file = share(tmp_path / "fleet.json", fleet)
    assert "2 in Slurm, which alone" in invoke("run", "--from", file, "--", "true", code=1).stderr
    slurm.set(jobs="7 dev1 R train-1")
    with pytest.raises(FleetError, match="train-1: Slurm job 7 of dev1"):
        fleet.do(reboot.reboot, 1, force=False)
    slurm.set(jobs="")
    with pytest.raises(FleetError, match="train-0 runs Slurm's controller"):
        fleet.do(stop.remove, 0, force=False)
    slurm.set(jobs="8 dev1 PD")
    with pytest.raises(FleetError, match="train-0: Slurm's controller, with 1 job"):
        fleet.destroy()
    assert slurm.drained == {}
    fleet.stop(1)
    assert list(slurm.drained) == ["train-1"]
    invoke("start", "train:1", "--from", file)
    assert slurm.drained == {}


def test_a_start_gives_slurm_no_node_that_was_cordoned_or_is_still_behind_on_access(sandbox, tmp_path):
    fleet = Fleet(GROWING, nodes=3)
    slurm = on_slurm(sandbox, tmp_path, fleet)
    fleet.stop(1)
    fleet.stop(2)
    record = replace(
        fleet.record, nodes=(*fleet.record.nodes[:2], replace(fleet.record.nodes[2], access_due=7))
    )
    file = tmp_path / "fleet.json"
    file.write_text(
        dump_fleets([SavedFleet(fleet.stack, record, slurm_controller="train-0")], private_keys=True)
    )
    invoke("cordon", "train:1", "--reason", "fan", "--from", file)
    assert slurm.drained["train-1"].startswith("pulumi-fleet, until a refresh: cordoned by")
    invoke("start", "train:1", "--from", file)
    assert slurm.drained["train-1"].endswith(": fan")
    assert "has yet to lose access" in slurm.drained["train-2"]
    invoke("uncordon", "train:1", "--from", file)
    assert list(slurm.drained) == ["train-2"]


def test_a_running_node_that_is_behind_on_access_loses_it_or_is_drained_before_a_job(sandbox, tmp_path):
    fleet = Fleet(GROWING)
    slurm, record = on_slurm(sandbox, tmp_path, fleet), fleet.record

    def submit(revoked):
        nodes = (record.nodes[0], replace(record.nodes[1], access_due=7))
        seen = asyncio.run(observe(replace(record, nodes=nodes, revoked=revoked), fleet.log))
        asyncio.run(before_job(seen, fleet.log))

    # This state does not say whose access it was.
    submit(record.revoked)
    assert slurm.drained == {"train-1": "pulumi-fleet: it has yet to lose access that was taken away"}
    submit(replace(record.revoked, at=7))
    assert slurm.drained == {}
    assert (fleet.guest(sandbox, 1).root / "etc/pulumi-fleet/revoked").read_text() == "7\n"


def test_the_health_check_follows_no_link_and_a_dead_writer_does_not_close_a_busy_queue(sandbox, tmp_path):
    fleet = Fleet(GROWING, nodes=1)
    slurm, guest = on_slurm(sandbox, tmp_path, fleet), fleet.guest(sandbox, 0)
    shared, private = guest.host_dir / "shared", tmp_path / "private"

    def check():
        subprocess.run([guest.root / "etc/pulumi-fleet/slurm/drain"], check=True, timeout=60)
        return (tmp_path / "partition").read_text().strip()

    private.mkdir()
    (private / "cordon").write_text(" by root\n")
    (shared / "cordon").symlink_to(private / "cordon")
    (shared / "leases/closing-slurm").rmdir()
    (shared / "leases/closing-slurm").symlink_to(private)
    check()
    assert subprocess.run(["flock", "-n", private, "true"]).returncode == 0
    assert subprocess.run(["flock", "-n", shared / "leases/closing-slurm", "true"]).returncode == 1
    assert slurm.drained == {"train-0": "pulumi-fleet: cordoned"}

    mark = shared / "leases/closing-a1"
    mark.mkdir()
    with subprocess.Popen(["flock", mark, "cat"], stdin=subprocess.PIPE):
        slurm.set(jobs="7 dev1 PD")
        eventually(lambda: check() == "drain")
        os.utime(mark, (0, 0))
        assert check() == "up"
        slurm.set(jobs="")
        assert check() == "drain"
    assert check() == "up"


def test_a_shrink_drains_a_worker_and_picks_the_same_one_again_after_a_time_out(sandbox, tmp_path):
    fleet = Fleet(GROWING, nodes=3)
    slurm = on_slurm(sandbox, tmp_path, fleet)
    slurm.set(jobs="7 dev1 R train-1\n8 dev1 R train-2\n9 dev1 PD")
    fleet.guest(sandbox, 2).start_container("of-job-8", {"pulumi-fleet": "x"})
    with pytest.raises(FleetError, match=r"(?s)still in use after .*train-2: Slurm job 8"):
        fleet.up(**GROWING, timeouts={"drain": 0.1})
    assert slurm.drained == {"train-2": "pulumi-fleet: cordoned by pulumi up: it is to leave the fleet"}
    with ThreadPoolExecutor() as pool:
        fleet.log.statuses.clear()
        update = pool.submit(fleet.up, **GROWING)
        eventually(lambda: "waiting for Slurm's jobs on train-2" in fleet.log.statuses)
        slurm.set(jobs="7 dev1 R train-1\n9 dev1 PD")
        fleet.guest(sandbox, 2).end_container("of-job-8")
        update.result()
    assert [one["num"] for one in fleet.instances] == [0, 1]


def test_idle_nodes_wait_for_the_queue_and_the_controller_for_the_others(sandbox, tmp_path):
    nodes = Nodes(sandbox, "aws", 4)
    slurm = Slurm(tmp_path, nodes.guests[:2])
    slurm.set(jobs="9 dev1 PD", nodes="train-0 idle\ntrain-1 idle")
    for num in (0, 1):
        nodes.on(num, join)
        nodes.install(num, STOP)
    nodes.install(2, SLOWER)
    nodes.reach(2, "stopped")
    assert nodes.states()[:2] == ["running"] * 2
    slurm.set(jobs="")
    nodes.reach(1, "stopped")
    nodes.install(3, SLOWER)
    nodes.reach(3, "stopped")
    assert (nodes.states()[0], list(slurm.drained)) == ("running", ["train-1"])
    slurm.set(nodes="train-0 idle\ntrain-1 drain*")
    nodes.reach(0, "stopped")
    assert (tmp_path / "partition").read_text() == "drain\n"
