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
    ],
)
def test_a_price_is_the_sum_of_the_parts(fleet, machine_type, gpus, dollars):
    assert price(fleet, machine_type, gpus=gpus) == pytest.approx(dollars, rel=1e-4)
    assert price(fleet, machine_type, gpus=gpus, market="spot") == pytest.approx(0.4 * dollars, rel=1e-4)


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
