"""The health script, its parser and its judge, on tools that print what real hosts are reported to."""

import shlex
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet_provider.hosts.probe.signals import read_signals
from fleet_provider.hosts.scripts.compose import compose, parse_answer
from fleet_provider.model.probe_result import Gpu, Inventory, ProbeResult
from fleet_provider.model.signals import CardSignals, Disk, NvLinks, RdmaPort, Signals, Unread, Xid
from fleet_provider.planning.nodes.checks import signal_findings
from fleet_provider.planning.nodes.peers import peer_findings

H100 = "NVIDIA H100 80GB HBM3"


def probe_of(signals, vendor="nvidia"):
    gpus = tuple(Gpu(card.index, vendor, card.name) for card in signals.cards) or (Gpu(0, vendor, H100),)
    return ProbeResult(Inventory(1, 1, 1, gpus=gpus), signals=signals)


def verdicts(check, signals):
    return [found.verdict for found in signal_findings(probe_of(signals)) if found.check == check]


@pytest.fixture
def read(tmp_path):
    """Runs one step of the script, on a host that has these tools and no other."""

    def run(step, **tools):
        for name in ("awk", "grep", "sleep"):
            (tmp_path / name).symlink_to(shutil.which(name))
        for name, script in tools.items():
            (tool := tmp_path / name.replace("_", "-")).write_text(f"#!/bin/sh\n{script}\n")
            tool.chmod(0o755)
        data = {"limit": "10", "sysroot": str(tmp_path), "PATH": str(tmp_path)}
        script = compose(["probe", "health"], [step], data, read_only=True)
        return parse_answer(
            script.mark, subprocess.run(["sh"], input=script.text, capture_output=True).stdout
        )

    return run


def prints(*lines):
    return f"printf '%s\\n' {shlex.join(lines)}"


@pytest.mark.parametrize(
    ("name", "links", "expected"),
    [
        (H100, [(18, 0)] * 8, ["ok"]),
        (H100, [(18, 0)] * 7 + [(0, 0)], ["failure"]),
        ("NVIDIA A100-SXM4-40GB", [(12, 0)] * 3 + [(10, 2)], ["failure"]),
        ("Tesla V100-SXM2-32GB", [(6, 0)] * 7 + [(4, 2)], ["failure"]),
        (H100, [(14, 4)] * 8, ["warning"]),
        (H100, [(0, 0)] * 8, ["warning"]),
        ("NVIDIA A100 80GB PCIe", [(12, 0), (12, 0), (8, 4), (8, 4)], ["warning"]),
        # Half of a V100 board, links that are off by design, cards without a bridge, and a card alone.
        ("Tesla V100-SXM2-16GB", [(4, 2), (4, 2), (5, 1), (5, 1)], ["ok"]),
        ("NVIDIA H100 NVL", [(12, 6)] * 8, ["ok"]),
        ("NVIDIA RTX A6000", [(4, 0), (4, 0), (0, 4)], ["ok"]),
        ("NVIDIA A800 40GB Active", [(8, 0), (8, 0), (0, 8)], ["ok"]),
        ("NVIDIA A100-PCIE-40GB", [(0, 12)] * 8, []),
        (H100, [(0, 18)], []),
    ],
)
def test_an_inactive_nvlink_fails_only_where_the_board_must_have_it(name, links, expected):
    cards = tuple(CardSignals(index, name, nvlinks=NvLinks(*pair)) for index, pair in enumerate(links))
    assert verdicts("NVLink", Signals(cards)) == expected


def test_a_card_that_mig_has_split_needs_no_nvlink():
    cards = (
        CardSignals(0, H100, nvlinks=NvLinks(18, 0)),
        CardSignals(1, H100, is_split=True, nvlinks=NvLinks(0, 0)),
    )
    assert verdicts("NVLink", Signals(cards)) == ["ok"]


def test_links_are_counted_and_a_long_list_of_counters_is_cut_down(read):
    states = prints(
        f"GPU 0: {H100} (UUID: GPU-a)",
        "\t Link 0: 53.125 GB/s",
        "\t Link 1: <inactive>",
        f"GPU 1: {H100} (UUID: GPU-b)",
        "NVML: Unable to retrieve NVLink information as all links are inActive",
    )
    counters = f"""
        echo "GPU 0: {H100} (UUID: GPU-a)"
        awk 'BEGIN {{ for (n = 0; n < 20000; n++) print "\\t Link 0: FEC Errors - 0: 17941761" }}'
        echo "\t Link 0: Link recovery failed events: 1"
        echo "\t Link 0: Symbol BER: 15e-255"
    """
    answer = read("show_nvlinks", nvidia_smi=f"case $2 in -s) {states} ;; -e) {counters} ;; esac")
    first, second = read_signals(
        {**answer, "signals.fields": ["index,name"], "signals": ["0, a", "1, a"]}
    ).cards
    assert (first.nvlinks, second.nvlinks) == (NvLinks(1, 1), NvLinks(0, 0))
    assert (first.nvlink_errors, second.nvlink_errors) == ({"Link recovery failed events": 1}, {})


