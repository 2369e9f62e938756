"""Each card is itself, and is free unless something holds it. These go from the tools to a job's mask."""

from dataclasses import replace
from itertools import combinations, count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet_provider.model.nodes import Node
from fleet_provider.model.probe_result import Lease
from fleet_provider.planning.jobs.env import RankLayout, rank_env
from fleet_provider.planning.jobs.gpu_fit import fit, visible_cards
from fleet_provider.planning.jobs.selection import NoRoom, choose
from fleet_provider.planning.nodes import nccl
from fleet_provider.planning.nodes.free_gpus import GpuCount, count_by_model, count_gpus
from fleet_provider.planning.nodes.hardware import with_probe
from fleet_provider.planning.nodes.in_use import node_use
from fleet_provider.planning.nodes.ssh_hosts import new_nodes
from fleet_provider.spec import load_spec
from tests.support.gpu_tools import A40, T400, amd_smi, nvidia_smi, probed, tool
from tests.support.snapshots import CLAIM, IDLE, cloud, demand, fleet, node, probe

SPLIT = "NVIDIA A100-SXM4-80GB, 81920, [Insufficient Permissions], [N/A]"
WHOLE = "NVIDIA A100-SXM4-80GB, 81920, 0, 0"


@pytest.fixture
def look(tmp_path):
    numbers = count()

    def look(**tools):
        files = {f"bin/{name}-smi": script for name, script in tools.items()}
        return replace(probed(tmp_path / str(next(numbers)), files), claim=CLAIM)

    return look


def enrolled(seen, blocks=1):
    return with_probe(Node(0, "ssh", "a", 22, blocks=blocks), seen)


def job_env(seen, gpu=None, blocks=1):
    """Returns the variables of a job on the first blocks that it may lease, or None if it has no room."""
    lab, wanted = fleet("a", seen), demand(gpu=gpu)
    lab = replace(lab, record=replace(lab.record, nodes=(enrolled(seen, blocks),)))
    try:
        choice = choose([lab], wanted)
    except NoRoom:
        return None
    (free,) = choice.free_nodes
    return rank_env(choice, wanted, RankLayout("j", 20, (free.candidates[: free.count],)), 0, {})[1]


def mask(seen, gpu=None, blocks=1, runtime="CUDA"):
    env = job_env(seen, gpu, blocks)
    return env and env[f"{runtime}_VISIBLE_DEVICES"]


@pytest.mark.parametrize("blocks", [1, 3])
def test_a_job_on_mixed_cards_gets_those_that_it_asked_for(look, blocks):
    seen = look(nvidia=nvidia_smi(T400, A40, A40))
    expected = {"A40:2": "1,2", "T400": "0", "2": "1,2", "40GB..:2": "1,2", "3": "0,1,2", None: "0,1,2"}
    expected |= {"A40:3": None, "T400:2": None, "T400,A40:3": "0,1,2", "0": ""}
    assert {gpu: mask(seen, gpu, blocks) for gpu in expected} == expected
    assert mask(seen, {"total_memory": "90GB.."}, 3) == "1,2"


def test_a_mixed_host_keeps_its_models_while_it_is_unseen_or_lacks_a_card(look):
    saved = enrolled(look(nvidia=nvidia_smi(T400, A40, A40)))
    assert (saved.gpu_name, saved.gpu_count, saved.gpus_by_model) == ("A40", 3, {"T400": 1, "A40": 2})
    short = look(nvidia=nvidia_smi(T400, A40))
    for seen in (None, short):
        assert count_by_model(saved, seen) == {"T400": GpuCount(1, 0, 1), "A40": GpuCount(2, 0, 2)}
    assert with_probe(saved, short).gpus_by_model == saved.gpus_by_model


def test_a_process_on_one_model_leaves_the_other_free(look):
    seen = look(nvidia=nvidia_smi(T400, A40, A40, apps=["GPU-0, 7, firefox, 300"]))
    assert [mask(seen, gpu) for gpu in ("A40:2", "nvidia", "T400", None)] == ["1,2", "1,2", None, None]


def test_cards_of_one_name_differ_by_their_memory(look):
    seen = look(nvidia=nvidia_smi("NVIDIA A100-PCIE-40GB, 40960, 0, 0", WHOLE))
    assert [mask(seen, gpu) for gpu in ("A100:40GB", "A100:80GB", "A100:80GB:2")] == ["0", "1", None]


