import pytest

from fleet_provider.clouds.gcp import series
from fleet_provider.model.capacity import Accelerators
from tests.clouds.gcp.driver import REGION, Driver, calls, refusal


def price(fleet, *args, **kwargs):
    (offer,) = fleet.cloud.quote([fleet.offer(*args, **kwargs)])
    return offer.price


@pytest.mark.parametrize(
    ("accelerator_type", "vendor", "name", "memory"),
    [
        ("nvidia-h100-80gb", "nvidia", "H100", 80),
        ("nvidia-h100-mega-80gb", "nvidia", "H100", 80),
        ("nvidia-h200-141gb", "nvidia", "H200", 141),
        ("nvidia-tesla-a100", "nvidia", "A100", 40),
        ("nvidia-a100-80gb", "nvidia", "A100", 80),
        ("nvidia-b200", "nvidia", "B200", 180),
        ("nvidia-gb200", "nvidia", "GB200", 186),
        ("nvidia-gb300", "nvidia", "GB300", 279),
        ("nvidia-rtx-pro-6000", "nvidia", "RTXPRO6000", 96),
        ("nvidia-l4", "nvidia", "L4", 24),
        ("nvidia-tesla-t4", "nvidia", "T4", 16),
        ("nvidia-z900", "nvidia", "Z900", None),
        ("ct5lp", "google", "CT5LP", None),
    ],
)
def test_accelerators_go_by_their_marketed_name_and_memory(accelerator_type, vendor, name, memory):
    assert series.accelerators(accelerator_type, 2) == Accelerators(vendor, name, 2, memory)


def test_n1_is_listed_once_for_each_choice_of_gpus(fleet):
    choices = [each for each in fleet.cloud.catalog(REGION) if each.name == "n1-standard-4"]
    assert [each.gpus and (each.gpus.name, each.gpus.count) for each in choices] == [
        None,
        *(("T4", count) for count in (1, 2, 4)),
    ]
    assert not any(each.can_cluster for each in choices)


def test_a_type_lists_only_its_own_zones_however_the_lists_are_paged(sandbox, fleet):
    sandbox.faults.add(effect="page")
    machine = fleet.offer("a3-megagpu-8g").machine
    assert machine.zones == ("us-central1-a", "us-central1-c")
    assert (machine.cpus, machine.memory_gb, machine.can_cluster) == (208, 1872, True)
    assert fleet.offer("c4a-standard-4").machine.arch == "arm"


def test_an_unknown_region_is_refused_with_the_known_ones(fleet):
    error = refusal(fleet.cloud.catalog, "us-east-1")
    assert error.kind == "region"
    assert "us-east4" in error.message


@pytest.mark.parametrize(
    ("machine_type", "gpus", "dollars"),
    [
        ("n2-standard-2", None, 2 * 0.0316 + 8 * 0.0042),
        ("c4a-standard-4", None, 4 * 0.0309 + 16 * 0.0035),
        ("n1-standard-4", 2, 4 * 0.0316 + 15 * 0.0042 + 2 * 0.35),
        ("a2-highgpu-1g", 1, 12 * 0.0316 + 85 * 0.0042 + 2.93),
        ("a3-megagpu-8g", 8, 208 * 0.0269 + 1872 * 0.0023 + 8 * 10.34 + 16 * 375 * 0.08 / 730),
        ("a3-ultragpu-8g", 8, 224 * 0.0255 + 2952 * 0.0022 + 8 * 10.6 + 32 * 375 * 0.08 / 730),
        ("a4-highgpu-8g", 8, 8 * 16.11),
        ("a4x-highgpu-4g", 4, 4 * 17.5),
        ("g4-standard-48", 1, 48 * 0.0489 + 180 * 0.0059 + 1.1),
    ],
)
def test_a_price_is_the_sum_of_the_parts(fleet, machine_type, gpus, dollars):
    assert price(fleet, machine_type, gpus=gpus) == pytest.approx(dollars, rel=1e-4)
    assert price(fleet, machine_type, gpus=gpus, market="spot") == pytest.approx(0.4 * dollars, rel=1e-4)


@pytest.mark.parametrize("machine_type", ["g4-standard-6", "a4x-maxgpu-4g-metal"])
def test_a_type_does_not_take_the_price_of_its_sibling(fleet, machine_type):
    assert price(fleet, machine_type) is None


def test_local_ssds_are_priced_by_their_own_size_and_rate(start_gcp):
    host = {"cpus": 8, "memory_gb": 64, "core_price": 0.05, "ram_price": 0.005, "local_ssds": 1}
    z3 = host | {"name": "z3-highmem-8-highlssd", "sku": "Z3", "local_ssd_gb": 3000, "ssd_price": 0.09}
    c4d = host | {"name": "c4d-highmem-8-lssd", "sku": "C4D", "ssd_price": 0.16}
    start_gcp(machine_types=[z3, c4d])
    found = [price(Driver(), machine["name"]) for machine in (z3, c4d)]
    assert found == pytest.approx([0.72 + 3000 * 0.09 / 730, 0.72 + 375 * 0.16 / 730], rel=1e-4)


def test_a_share_of_a_gpu_does_not_pass_for_the_whole_card(fleet):
    assert fleet.offer("g4-standard-48").machine.gpus == Accelerators("nvidia", "RTXPRO6000", 1, 96)
    assert fleet.offer("g4-standard-6").machine.gpus == Accelerators("nvidia", "RTXPRO6000-VGPU", 1, 12)


def test_compact_policies_follow_googles_list():
    listed = ["m1-ultramem-40", "m3-megamem-64", "z3-highmem-192-highlssd-metal", "a9-highgpu-8g"]
    unlisted = ["x4-megamem-960-metal", "ct6e-standard-4t", "tpu7x-standard-4t", "z3-highmem-88"]
    assert list(filter(series.can_cluster, listed + unlisted)) == listed


def test_one_download_prices_every_region_for_later_runs_too(sandbox, fleet):
    home = price(fleet)
    assert price(Driver(), zone="us-east4-a") == pytest.approx(1.125 * home)
    assert len(calls(sandbox, "skus.list")) == 1


def test_denied_prices_are_unknown_and_asked_for_again(sandbox, fleet):
    sandbox.faults.add(action="skus.list", effect="deny", times=1)
    assert price(fleet) is None
    assert price(Driver()) > 0


@pytest.mark.parametrize("reply", [[], {}, {"skus": [{"description": 7}]}])
def test_broken_prices_are_unknown_and_not_kept(sandbox, serve, monkeypatch, reply):
    asked = []
    monkeypatch.setenv(
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDBILLING", serve(lambda path: asked.append(path) or reply)
    )
    assert [price(Driver()), price(Driver())] == [None, None]
    assert len(asked) == 2


def test_a_series_that_is_new_to_us_launches_and_has_no_partial_price(start_gcp):
    card = {"name": "nvidia-z900", "model": "Z900", "memory_mib": 1024, "sku": "Z900 GPU", "quota": "Z900"}
    machine = {"name": "a9-highgpu-1g", "cpus": 8, "memory_gb": 64, "gpu": "nvidia-z900", "gpu_count": 1}
    machine |= {
        "disk_types": ["hyperdisk-balanced"],
        "gvnic_only": True,
        "sku": "A9",
        "core_price": 1,
        "ram_price": 1,
    }
    start_gcp(accelerators=[card], machine_types=[machine])
    fleet = Driver()
    assert price(fleet, "a9-highgpu-1g") is None
    assert [each.state for each in fleet.launch(fleet.offer("a9-highgpu-1g"), nums=(0,))] == ["running"]
