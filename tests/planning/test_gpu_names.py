"""A GPU has the names that people type, in a fleet's spec and in a job's request."""

import pytest

from fleet_provider.model.capacity import Accelerators
from fleet_provider.model.gpus import compute_capability, model_name, same_model, suggestion
from fleet_provider.planning.launch.offers import gpu_faults
from fleet_provider.spec import Gpu
from tests.planning.supply import spec

# What a cloud's catalogue or a host's tool calls each card, and its memory.
CARDS = {
    "A100 40": ("A100", 40),
    "A100 80": ("NVIDIA A100-SXM4-80GB", 80),
    "H100": ("NVIDIA H100 80GB HBM3", 80),
    "B200": ("B200", 180),
    "GB200": ("NVIDIA GB200", 186),
    "B300": ("NVIDIA B300 SXM6 AC", 288),
    "GB300": ("GB300", 288),
    "GH200": ("NVIDIA GH200 480GB", 96),
    "A10": ("NVIDIA A10", 24),
    "A10G": ("A10G", 24),
    "T4": ("Tesla T4", 16),
    "T4G": ("T4g", 16),
    "PRO 6000 cloud": ("RTXPRO6000", 96),
    "PRO 6000 host": ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 96),
    "PRO 4500": ("RTXPRO4500", 32),
    "A6000": ("NVIDIA RTX A6000", 48),
    "6000 Ada": ("NVIDIA RTX 6000 Ada Generation", 48),
    "Quadro 6000": ("Quadro RTX 6000", 24),
    "4090": ("NVIDIA GeForce RTX 4090", 24),
    "3090": ("NVIDIA GeForce RTX 3090", 24),
    "3090 Ti": ("NVIDIA GeForce RTX 3090 Ti", 24),
    "1060": ("NVIDIA GeForce GTX 1060 6GB", 6),
    "MI300X": ("AMD Instinct MI300X OAM", 192),
    "MI300A": ("AMD Instinct MI300A", 128),
    "MI210": ("Aldebaran/MI200 [Instinct MI210]", 64),
    "MI250X": ("AMD Instinct MI250X/MI250", 64),
    "MI325X guest": ("AMD Instinct Mi325X VF", 256),
    "MI325X by PCI id": ("Aqua Vanjaram [Instinct MI325X]", 256),
    "A2000": ("NVIDIA RTX A2000 12GB", 12),
    "T1000": ("NVIDIA T1000 8GB", 8),
    "small slice": ("MIG-1g.10gb", 10),
    "large slice": ("MIG-3g.40gb", 40),
    "V520": ("V520", 8),
    "Trainium": ("Trainium", 32),
    "Trainium2": ("Trainium2", 96),
}
PRO_6000 = ["PRO 6000 cloud", "PRO 6000 host"]