@pytest.mark.parametrize(
    ("name", "cells", "check", "expected"),
    [
        (H100, {"gpu_recovery_action": "Drain P2P"}, "Recovery action", ["warning"]),
        (H100, {"gpu_recovery_action": "Drain and Reset"}, "Recovery action", ["failure"]),
        (H100, {"clocks.max.sm": "[GPU requires reset]"}, "Recovery action", ["failure"]),
        (H100, {"gpu_recovery_action": "[Unknown Error]"}, "Recovery action", ["not checked"]),
        (H100, {"fabric.state": "Not Started", "fabric.status": "N/A"}, "Fabric", ["failure"]),
        (H100, {"fabric.state": "In Progress", "fabric.status": "N/A"}, "Fabric", ["warning"]),
        (H100, {"fabric.state": "Not Supported", "fabric.status": "[N/A]"}, "Fabric", []),
        ("NVIDIA H100 PCIe", {"fabric.state": "Not Started"}, "Fabric", []),
        (
            H100,
            {"ecc.mode.current": "Enabled", "ecc.errors.uncorrected.volatile.total": "[N/A]"},
            "ECC",
            ["not checked"],
        ),
        (H100, {"ecc.mode.current": "[Insufficient Permissions]"}, "ECC", ["not checked"]),
        ("NVIDIA GeForce RTX 4090", {"ecc.mode.current": "Disabled"}, "ECC", []),
        ("NVIDIA GH200 480GB", {"pcie.link.width.current": "1", "pcie.link.width.max": "16"}, "PCIe", []),
    ],
)
def test_the_words_of_nvidia_smi_are_judged(name, cells, check, expected):
    cells = {"index": "0", "name": name, **cells}
    answer = {"signals.fields": [",".join(cells)], "signals": [", ".join(cells.values())]}
    assert verdicts(check, read_signals(answer)) == expected


@pytest.mark.parametrize(
    ("code", "bus", "expected"),
    [
        (48, "0000:3b:00", "failure"),
        (94, "0000:3b:00", "warning"),
        (31, "0000:3b:00", "ok"),
        (79, "0000:dc:00", "warning"),
    ],
)
def test_an_xid_fails_only_if_it_is_fatal_and_of_one_of_our_cards(code, bus, expected):
    signals = Signals((CardSignals(0, H100, "0000:3b:00"),), xids=(Xid(code, bus, ""),), is_log_read=True)
    assert verdicts("Xids", signals) == [expected]


def test_the_journal_stands_in_for_dmesg_and_a_flood_of_xids_hides_none(read):
    start = "May 18 10:00:00 a kernel: NVRM: Xid (PCI:0000:3b:00):"
    journal = f"""
        awk 'BEGIN {{ for (n = 0; n < 9000; n++) print "{start} 13, pid=" n }}'
        echo "{start} 119, pid='<unknown>', name=<unknown>, Timeout"
    """
    signals = read_signals(
        read("show_xids", dmesg="echo 'Operation not permitted'; exit 1", journalctl=journal)
    )
    assert signals.is_log_read
    assert [xid.code for xid in signals.xids] == [13, 119] and signals.xids[1] == Xid(
        119, "0000:3b:00", "Timeout"
    )


@pytest.mark.parametrize(
    ("systemctl", "process", "expected"),
    [
        ("echo inactive; exit 3", "bash", "failure"),
        ("echo inactive; exit 3", "nv-fabricmanage", "ok"),
        ("echo activating; exit 3", "bash", "warning"),
        ("echo System has not been booted with systemd; exit 1", "bash", "not checked"),
    ],
)
def test_the_fabric_manager_may_run_outside_systemd(read, tmp_path, systemctl, process, expected):
    for folder in ("driver/nvidia-nvswitch/devices/0000:05:00.0", "77"):
        (tmp_path / "proc" / folder).mkdir(parents=True)
    (tmp_path / "proc/77/comm").write_text(f"{process}\n")
    answer = {
        **read("show_fabric_manager", systemctl=systemctl),
        "signals.fields": ["index,name"],
        "signals": ["0, a"],
    }
    assert verdicts("Fabric manager", read_signals(answer)) == [expected]


def test_a_containers_systemd_does_not_speak_for_the_machines_fabric_manager(read, tmp_path):
    for folder in ("proc/driver/nvidia-nvswitch/devices/0000:05:00.0", "run/systemd"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "run/systemd/container").write_text("lxc\n")
    state = read_signals(read("show_fabric_manager", systemctl="echo inactive; exit 3")).fabric_manager
    assert "is a container" in state.why


