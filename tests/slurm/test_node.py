"""What runs on a node for Slurm, against the real daemons."""

import pytest

from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.schedulers.slurm.readiness import assess
from tests.slurm.servers import ADMIN, PLAIN
from tests.support.polling import eventually
from tests.support.slurm_nodes import BareCluster

FILES = "find /etc /var/*/* /run | grep -v '/sudo\\|-user-' | sort; cat /etc/hosts /etc/slurm/*.conf"
DAEMONS = "ps -eo stat=,comm= | grep -v ^Z | grep -o 'slurm[cds].*\\|munged' | sort"
# What a task of `srun` has, by node.
SHOW = "sh -c 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $NCCL_SOCKET_IFNAME ${NCCL_IB_HCA-none}'"


def endpoint(lab, server, user=ADMIN):
    return Endpoint(server.name, user=user, identity_file=str(lab.identity_file))


def refusal(call, *arguments, **options):
    with pytest.raises(HostError) as caught:
        call(*arguments, **options)
    return str(caught.value)


def test_nodes_join_and_leave_around_a_running_job_and_removal_leaves_nothing(lab):
    one, two, three = lab.add("one", gpus=2), lab.add("two", gpus=2), lab.add("three")
    one.run("echo '# an earlier one' >/etc/slurm/gres.conf")
    before = {server: server.run(FILES) for server in (one, two, three)}
    cluster = BareCluster()
    look = cluster.call("look", endpoint(lab, one))
    assert (look.is_installed, look.problems, look.holder, look.running) == (True, (), None, ())
    assert "cannot keep a job from opening GPUs" in look.warnings[0]
    assert one.run(FILES) == before[one]

    fabric = {"NCCL_SOCKET_IFNAME": "ib0", "NCCL_IB_HCA": "=mlx5_0"}
    cluster.install("lab-0", endpoint(lab, one), one.internal_ip, fabric)
    cluster.install("lab-1", endpoint(lab, two), two.internal_ip, {"NCCL_SOCKET_IFNAME": "eth1"})
    assert cluster.configure(state_dir="/shared/it's state") == ["lab-0", "lab-1"]
    eventually(lambda: cluster.states() == {"lab-0": "idle", "lab-1": "idle"})
    assert cluster.configure() == []
    assert two.run("cat /etc/pulumi-fleet/slurm/member", PLAIN) == "slurm-1 lab-1 worker lab-0 lab"
    assert two.run("getent hosts lab-0", PLAIN).split()[0] == one.internal_ip
    assert one.run("sinfo -hN -o %G").split() == ["gpu:l4:2"] * 2
    assert two.run("cat /etc/systemd/logind.conf.d/*").split() == ["[Login]", "RemoveIPC=no"]
    readable = "grep -rlsFf /tmp/key /etc /var/log /run /proc/[0-9]*/cmdline /proc/[0-9]*/environ || true"
    one.run(f"echo {cluster.config.key} >/tmp/key")
    assert one.run(readable, PLAIN) == ""

    # Each task has its own node's settings, unless the job has set one. Secrets reach only their owner.
    inside = f"srun {SHOW}; NCCL_SOCKET_IFNAME=own srun {SHOW}"
    (lab.shared / "job").write_text(f"#!/bin/sh\n{inside}\n")
    two.run("sbatch -N2 --gres=gpu:2 -o /shared/out /shared/job", PLAIN)
    ended = "grep -c JobState=COMPLETED /etc/pulumi-fleet/slurm/state/ended-jobs || true"
    eventually(lambda: one.run(ended, PLAIN) == "1")
    assert sorted((lab.shared / "out").read_text().splitlines()) == [
        *("lab-0 0,1 ib0 =mlx5_0", "lab-0 0,1 own =mlx5_0", "lab-1 0,1 eth1 none", "lab-1 0,1 own none")
    ]
    assert one.run("srun -w lab-0 env", PLAIN).splitlines().count("CUDA_VISIBLE_DEVICES=") == 1
    folder = "/var/tmp/pulumi-fleet-user-1000"
    text = "export TOKEN='a \\$b'\nexport LINES='x\nprint y'\nexport OWN=fleet\n"
    one.run(f'umask 077; mkdir {folder}; echo "{text}" >{folder}/env', ADMIN)
    ask = "OWN=job srun -w lab-0 sh -c 'echo \"$TOKEN,$LINES,$OWN\"'"
    assert (one.run(ask, ADMIN), one.run(ask, PLAIN)) == ("a $b,,job", ",,job")

    job = one.run("sbatch --parsable -w lab-1 --gres=gpu:1 -o /dev/null --wrap 'sleep 600'", PLAIN)
    status = f"scontrol show job {job} | grep -o 'JobState=[A-Z]*\\|Restarts=[0-9]*' | xargs"
    eventually(lambda: two.ssh("pgrep -fx 'sleep 600'").returncode == 0)
    pid = two.run("pgrep -fx 'sleep 600'")

    # One line cannot be parsed, one stops the controller, and one stops slurmd.
    assert "unrecognized key: Nonsense" in refusal(cluster.configure, extra=("Nonsense=1",))
    for line, words in [("PriorityType=priority/no", "priority/no"), ("TaskPlugin=task/no", "task/no")]:
        said = refusal(cluster.configure, extra=(line,))
        assert "the earlier one runs again" in said
        assert words in said
    assert cluster.configure() == []

    cluster.install("lab-2", endpoint(lab, three), three.internal_ip)
    cluster.configure(extra=("MinJobAge=77", "NodeName=lab-2 Feature=spare", "PartitionName=main MaxTime=90"))
    assert one.run("srun -C spare hostname", PLAIN) == "three"
    assert "77 sec" in one.run("scontrol show config | grep MinJobAge")
    cluster.call("remove", endpoint(lab, three))
    cluster.configure(nodes=cluster.config.nodes[:2], extra=())

    # After a power cut the controller does not start without its state, and with it has lost no job.
    one.stop()
    one.start()
    one.run('mv "/shared/it\'s state" /shared/away')
    assert "state has gone" in refusal(cluster.configure)
    one.run('mv /shared/away "/shared/it\'s state"')
    assert cluster.configure() == ["lab-0"]
    eventually(lambda: cluster.states() == {"lab-0": "idle", "lab-1": "mixed"})
    assert (one.run(status), two.run("pgrep -fx 'sleep 600'")) == ("JobState=RUNNING Restarts=0", pid)

    # Another cluster neither takes nor removes the node.
    rival = BareCluster("slurm-2")
    assert "another SlurmCluster has the node" in refusal(rival.call, "install", endpoint(lab, two))
    rival.call("remove", endpoint(lab, two))
    assert two.run(DAEMONS).split() == ["munged", "slurmd", "slurmstepd"]

    cluster.call("remove", endpoint(lab, one))
    two.run("sudo /etc/pulumi-fleet/slurm/control remove_slurm", ADMIN)
    assert two.ssh("pgrep -fx 'sleep 600'").returncode == 1
    for server, files in before.items():
        assert server.run(DAEMONS) == ""
        assert set(server.run(FILES).splitlines()) ^ set(files.splitlines()) == set()
    assert (lab.shared / "it's state/ended-jobs").exists()


