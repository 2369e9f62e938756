import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet_provider.hosts.claim_format import decode_claim, encode_claim
from fleet_provider.hosts.probe.parse import read_probe
from fleet_provider.hosts.scripts.compose import parse_answer
from fleet_provider.hosts.ssh.endpoint import HostError
from fleet_provider.model.probe_result import Address, Gpu, GpuProcess, RdmaDevice
from tests.support.hosts import claim

AMD_STATIC = [
    {"gpu": 0, "asic": {"market_name": "MI300X"}, "vram": {"size": {"value": 196592, "unit": "MB"}}}
]
AMD_METRIC = [
    {"gpu": 0, "usage": {"gfx_activity": "7 %"}, "mem_usage": {"used_vram": {"value": 283, "unit": "MB"}}}
]
AMD_JOB = {"name": "python3", "pid": 100, "memory_usage": {"vram_mem": {"value": 2**33, "unit": "B"}}}
AMD_IDLE = "No running processes detected"
AMD_APPS = [
    {"gpu": n, "process_list": [{"process_info": info}]} for n, info in enumerate([AMD_JOB, AMD_IDLE])
]
SAMPLES = {
    "nvidia": "0, GPU-a, NVIDIA A100-SXM4-40GB, 40960, [Insufficient Permissions], [N/A]\n"
    "WARNING: infoROM is corrupted at gpu 0000:07:00.0",
    "nvidia-apps": "GPU-a, 12, [Not Found], [N/A]",
    "amd": json.dumps(AMD_STATIC, indent=4),
    "amd-metric": json.dumps(AMD_METRIC, indent=4),
    "amd-apps": json.dumps(AMD_APPS, indent=4),
    "rocm": "device,GPU use (%),VRAM Total Memory (B),VRAM Total Used Memory (B),Card Series\n"
    "card0,5,21458059264,27856896,Radeon RX 7900 XT",
    "rocm-apps": '{"system": {"PID77": "python3, 1, 1048576, 0, unknown"}}',
    "ip": "1: lo    inet 127.0.0.1/8 scope host lo\n4: tun0    inet 10.8.0.6 peer 10.8.0.5/32 scope global",
    "ifconfig": "eth0      Link encap:Ethernet\n   inet addr:10.0.0.5  Bcast:10.0.0.255  Mask:255.255.255.0",
    "rdma": "mlx5_0 InfiniBand 1: DOWN\nmlx5_0 InfiniBand 4: ACTIVE\nmlx5_1 Ethernet 1: DOWN",
    "disk": "Filesystem 1024-blocks Used Available Capacity Mounted on\n/dev/a b  104857600 5 9 1% /",
    "memory": "MemTotal:       2097152 kB",
    "cpus": "64",
    "docker": "lab\ttrainer",
    "claim": f"{claim(1).ownership.id} {encode_claim(claim(1))}",
}


def probe(outputs, code="0"):
    answer = {}
    for tag, text in outputs.items():
        answer |= {tag: text.split("\n"), f"{tag}.start": [""], f"{tag}.exit": [code]}
    return read_probe(answer, "a")


def sample(*tags):
    return probe({tag: SAMPLES[tag] for tag in tags})


def test_values_that_nvidia_smi_withholds_are_unknown():
    seen = sample("nvidia", "nvidia-apps")
    assert seen.inventory.gpus == (Gpu(0, "nvidia", "NVIDIA A100-SXM4-40GB", "GPU-a", 40960, None, None),)
    assert (seen.inventory.gpu_faults, seen.gpu_processes) == ((), (GpuProcess(12, "[Not Found]", 0, None),))


@pytest.mark.parametrize(
    "row", ["1, GPU-b, H100, 81559, 0, [GPU requires reset]", "1" + ", [Unknown Error]" * 5]
)
def test_a_broken_card_is_a_fault_not_a_gpu(row):
    inventory = probe({"nvidia": f"0, GPU-a, H100, 81559, 0, 0\n{row}"}).inventory
    assert (len(inventory.gpus), inventory.gpu_faults) == (1, (row,))


def test_a_tool_that_fails_silently_is_not_a_host_without_gpus():
    assert probe({"nvidia": ""}, code="9").inventory.gpu_tool == "failed"


