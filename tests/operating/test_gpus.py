import shlex

import pytest

from tests.operating.helpers import NOT_READY, deployed, invoke, lab_file, rows
from tests.support.commands import json_of, share


def counts(file, *options):
    found = invoke("gpus", "--json", "--from", file, *options).json
    return found["total"], found["free"], found["unknown"]


def show_cards(host, *cards, processes=()):
    """A card is `name, total, used, load`. A process is `pid, name, memory`, on the first card."""
    lines = [f"{index}, GPU-{index}, {card}" for index, card in enumerate(cards)]
    apps = [f"GPU-0, {process}" for process in processes]
    listings = [
        f"printf %s {shlex.quote(''.join(f'{line}{chr(10)}' for line in listing))}"
        for listing in (lines, apps)
    ]
    host.put_tool("nvidia-smi", "case $1 in --query-gpu=*) {} ;; *) {} ;; esac".format(*listings))


def test_the_gpus_of_unreachable_nodes_are_unknown(start_sandbox, tmp_path):
    names = [f"n{num}" for num in range(8)]
    sandbox = start_sandbox({"rack": {"hosts": names}})
    file = share(tmp_path / "f.json", deployed("lab", ssh_config={"hosts": names}))
    sandbox.rack["n2"].go_down()
    sandbox.rack["n5"].go_down()

    found = json_of("gpus", "--from", file)

    assert (found["total"], found["free"], found["unknown"]) == (64, 48, 16)
    assert [node["num"] for node in found["gpus"][0]["nodes"] if node["unknown"]] == [2, 5]


@pytest.mark.parametrize(
    ("card", "processes", "expected", "status"),
    [
        ("A100, 40960, 30720, 0", ["7, python, 30720"], (1, 0, 0), "busy"),
        ("A100, 40960, 4, 0", ["7, python, 4"], (1, 0, 0), "busy"),
        ("A100, 40960, 30720, 0", [], (1, 0, 0), "busy"),
        ("A100, 40960, 60, 0", ["7, /usr/lib/xorg/Xorg, 56"], (1, 1, 0), "idle"),
        ("A100, 40960, [Insufficient Permissions], [N/A]", [], (1, 0, 1), "idle"),
    ],
    ids=["no load", "little memory", "no visible process", "a display", "unreadable"],
)
def test_a_gpu_is_free_only_if_nothing_holds_it(rack, card, processes, expected, status):
    host = rack.add("a")
    show_cards(host, card, processes=processes)
    file = lab_file(rack, host)
    assert counts(file) == expected
    assert rows(invoke("status", "--from", file).stdout)[2][2:5] == [status, "1", "A100"]


def test_a_hung_gpu_tool_leaves_the_node_reachable_and_its_gpus_unknown(rack):
    host = rack.add("a", gpus=8)
    file = lab_file(rack, host)
    file.write_text(file.read_text().replace('"probe": 10.0', '"probe": 2.0'))
    host.put_tool("nvidia-smi", "exec sleep 60")

    assert counts(file) == (8, 0, 8)
    (node,) = invoke("status", "--json", "--from", file, code=NOT_READY).json["fleets"][0]["instances"]
    assert (node["reachable"], node["status"], node["gpu_count"]) == (True, "degraded", 8)
    assert node["reason"] == "its GPU tool does not answer"


def test_a_host_with_another_key_is_flagged_and_not_free(rack):
    host = rack.add("a", gpus=8)
    file = lab_file(rack, host)
    host.change_host_key()
    assert counts(file) == (8, 0, 8)
    assert "may be another machine" in invoke("status", "--from", file, code=NOT_READY).stdout


def test_a_host_that_left_the_fleet_is_not_free(sandbox, tmp_path):
    lab = deployed("lab", ssh_config={"hosts": ["gpu1", "gpu2"]})
    file = share(tmp_path / "f.json", lab)
    lab.destroy()
    deployed("other", ssh_config={"hosts": ["gpu1"]})
    assert counts(file) == (8, 0, 8)


def test_each_model_of_a_mixed_host_is_counted_apart(rack):
    host = rack.add("a")
    show_cards(host, "NVIDIA H100, 81559, 0, 0", "Tesla T4, 15360, 0, 0", "Tesla T4, 15360, 9000, 0")
    file = lab_file(rack, host)
    assert (counts(file, "--model=h100"), counts(file, "--model=T4")) == ((1, 1, 0), (2, 1, 0))


def test_the_table_sums_each_model_and_the_filters_narrow_it(sandbox, tmp_path):
    fleets = [
        deployed("one", ssh_config={"hosts": ["gpu1", "gpu2"]}),
        deployed("two", ssh_config={"hosts": ["gpu3"]}),
        deployed("small", backends=["aws"], nodes=1, instance_types=["g6.xlarge"]),
    ]
    file = share(tmp_path / "f.json", *fleets)
    sandbox.rack["gpu1"].start_gpu_process(gpu=0)
    sandbox.rack["gpu3"].start_gpu_process(gpu=5)

    assert rows(invoke("gpus", "--from", file).stdout)[1:] == [
        ["H100", "one", "16", "15", "0", "8"],
        ["H100", "two", "8", "7", "0", "7"],
        ["H100", "(all)", "24", "22", "0", "8"],
        ["L4", "small", "1", "1", "0", "1"],
    ]
    assert counts(file, "--count=8") == (8, 8, 0)
    assert counts(file, "--model=l4,A100") == (1, 1, 0)
    assert invoke("gpus", "two", "--count=8", "--from", file).stdout == "No GPUs match.\n"


def test_a_size_in_the_models_name_counts_and_a_near_miss_gets_a_suggestion(rack):
    host = rack.add("a")
    show_cards(host, "NVIDIA A100-SXM4-40GB, 40960, 0, 0")
    file = lab_file(rack, host)
    assert [counts(file, "--model", name)[0] for name in ("a100-40gb", "A100-80GB")] == [1, 0]
    assert "Did you mean A100?" in invoke("gpus", "--from", file, "--model", "A1000").stdout