@pytest.mark.parametrize(
    ("port", "expected"),
    [
        (RdmaPort("a", "InfiniBand", "DOWN", is_disabled=True, times_down=1), []),
        (RdmaPort("a", "InfiniBand", "DOWN"), ["not checked"]),
        (RdmaPort("a", "Ethernet", "DOWN", times_down=1), ["warning"]),
        (RdmaPort("a", "InfiniBand", "INIT", times_down=0), ["warning"]),
        (RdmaPort("a", "InfiniBand", "ACTIVE", times_down=1, symbol_errors=500, hours_counted=9), ["ok"]),
        (
            RdmaPort("a", "InfiniBand", "ACTIVE", times_down=0, symbol_errors=500, hours_counted=2),
            ["warning"],
        ),
        (RdmaPort("a", "Unknown", "ACTIVE"), ["not checked"]),
    ],
)
def test_a_port_fails_only_if_it_has_lost_an_infiniband_link(port, expected):
    assert verdicts("RDMA ports", Signals(ports=(port,))) == expected


@pytest.mark.parametrize(
    ("disks", "expected"),
    [
        ((Disk("/", 9000), Disk("/home", 0)), "failure"),
        ((Disk("/", 9000), Disk("/home", 0, is_remote=True)), "warning"),
        ((Disk("/", 500),), "warning"),
        ((Disk("/", 500, free_inodes=0),), "failure"),
        ((Disk("/home", 9000, is_remote=True, free_inodes=0),), "warning"),
        ((Disk("/", 9000, free_inodes=500),), "warning"),
        (Unread("df did not answer"), "not checked"),
    ],
)
def test_a_disk_fails_only_if_it_is_full_and_the_nodes_own(disks, expected):
    assert verdicts("Disk", Signals(disks=disks)) == [expected]


def test_the_disks_are_those_of_the_state_folder_and_of_home(read, tmp_path):
    df = 'shift 2; for folder; do echo "  50 7 files:/export 100 100 0 100% $folder"; done'
    answer = read(f"base={tmp_path}/not/yet HOME=/; show_space", df=df)
    assert read_signals(answer).disks == (Disk(str(tmp_path), 0, True, 7), Disk("/", 0, True, 7))


BUSYBOX = '[ "$1" = -Pk ] || { echo "df: unrecognized option"; exit 1; }; '


@pytest.mark.parametrize(
    ("df", "expected"),
    [
        (prints("0 0 /dev/btrfs 9000000 10 8000000 1% /"), "ok"),
        (prints("- - C:\\ 9000000 10 8000000 1% /mnt/c"), "ok"),
        (BUSYBOX + prints("/dev/a 9000000 10 8000000 1% /"), "not checked"),
        (BUSYBOX + prints("/dev/a 9000000 9000000 0 100% /"), "failure"),
    ],
)
def test_a_disk_without_a_count_of_inodes_has_not_run_out_of_them(read, df, expected):
    assert verdicts("Disk", read_signals(read("show_space", df=df))) == [expected]


def test_the_real_df_counts_space_and_inodes(read):
    disks = read_signals(read("show_space", df=f'exec {shutil.which("df")} "$@"')).disks
    assert disks and not any(isinstance(disk.free_inodes, Unread) for disk in disks)


def test_an_old_driver_is_asked_again_once_for_each_kind_of_field(read, tmp_path):
    old = f"""
        echo "$1" >>{tmp_path}/asked
        for field in clocks_event_reasons.hw_slowdown remapped_rows.uncorrectable remapped_rows.pending; do
            case $1 in *$field*) echo "Field \\"$field\\" is not a valid field to query."; exit 2 ;; esac
        done
    """
    (fields,) = read("show_gpu_signals", nvidia_smi=old)["signals.fields"]
    assert (fields.count("clocks_throttle_reasons"), fields.count("clocks_event")) == (3, 0)
    assert len((tmp_path / "asked").read_text().splitlines()) == 3


@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_cards_whose_signals_were_not_read_are_never_called_fine(vendor):
    found = signal_findings(probe_of(Signals(), vendor))
    assert {finding.verdict for finding in found} == {"not checked"} and found[0].check == "GPU signals"


def test_peers_have_the_same_cards_and_the_odd_one_is_named():
    def node(name, driver, ahead):
        return probe_of(Signals((CardSignals(0, name, driver=driver),), clock_ahead=ahead))

    nodes = [
        node(H100, "535", 400),
        node(H100, "535", 401),
        node(H100, "570", 399),
        node("Tesla T4", "470", 402),
    ]
    assert list(peer_findings(dict(enumerate(nodes)))) == [2]
    assert list(peer_findings({0: node(H100, "535", -90), 1: node(H100, "535", 1)})) == [0]


WORDS = st.sampled_from(
    ["0", "links 0 ", "count 0 ", ",", "|", ": ", "NVRM: Xid (", "): ", "%", " ", "\x1b", "9" * 30]
)
TAGS = st.sampled_from(
    ["signals", "remapped", "remapped.fields", "nvlink", "nvlink-errors", "xid", "port", "space", "time"]
)


@settings(max_examples=60)
@given(st.dictionaries(TAGS, st.lists(st.lists(WORDS).map("".join), max_size=3)))
def test_no_answer_breaks_the_parser_or_drives_the_terminal(answer):
    found = signal_findings(probe_of(read_signals({"signals.fields": ["index,fabric.state"], **answer})))
    assert all(finding.detail.isprintable() for finding in found)