@pytest.mark.parametrize("wrapping", ["{}", 'WARNING: not in the render group\n{{"gpu_data": {}}}\nbye'])
def test_amd_smi_is_read_in_old_and_new_shapes(wrapping):
    seen = probe({tag: wrapping.format(SAMPLES[tag]) for tag in ("amd", "amd-metric", "amd-apps")})
    assert seen.inventory.gpus == (Gpu(0, "amd", "MI300X", None, 196592, 283, 7),)
    assert seen.gpu_processes == (GpuProcess(100, "python3", 0, 8192),)


def test_rocm_smi_is_read():
    seen = sample("rocm", "rocm-apps")
    assert seen.inventory.gpus == (Gpu(0, "amd", "Radeon RX 7900 XT", None, 20464, 26, 5),)
    assert seen.gpu_processes == (GpuProcess(77, "python3", None, 1),)


def test_networks_and_sizes_are_read():
    inventory = sample("ip", "ifconfig", "rdma", "disk", "memory").inventory
    assert inventory.addresses == (Address("tun0", "10.8.0.6", 32), Address("eth0", "10.0.0.5", 24))
    assert inventory.rdma == (
        RdmaDevice("mlx5_0", True, "InfiniBand"),
        RdmaDevice("mlx5_1", False, "Ethernet"),
    )
    assert (inventory.disk_gb, inventory.memory_gb, inventory.cpus) == (100, 2, None)


def test_lasting_addresses_are_found_on_any_interface_and_ipv4_comes_first():
    lines = [
        "1: lo    inet 10.255.0.7/32 scope global lo",
        "1: lo    inet6 ::1/128 scope host",
        "2: eth0    inet6 fd00::9/64 scope global temporary dynamic",
        "2: eth0    inet6 fd00::1/64 scope global dynamic mngtmpaddr",
        "2: eth0    inet6 fe80::1/64 scope link",
        "3: eth1    inet 10.0.0.1/24 scope global eth1",
    ]
    addresses = probe({"ip": "\n".join(lines)}).inventory.addresses
    assert [address.ip for address in addresses] == ["10.0.0.1", "10.255.0.7", "fd00::1"]


def test_only_whole_marked_lines_are_an_answer():
    assert parse_answer("m4", b"motd\nno newline m4 cpus 64\nm4 cpus 1") == {"cpus": ["64"]}


@st.composite
def damaged(draw):
    outputs = {}
    for tag in draw(st.lists(st.sampled_from(sorted(SAMPLES)), min_size=1, max_size=4)):
        text = SAMPLES[tag]
        start = draw(st.integers(0, len(text)))
        odd = st.sampled_from(
            ["9" * 5000, "[" * 5000, "\x1b", "\r", "\0", '"', ",", "²", "-", "1e999", "null"]
        )
        outputs[tag] = text[:start] + draw(odd | st.text()) + text[start + draw(st.integers(0, 12)) :]
    return outputs


@settings(derandomize=True, max_examples=400)
@given(damaged())
def test_any_output_gives_a_printable_survey_or_our_own_error(outputs):
    try:
        shown = repr(probe(outputs))
    except HostError as error:
        assert error.kind == "format"
        shown = str(error)
    assert "\\x1b" not in shown and "\x1b" not in shown


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)
STORED = json.loads(encode_claim(claim(1)))


@settings(derandomize=True, max_examples=200)
@given(st.sampled_from(sorted(STORED.keys() - {"peers"})), json_values)
def test_any_value_in_a_claim_gives_a_sound_claim_or_our_own_error(name, value):
    folder = claim(1).ownership.id
    with suppress(HostError):
        read = decode_claim(json.dumps(STORED | {name: value}, separators=(",", ":")), folder, "a")
        assert type(value) is type(STORED[name])
        assert decode_claim(encode_claim(read), folder, "a") == read


def test_the_stored_form_of_a_claim_does_not_change():
    assert encode_claim(claim(1)) == (
        '{"format":1,"id":"0000000000000001","fleet":"lab","owner_key":"key","owner":"acme/ml/dev/lab",'
        '"finished":false,"beat":100,"applied":"spec","login":"","num":0,"host":"a","peers":[]}'
    )


def test_a_claim_with_the_peers_that_the_first_release_wrote_is_read():
    text = encode_claim(claim(1)).replace('"peers":[]', '"peers":["9d41c7e05a2b6f83"]')
    assert decode_claim(text, claim(1).ownership.id, "a") == claim(1)
