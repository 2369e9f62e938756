"""The Cloud Billing catalogue of Compute Engine: parts, never whole machines, named in free text."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fleet_sandbox.gcp.errors import ApiError, Json, not_modelled
from fleet_sandbox.gcp.names import number_for
from fleet_sandbox.gcp.pages import page_size, take_page
from fleet_sandbox.gcp.world import GcpWorld, Region

SERVICE = "services/6F81-5844-456A"

_SPOT, _COMMITTED, _DWS, _CUSTOM, _PREMIUM = 0.4, 0.63, 0.47, 1.05, 0.1
_UNITS = {"h": "hour", "GiBy.h": "gibibyte hour", "GiBy.mo": "gibibyte month", "mo": "month"}


class _Rate(NamedTuple):
    description: str
    group: str
    usage: str
    unit: str
    price: float


def list_skus(world: GcpWorld, query: Mapping[str, str], tiny: bool) -> Json:
    if not world.billing_enabled:
        why = f"Cloud Billing API has not been used in project {world.projects[0]} before or it is disabled."
        raise ApiError("accessNotConfigured", why)
    if query.get("currencyCode", "USD") != "USD":
        raise not_modelled("currencies other than USD")
    skus = (
        _describe(rate, region) for region in world.regions for rate in _rates(world, region.billing_name)
    )
    size = page_size(query, "pageSize", 5000)
    page, token = take_page({sku["skuId"]: sku for sku in skus}, query.get("pageToken", ""), size, tiny)
    return {"skus": page, "nextPageToken": token or ""}


def _rates(world: GcpWorld, place: str) -> Iterator[_Rate]:
    for each in world.all_machine_types.values():
        if each.sku:
            yield from _host_rates(each.sku, "Core", each.core_price, place)
            yield from _host_rates(each.sku, "Ram", each.ram_price, place)
        if each.ssd_price is not None:
            own = f"{each.name.partition('-')[0].upper()} Instance Local SSD running in {place}"
            yield _Rate(own, "LocalSSD", "OnDemand", "GiBy.mo", each.ssd_price)
            yield _Rate(
                f"Spot Preemptible {own}", "LocalSSD", "Preemptible", "GiBy.mo", each.ssd_price * _SPOT
            )
    for accelerator in world.all_accelerators.values():
        if accelerator.price is not None:
            yield from _gpu_rates(accelerator.sku, accelerator.price, place)
    suffix = "" if place == "Americas" else f" in {place}"
    ssd = "SSD backed Local Storage"
    yield _Rate(f"{ssd}{suffix}", "LocalSSD", "OnDemand", "GiBy.mo", 0.08)
    yield _Rate(
        f"{ssd} attached to Spot Preemptible VMs{suffix}", "LocalSSD", "Preemptible", "GiBy.mo", 0.032
    )
    yield _Rate(f"Commitment v1: Local SSD in {place} for 1 Year", "LocalSSD", "Commit1Yr", "GiBy.mo", 0.05)
    for name, price in (("Storage", 0.04), ("Balanced", 0.1), ("SSD backed", 0.17)):
        yield _Rate(f"{name} PD Capacity{suffix}", "SSD", "OnDemand", "GiBy.mo", price)
        yield _Rate(f"Regional {name} PD Capacity{suffix}", "SSD", "OnDemand", "GiBy.mo", 2 * price)
    for part, unit, price in (
        ("Capacity", "GiBy.mo", 0.08),
        ("IOPS", "mo", 0.005),
        ("Throughput", "mo", 0.04),
    ):
        for edition, factor in (("", 1), (" High Availability", 2), (" Storage Pools Advanced", 1.75)):
            yield _Rate(
                f"Hyperdisk Balanced{edition} {part} in {place}", "SSD", "OnDemand", unit, factor * price
            )


def _host_rates(stem: str, part: str, price: float, place: str) -> Iterator[_Rate]:
    group, unit, pledged = ("CPU", "h", "Cpu") if part == "Core" else ("RAM", "GiBy.h", "Ram")
    own_group = "N1Standard" if stem == "N1 Predefined" else group
    series = "" if stem == "N1 Predefined" else f"{stem} "
    tail = f"Instance {part} running in {place}"
    yield _Rate(f"{stem} {tail}", own_group, "OnDemand", unit, price)
    yield _Rate(f"Spot Preemptible {stem} {tail}", own_group, "Preemptible", unit, price * _SPOT)
    yield _Rate(f"{series}Custom {tail}", group, "OnDemand", unit, price * _CUSTOM)
    sole = f"Sole Tenancy Instance {part} running in {place}"
    yield _Rate(f"{series}{sole}", group, "OnDemand", unit, price * (1 + _PREMIUM))
    yield _Rate(f"Sole Tenancy Premium for {series}{sole}", group, "OnDemand", unit, price * _PREMIUM)
    commitment = f"Commitment v1: {series}{pledged} in {place} for 1 Year"
    yield _Rate(commitment, group, "Commit1Yr", unit, price * _COMMITTED)


def _gpu_rates(stem: str, price: float, place: str) -> Iterator[_Rate]:
    tail = f"running in {place}"
    yield _Rate(f"{stem} {tail}", "GPU", "OnDemand", "h", price)
    if "gpu slice" in stem:
        # Google files these spot SKUs under OnDemand.
        yield _Rate(f"Spot Preemptible {stem} {tail}", "GPU", "OnDemand", "h", price * _SPOT)
        yield _Rate(
            f"Commitment v1: {stem} in {place} for 1 Year", "GPU", "Commit1Yr", "h", price * _COMMITTED
        )
        return
    yield _Rate(f"{stem} attached to Spot Preemptible VMs {tail}", "GPU", "Preemptible", "h", price * _SPOT)
    yield _Rate(f"{stem} attached to DWS Defined Duration VMs {tail}", "GPU", "OnDemand", "h", price * _DWS)
    yield _Rate(f"Commitment v1: {stem} {tail} for 1 Year", "GPU", "Commit1Yr", "h", price * _COMMITTED)


def _describe(rate: _Rate, region: Region) -> Json:
    digits = f"{number_for(rate.description + region.name):014X}"[-12:]
    sku_id = f"{digits[:4]}-{digits[4:8]}-{digits[8:]}"
    units, nanos = divmod(round(rate.price * region.price_factor * 10**9), 10**9)
    price = {"currencyCode": "USD", "units": str(units), "nanos": nanos}
    expression = {
        "usageUnit": rate.unit,
        "usageUnitDescription": _UNITS[rate.unit],
        "displayQuantity": 1,
        "tieredRates": [{"startUsageAmount": 0, "unitPrice": price}],
    }
    return {
        "name": f"{SERVICE}/skus/{sku_id}",
        "skuId": sku_id,
        "description": rate.description,
        "category": {
            "serviceDisplayName": "Compute Engine",
            "resourceFamily": "Storage" if rate.unit.endswith("mo") else "Compute",
            "resourceGroup": rate.group,
            "usageType": rate.usage,
        },
        "serviceRegions": [region.name],
        "pricingInfo": [{"summary": "", "pricingExpression": expression, "currencyConversionRate": 1}],
        "serviceProviderName": "Google",
        "geoTaxonomy": {"type": "REGIONAL", "regions": [region.name]},
    }
