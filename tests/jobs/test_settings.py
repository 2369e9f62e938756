import subprocess
from dataclasses import replace

import pytest

from fleet_provider.hosts.probe.rdma import read_rdma
from fleet_provider.hosts.scripts.compose import compose, parse_answer
from fleet_provider.model.probe_result import Address, Inventory
from fleet_provider.planning.jobs.env import RankLayout, rank_env
from fleet_provider.planning.jobs.job import Rank, Submission, assemble
from fleet_provider.planning.jobs.selection import choose
from fleet_provider.planning.nodes import nccl
from tests.support.snapshots import H100, IDLE, demand, fleet, probe

IPV4, LINK_LOCAL = "0000:" * 5 + "ffff:0a00:0001", "fe80:" + "0000:" * 6 + "0001"
GIDS = [(LINK_LOCAL, "IB/RoCE v1"), (LINK_LOCAL, "RoCE v2"), (IPV4, "IB/RoCE v1"), (IPV4, "RoCE v2")]
GIDS_6 = [*GIDS[:2], ("fd00:0001:" + "0000:" * 5 + "0001", "RoCE v2")]
RAILS = [f"rail{number}" for number in range(8)]


def card(layer, rate=400, gids=(), state="4: ACTIVE", driver="mlx5_core"):
    files = {"state": state, "link_layer": layer, "rate": f"{rate} Gb/sec (4X NDR)"}
    for index, (gid, kind) in enumerate(gids):
        files |= {f"gids/{index}": gid, f"gid_attrs/types/{index}": kind}
    return driver, files


@pytest.mark.parametrize(
    "cards, settings",
    [
        ({}, {}),
        ({"mlx5_0": card("InfiniBand", state="1: DOWN")}, {}),
        (
            {
                "a": card("InfiniBand"),
                "b": card("InfiniBand", 100),
                "c": card("InfiniBand"),
                "d": card("Ethernet"),
            },
            {"NCCL_IB_HCA": "=a,c"},
        ),
        (
            {"a": card("Ethernet", gids=GIDS), "b": card("Ethernet", 800, GIDS[:2])},
            {"NCCL_IB_HCA": "=a"},
        ),
        *(
            (
                {"front": card("Ethernet", rate, GIDS)} | dict.fromkeys(RAILS, card("Ethernet", gids=GIDS_6)),
                {"NCCL_IB_HCA": "=" + ",".join(RAILS), "NCCL_IB_ADDR_FAMILY": "AF_INET6"},
            )
            for rate in (100, 400)
        ),
        ({"a": card("Ethernet", gids=GIDS + GIDS_6)}, {"NCCL_IB_HCA": "=a"}),
        ({"a": card("Ethernet", gids=GIDS), "b": card("Ethernet", gids=GIDS[2:])}, {"NCCL_IB_HCA": "=a,b"}),
        ({"rdmap16s27": card("Unspecified", 100, driver="efa")}, {"FI_PROVIDER": "efa"}),
    ],
)
def test_the_fabric_is_read_from_the_kernels_files(tmp_path, cards, settings):
    for name, (driver, files) in cards.items():
        for path, text in files.items():
            file = tmp_path / "class" / name / "ports/1" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{text}\n")
        for folder in (tmp_path / driver, tmp_path / "class" / name / "device"):
            folder.mkdir(exist_ok=True)
        (folder / "driver").symlink_to(tmp_path / driver)
    script = compose(["probe"], ['show_rdma "$root"'], {"root": f"{tmp_path}/class"}, read_only=True)
    output = subprocess.run(["sh"], input=script.text, capture_output=True).stdout
    inventory = Inventory(1, 1, 1, rdma=read_rdma(parse_answer(script.mark, output)))
    assert nccl.derive(inventory, None) == settings


def test_the_socket_interface_is_the_one_with_the_internal_address():
    inventory = Inventory(1, 1, 1, (Address("eth10", "10.0.0.1", 24), Address("eth1", "10.1.0.1", 24)))
    assert nccl.derive(inventory, "10.0.0.1") == {
        "NCCL_SOCKET_IFNAME": "eth10",
        "GLOO_SOCKET_IFNAME": "eth10",
    }
    assert nccl.derive(inventory, "10.1.0.1") == {"NCCL_SOCKET_IFNAME": "=eth1", "GLOO_SOCKET_IFNAME": "eth1"}


def test_the_output_holds_what_all_nodes_agree_on_and_the_overrides():
    nodes = [{"A": "1", "B": "1", "C": "1", "D": "1"}, {"A": "1", "B": "2", "C": "1", "D": "1"}]
    assert nccl.shared(nodes, {"C": "", "D": "2"}) == {"A": "1", "D": "2"}


def test_a_rank_sees_its_own_gpus_and_the_fleets_overrides():
    env = {"A": "fleet", "B": "fleet", "CUDA_VISIBLE_DEVICES": "7", "NCCL_DEBUG": "WARN"}
    lab = fleet("a", IDLE, IDLE, blocks=4, env=env, nccl={"debug": "INFO", "socket_ifname": ""})
    wanted = demand(2, "3")
    defaults, given = rank_env(
        choose([lab], wanted), wanted, RankLayout("j", 20, ((0,), (1, 3))), 1, {"B": "job"}
    )
    expected = {"CUDA_VISIBLE_DEVICES": "2,3,6", "NODE_RANK": "1", "NNODES": "2", "MASTER_ADDR": "10.0.0.1"}
    assert (
        given.items()
        >= (expected | {"MASTER_PORT": "20", "A": "fleet", "B": "job", "NCCL_DEBUG": "INFO"}).items()
    )
    assert "NCCL_SOCKET_IFNAME" not in defaults | given


def test_amd_cards_are_made_visible_in_their_own_way():
    lab, wanted = fleet("a", probe(replace(H100, vendor="amd", name="MI300X")), blocks=8), demand(gpu="amd")
    assert (
        rank_env(choose([lab], wanted), wanted, RankLayout("j", 20, ((5,),)), 0, {})[1]["HIP_VISIBLE_DEVICES"]
        == "5"
    )


@pytest.mark.parametrize(
    "ranks, status, code, stragglers",
    [
        ([("exited", 0, 5), ("exited", 0, 6)], "succeeded", 0, 0),
        ([("exited", 0, 5)], "unknown", None, 0),
        ([("exited", 0, 5), ("running", None, None)], "running", None, 0),
        ([("lost", None, None), ("running", None, None)], "running", None, 1),
        ([("exited", 1, 9), ("exited", 7, 5)], "failed", 7, 0),
        ([("stopped", None, 4), ("exited", 7, 5)], "failed", 7, 0),
        ([("stopped", None, 4)], "failed", 1, 0),
        ([("exited", 1, 4), ("cancelled", None, 5)], "cancelled", 130, 0),
    ],
)
def test_a_job_of_two_ranks_takes_its_status_from_them(ranks, status, code, stragglers):
    submission = Submission("j", "ada", "train", 2, 1)
    (job,) = assemble(
        Rank(submission, n, "ml", phase, exit, 1, end) for n, (phase, exit, end) in enumerate(ranks)
    )
    assert (job.status, job.exit_code, len(job.stragglers)) == (status, code, stragglers)