@settings(derandomize=True, max_examples=60)
@given(
    st.lists(st.sampled_from(["H100", "T4"]), min_size=8, max_size=8),
    st.sampled_from([1, 2, 4]),
    st.integers(1, 5),
)
def test_whichever_candidates_are_leased_hold_the_cards_of_the_request(names, blocks, wanted):
    seen = probe(cards={index: {"name": name} for index, name in enumerate(names)})
    host, gpu = node(blocks=blocks), demand(gpu=f"T4:{wanted}").gpu
    found = fit(gpu, host, seen)
    assert bool(found) == (names.count("T4") >= wanted)
    for leased in combinations(found.candidates, found.count) if found else ():
        cards = visible_cards(gpu, host, seen, leased)
        assert [(card.name, card.index * blocks // 8 in leased) for card in cards] == [("T4", True)] * wanted


def test_a_split_card_is_offered_as_its_slices(look):
    seen = look(nvidia=nvidia_smi(SPLIT, WHOLE, mig={0: ["3g.40gb", "1g.10gb", "1g.10gb"]}))
    host = enrolled(seen)
    assert (host.gpu_count, host.gpus_by_model) == (2, {"MIG-3g.40gb": 1, "MIG-1g.10gb": 2, "A100": 1})
    assert count_gpus(host, seen) == GpuCount(4, 4, 0)
    expected = {"A100": "GPU-1", "1": "GPU-1", None: "GPU-1", "A100:2": None, "2": None, "10GB": "MIG-0-1"}
    expected |= {"MIG-1g.10gb:2": "MIG-0-1,MIG-0-2", "3G.40GB": "MIG-0-0", "MIG-1g.20gb": None}
    assert {gpu: mask(seen, gpu) for gpu in expected} == expected
    assert with_probe(host, look(nvidia=nvidia_smi(WHOLE, WHOLE))) == replace(host, gpu_models={})


def test_a_split_card_is_not_offered_whole_on_a_cloud_node_either(look):
    seen = look(nvidia=nvidia_smi(SPLIT, *[WHOLE] * 7, mig={0: ["7g.80gb"]}))
    assert choose([cloud("a", seen)], demand(gpu="H100:7"))
    with pytest.raises(NoRoom):
        choose([cloud("a", seen)], demand(gpu="H100:8"))


@pytest.mark.parametrize(
    "profiles, apps", [([], []), (["1g.10gb"], ["GPU-0, 7, a, 9"]), (["1g.10gb"], ["MIG-0-0, 7, a, 9"])]
)
def test_a_split_card_is_not_free_without_a_slice_or_with_a_process(look, profiles, apps):
    seen = look(nvidia=nvidia_smi(SPLIT, WHOLE, mig={0: profiles}, apps=apps))
    assert count_gpus(enrolled(seen), seen) == GpuCount(2, 1, 0)
    assert (mask(seen, "1", 2), mask(seen, "10GB", 2)) == ("GPU-1", None)


@pytest.mark.parametrize("order", [{"hip_ids": [1, 0]}, {"nodes": [9, 2]}])
def test_amd_cards_are_named_in_hips_order(look, order):
    seen = look(amd=amd_smi(2, [(0, 7, "python3", 9000), (1, 7, "python3", 0)], **order))
    assert (mask(seen, "1", 2, "HIP"), mask(seen, "1", 2), mask(seen, "2", 2)) == ("0", "0", None)


def test_rocm_smi_gives_the_order_and_each_cards_holders(look):
    header = "device,VRAM Total Memory (B),VRAM Total Used Memory (B),Card Series,Node ID"
    rows = [f"card{index},68702699520,11000000,AMD Instinct MI210,{num}" for index, num in enumerate([5, 4])]
    apps = '{"system": {"PID7": "python3, 1, 1048576, 0, 0", "PID8": "gpuagent, 0, 0, 0, 0"}}'
    pids = "PID 7 is using 1 DRM device(s):\n0 \nPID 8 is using 0 DRM device(s)"
    seen = look(rocm=tool({"*--csv": "\n".join([header, *rows]), "*--json": apps, "--showpidgpus": pids}))
    assert (mask(seen, "1", 2, "HIP"), mask(seen, "2", 2)) == ("0", None)


def test_a_host_with_two_vendors_shows_a_job_only_its_own_cards(look):
    seen = look(nvidia=nvidia_smi(A40, A40), amd=amd_smi(2, [(0, 7, "python3", 9000)]))
    assert count_by_model(enrolled(seen), seen) == {"A40": GpuCount(2, 2, 0), "MI300X": GpuCount(2, 1, 0)}

    def masks(gpu):
        env = job_env(seen, gpu, 4)
        return env and [env.get(f"{runtime}_VISIBLE_DEVICES") for runtime in ("CUDA", "HIP", "ROCR")]

    assert [masks("nvidia:2"), masks("amd"), masks("3")] == [["0,1", "", ""], ["", "1", None], None]


def test_a_second_vendors_card_leaves_blocks_and_leases_as_they_were(look):
    seen = look(nvidia=nvidia_smi(*[A40] * 4), amd=amd_smi(1))
    seen = replace(seen, inventory=replace(seen.inventory, cpus=64))
    spec = load_spec({"ssh_config": {"hosts": [{"hostname": "a", "blocks": 4}]}})
    (host,) = spec.hosts
    assert new_nodes(spec, {host: seen}, {host: 22}).nodes[host].blocks == 4
    assert mask(replace(seen, leases=(Lease("old", (1,), 4),)), "A40:3", 4) == "0,2,3"
    assert job_env(seen)["GPUS_PER_NODE"] == "4"


GB10, MPS = "NVIDIA GB10, [N/A], [N/A]", "GPU-0, 7, /usr/bin/nvidia-cuda-mps-server"


@pytest.mark.parametrize(
    "tools, is_free",
    [
        ({"nvidia": nvidia_smi(f"{GB10}, 0")}, True),
        ({"nvidia": nvidia_smi(f"{GB10}, 0", apps=["GPU-0, 7, python, [N/A]"])}, False),
        ({"nvidia": nvidia_smi(f"{GB10}, 96")}, False),
        ({"nvidia": nvidia_smi("NVIDIA GH200 480GB, 97871, 5200, 0")}, True),
        ({"nvidia": nvidia_smi("NVIDIA GB200, 189471, 40000, 0")}, True),
        ({"nvidia": nvidia_smi("NVIDIA GB200, 189471, 40000, 0", apps=["GPU-0, 7, python, 600"])}, False),
        ({"nvidia": nvidia_smi("NVIDIA B200, 183359, 40000, 0")}, False),
        ({"nvidia": nvidia_smi("A40, 46068, 30, 0", apps=[f"{MPS}, 28"])}, True),
        ({"nvidia": nvidia_smi("A40, 46068, 700, 80", apps=[f"{MPS}, 28"])}, False),
        ({"nvidia": nvidia_smi("A40, 46068, 9000, 0", apps=[f"{MPS}, 28"])}, False),
        ({"nvidia": nvidia_smi("A40, 46068, 330, 0", apps=[f"{MPS}, 28", "GPU-0, 8, python, 300"])}, False),
        ({"nvidia": nvidia_smi("A40, 46068, 9, 0", apps=["GPU-0, 7, nv-hostengine, 6"])}, True),
        ({"amd": amd_smi(1, [(0, 7, "gpuagent", 2)])}, True),
        ({"amd": amd_smi(1, [(0, 7, "N/A", 0)])}, True),
        ({"amd": amd_smi(1, [(0, 7, "N/A", 2)])}, False),
    ],
)
def test_a_card_is_free_unless_something_holds_it(look, tools, is_free):
    seen = look(**tools)
    assert count_gpus(enrolled(seen), seen) == GpuCount(1, int(is_free), 0)
    assert (bool(job_env(seen)), bool(job_env(seen, "1"))) == (is_free, is_free)
    assert (enrolled(seen).status == "idle") == is_free
    assert bool(node_use("a", seen, ends_machine=True).work) != is_free


def test_a_card_without_memory_of_its_own_has_the_hosts(look):
    inventory = look(nvidia=nvidia_smi(f"{GB10}, 0")).inventory
    assert inventory.gpus[0].memory_mib == round(inventory.memory_gb * 1024)


def test_such_a_card_is_not_free_if_its_processes_cannot_be_listed(look):
    seen = look(nvidia=tool({"--query-gpu=index,uuid*": f"0, GPU-0, {GB10}, 0"}))
    assert count_gpus(enrolled(seen), seen) == GpuCount(1, 0, 1)


@pytest.mark.parametrize("overrides, setting", [({}, "0"), ({"mnnvl_enable": 1}, "1")])
def test_one_node_without_imex_turns_nvlink_between_nodes_off_for_every_rank(overrides, setting):
    lab, wanted = fleet("a", IDLE, IDLE, nccl=overrides), demand(2)
    nodes = (node(0), node(1, nccl={"NCCL_MNNVL_ENABLE": "0"}))
    choice = choose([replace(lab, record=replace(lab.record, nodes=nodes))], wanted)
    defaults, env = rank_env(choice, wanted, RankLayout("j", 20, ((0,), (0,))), 0, {})
    output = nccl.shared([member.nccl for member in nodes], lab.record.spec.nccl)
    assert (defaults | env)["NCCL_MNNVL_ENABLE"] == output["NCCL_MNNVL_ENABLE"] == setting