@pytest.mark.parametrize(
    ("spellings", "cards"),
    [
        (["A100", "nvidia-tesla-a100", "a-100", "A100SXM4"], ["A100 40", "A100 80"]),
        (["A100-80GB:8", "A100_80GB", "a100 80g", "A100-SXM4-80GB", "A10080GB", "A100-80GiB"], ["A100 80"]),
        (["A100-40GB", "A100:40GB", "A100-40", "nvidia_a100_40gb"], ["A100 40"]),
        (["A100-80GB,H100"], ["A100 80", "H100"]),
        (["A100-80GB:40GB", "H100-94GB", "H1000", "NVIDIA RTX"], []),
        (["H100-SXM", "H100_SXM5", "nvidia-h100-80gb", "nvidia-h100-mega-80gb", "NvidiaH100"], ["H100"]),
        (["B200", "b200-180gb", "B200-192GB"], ["B200"]),
        (["GB200", "GB200-NVL72", "nvidia-gb200", "GB-200"], ["GB200"]),
        (["B300"], ["B300"]),
        (["GB300"], ["GB300"]),
        (["GH200", "GH200-480GB", "GH200-96GB"], ["GH200"]),
        (["A10", "A10-24GB"], ["A10"]),
        (["a10g", "A10G-24GB"], ["A10G"]),
        (["T4", "nvidia-tesla-t4"], ["T4"]),
        (["RTX PRO 6000", "nvidia-rtx-pro-6000", "RTX 6000 Pro", "RTX PRO Server 6000", "PRO6000"], PRO_6000),
        (["RTX 6000 Blackwell", "RTX_PRO_6000_96GB"], PRO_6000),
        (["RTX PRO 4500", "rtxpro4500"], ["PRO 4500"]),
        (["A6000", "RTX-A6000"], ["A6000"]),
        (["RTX 6000 Ada", "6000Ada"], ["6000 Ada"]),
        (["RTX 6000"], ["Quadro 6000"]),
        (["RTX 4090", "rtx-4090", "4090", 4090, 4090.0, "4090:8", "8:4090", {"name": 4090}], ["4090"]),
        (["3090,4090", {"name": [3090, 4090]}], ["4090", "3090"]),
        (["3090Ti", "RTX 3090 Ti"], ["3090 Ti"]),
        (["GTX 1060", "1060-6GB"], ["1060"]),
        (["MI300X", "amd-instinct-mi300x", "MI300X-192GB", "MI-300X"], ["MI300X"]),
        (["MI210"], ["MI210"]),
        (["MI250X"], ["MI250X"]),
        (["MI325X", "mi325x-256gb"], ["MI325X guest", "MI325X by PCI id"]),
        (["A2000", "RTX-A2000-12GB"], ["A2000"]),
        (["T1000", "T1000-8GB"], ["T1000"]),
        (["1g.10gb", "MIG-1g.10gb"], ["small slice"]),
        (["Radeon Pro V520"], ["V520"]),
        (["Trainium2", "trn2", "AWS Trainium 2", "Trainium2:96GB"], ["Trainium2"]),
        (["Trainium", "trn1"], ["Trainium"]),
    ],
)
def test_each_spelling_finds_its_cards_and_no_others(spellings, cards):
    for spelling in spellings:
        wanted = Gpu.model_validate(spelling)
        found = [
            label
            for label, (printed, memory) in CARDS.items()
            if not any(gpu_faults(wanted, Accelerators("nvidia", model_name(printed), 8, memory)))
        ]
        assert found == cards, spelling


def test_a_size_in_the_name_is_not_met_by_a_card_of_unknown_size():
    assert any(gpu_faults(Gpu.model_validate("A100-80GB"), Accelerators("nvidia", "A100", 8, None)))


def test_a_model_that_we_have_never_seen_is_only_itself():
    assert same_model("nvidia-z900", "Z900")
    assert not same_model("Z900", "Z90")
    assert compute_capability("Z900") is None


@pytest.mark.parametrize(
    ("model", "version"),
    [("RTXPRO4500", (12, 0)), ("Rubin", (10, 7)), ("RTX4090", (8, 9)), ("RTXA6000", (8, 6)), ("T4g", (7, 5))],
)
def test_compute_capabilities(model, version):
    assert compute_capability(model) == version


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("H1OO", "H100"),
        ("nvidia-h10", "H100"),
        ("4009", "RTX4090"),
        ("Tranium2", "Trainium2"),
        ("h100-sxm", ""),
    ],
)
def test_a_near_miss_gets_a_suggestion(typed, meant):
    assert suggestion(typed, ["A100", "H100", "RTX4090", "Trainium2"]) == (
        meant and f" Did you mean {meant}?"
    )


@pytest.mark.parametrize(
    ("typed", "name", "count", "arch"),
    [
        ("A100-80GB:8", ["A100-80GB"], {"min": 8, "max": 8}, "x86"),
        ("nvidia-gb200", ["nvidia-gb200"], {"min": 1}, "x86"),
        ("GB200", ["GB200"], {"min": 1}, "arm"),
        ("4090", [], {"min": 4090, "max": 4090}, "x86"),
    ],
)
def test_what_the_first_release_stored_still_equals_the_program(typed, name, count, arch):
    stored = spec(resources={"gpu": {"name": name, "count": count}, "cpu": {"arch": arch}})
    assert spec(resources={"gpu": typed}) == stored