def test_a_login_without_sudo_and_a_slurm_of_anothers_are_refused_untouched(lab):
    server, cluster = lab.add("theirs"), BareCluster()
    assert "needs sudo" in refusal(cluster.call, "install", endpoint(lab, server, PLAIN))
    server.run("echo ClusterName=theirs >/etc/slurm/slurm.conf")
    before = server.run(FILES)
    problems, _ = assess({"lab-0": cluster.call("look", endpoint(lab, server, PLAIN))})
    assert ["needs sudo" in problems[0], "/etc/slurm/slurm.conf exists" in problems[1]] == [True, True]
    assert "did not set up" in refusal(cluster.call, "install", endpoint(lab, server))
    cluster.call("remove", endpoint(lab, server))
    assert server.run(FILES) == before


def test_a_daemon_that_only_waits_for_a_slurm_conf_is_nobodys_slurm(lab):
    server = lab.add("waiting")
    server.run("cp /usr/bin/sleep /tmp/slurmd")

    def problems(start):
        pid = server.run(f"({start}) </dev/null >/dev/null 2>&1 & echo $!")
        eventually(lambda: server.run(f"cat /proc/{pid}/comm") == "slurmd")
        found = BareCluster().call("look", endpoint(lab, server)).problems
        server.run(f"kill {pid}")
        return " ".join(found)

    assert problems("exec /tmp/slurmd 600") == ""
    assert "slurmd is running" in problems(f"exec /tmp/slurmd 600 5<>/dev/tcp/{server.hostname}/22")
    assert "slurmd is running" in problems("exec -a 'slurmd --conf-server theirs' /tmp/slurmd 600")


def test_a_controller_that_comes_back_leaves_the_queue_to_the_one_that_took_over(lab):
    old, new, cluster = lab.add("old"), lab.add("new"), BareCluster()
    cluster.install("lab-0", endpoint(lab, old), old.internal_ip)
    cluster.configure(state_dir="/shared/handed-over")
    old.stop()
    cluster.install("lab-1", endpoint(lab, new), new.internal_ip)
    cluster.configure(nodes=cluster.config.nodes[1:], key="b" * 64)
    old.start()
    for daemon in ("munged", "slurmctld"):
        old.run(f"/etc/pulumi-fleet/slurm/control start_daemon {daemon}")
    eventually(lambda: old.run("cat /var/log/pulumi-fleet-slurm/slurmctld.out"))
    assert "waiting for" in old.run("cat /var/log/pulumi-fleet-slurm/slurmctld.out")
    assert "slurmctld" not in old.run(DAEMONS)


def test_a_job_that_died_with_the_controllers_node_frees_its_gpu(lab):
    node, cluster = lab.add("solo", gpus=1), BareCluster()
    cluster.install("lab-0", endpoint(lab, node), node.internal_ip)
    # With these, the controller doubts a job 12 s after its own start, instead of 80.
    cluster.configure(extra=("ResumeTimeout=1", "BatchStartTimeout=1", "HealthCheckInterval=1"))
    node.run("sbatch --no-requeue --gres=gpu:1 --wrap 'sleep 600'", PLAIN)
    eventually(lambda: node.run("pgrep -fx 'sleep 600' || true"))
    node.run("/etc/pulumi-fleet/slurm/control stop_daemon slurmctld")  # This saves the job's start.
    node.stop()
    node.start()
    cluster.configure()
    marks = "/run/pulumi-fleet-slurm"
    eventually(lambda: node.run(f"cat {marks}/first-check || true"))
    assert node.run("squeue -ho %T") == "RUNNING"

    # The node's own wait is skipped, until the controller's is over.
    eventually(
        lambda: not node.run(f"echo 0 >{marks}/first-check; rm -f {marks}/registered; sleep 2; squeue -h")
    )
    assert node.run("srun --gres=gpu:1 hostname", PLAIN) == "solo"
