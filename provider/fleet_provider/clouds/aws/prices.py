"""Reads list and spot prices. A price that cannot be read is unknown, and is asked for again next time."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from string import ascii_lowercase
from typing import Annotated

from pydantic import Field, TypeAdapter

from fleet_provider.clouds.aws.api import Api, Record, each
from fleet_provider.clouds.cache import CATALOG_SECONDS, SPOT_SECONDS, cached
from fleet_provider.model.capacity import Offer
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.volumes import Disk, DiskRequest
from fleet_provider.model.zones import is_local_zone, region_of

Prices = dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]]

_SHAPE = TypeAdapter(Prices)
_PRICING_REGION = "us-east-1"  # It serves the prices of every region.
_FEW_TYPES = 10  # A region's whole list is about this many pages.
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
}
# For each group of the price list, the IOPS above which it applies.
_IOPS_TIERS = {
    "gp3": {"EBS IOPS": 3000},
    "io1": {"EBS IOPS": 0},
    "io2": {"EBS IOPS": 0, "EBS IOPS Tier 2": 32000, "EBS IOPS Tier 3": 64000},
}
_FREE_THROUGHPUT = 125
_PRICED_BY_SIZE = ("gp2", "st1", "sc1", "standard")
_BROKEN = (CloudError, ValueError, LookupError, TypeError, AttributeError)


def quote(api: Api, offers: Sequence[Offer]) -> tuple[Offer, ...]:
    if not offers:
        return ()
    region = offers[0].region
    listed = {
        code: _on_demand(
            api, code, _types([offer for offer in offers if _price_list(offer) == code], "on-demand")
        )
        for code in dict.fromkeys(map(_price_list, offers))
    }
    spot = _spot(api, region, _types(offers, "spot"))

    def price(offer: Offer) -> float | None:
        if offer.market == "spot":
            return spot.get(f"{offer.machine.name} {offer.zone}")
        return (
            listed[_price_list(offer)].get(offer.machine.name) if offer.market == "on-demand" else offer.price
        )

    return tuple(replace(offer, price=price(offer)) for offer in offers)


def list_prices(rows: Sequence[str]) -> Prices:
    """Returns prices by type from the Pricing API's rows. Capacity Block rows match the same filters."""
    prices = {}
    for row in map(json.loads, rows):
        attributes = row["product"]["attributes"]
        if attributes.get("marketoption", "OnDemand") == "OnDemand" and (price := _price_in(row)):
            prices[attributes["instanceType"]] = price
    return prices


def of_volume(api: Api, disk: Disk | DiskRequest) -> float | None:
    """Returns the dollars a month, or None if the price of a part is missing."""
    if disk.type not in (*_IOPS_TIERS, *_PRICED_BY_SIZE):
        return None
    parts: dict[str, float] = {"GB-Mo": disk.size_gb}
    iops = disk.iops or 0
    for group, above in reversed(_IOPS_TIERS.get(disk.type, {}).items()):
        parts[group], iops = iops - above, min(iops, above)
    parts["EBS Throughput"] = ((disk.throughput or 0) - _FREE_THROUGHPUT) / 1024  # It is priced by GiB/s.
    rates = _listed(api, {"regionCode": _price_list(disk), "volumeApiName": disk.type}, _volume_rates)
    billed = {part: amount for part, amount in parts.items() if amount > 0}
    if not billed.keys() <= rates.keys():
        return None
    return round(sum(rates[part] * amount for part, amount in billed.items()), 6) or None


def _volume_rates(rows: Sequence[str]) -> Prices:
    rates = {}
    for row in map(json.loads, rows):
        product = row["product"]
        part = "GB-Mo" if product.get("productFamily") == "Storage" else product["attributes"].get("group")
        if part and (price := _price_in(row)):
            rates[part] = price
    return rates


def _price_in(row: Record) -> float | None:
    terms = row["terms"].get("OnDemand", {}).values()
    amounts = (
        _dollars(dimension["pricePerUnit"].get("USD", "0"))
        for term in terms
        for dimension in term["priceDimensions"].values()
    )
    return next(filter(None, amounts), None)


def _price_list(placed: Offer | Disk | DiskRequest) -> str:
    """Returns the region code. A Local Zone has its own, such as us-west-2-lax-1."""
    region = region_of(placed.zone) if isinstance(placed, DiskRequest) else placed.region
    return placed.zone.rstrip(ascii_lowercase) if is_local_zone(placed.zone, region) else region


def _types(offers: Sequence[Offer], market: str) -> list[str]:
    return sorted({offer.machine.name for offer in offers if offer.market == market})


def _on_demand(api: Api, region: str, names: list[str]) -> Prices:
    def ask(narrowing: dict[str, str]) -> Prices:
        return _listed(api, {"regionCode": region, **_PLAIN_LINUX, **narrowing}, list_prices)

    queries = [{"instanceType": name} for name in names] if len(names) <= _FEW_TYPES else [{}]
    return {name: price for prices in each(ask, queries) for name, price in prices.items()}


def _listed(api: Api, terms: dict[str, str], read: Callable[[Sequence[str]], Prices]) -> Prices:
    query: Record = {
        "ServiceCode": "AmazonEC2",
        "Filters": [{"Type": "TERM_MATCH", "Field": key, "Value": value} for key, value in terms.items()],
        "MaxResults": 100,
    }
    return _kept(
        lambda: api.cache_key(_PRICING_REGION, "pricing", *terms.values()),
        CATALOG_SECONDS,
        lambda: read(api.pages(_PRICING_REGION, "pricing:GetProducts", "PriceList", **query)),
    )


def _spot(api: Api, region: str, names: list[str]) -> Prices:
    """Returns spot prices by type and zone."""
    if not names:
        return {}
    few = names if len(names) <= _FEW_TYPES else []

    def fetch() -> Prices:
        query: Record = {"ProductDescriptions": ["Linux/UNIX"], "StartTime": datetime.now(UTC)}
        if few:
            query["InstanceTypes"] = few
        history = api.pages(region, "ec2:DescribeSpotPriceHistory", "SpotPriceHistory", **query)
        return {
            f"{entry['InstanceType']} {entry['AvailabilityZone']}": price
            for entry in sorted(history, key=lambda entry: entry["Timestamp"])
            if (price := _dollars(entry["SpotPrice"]))
        }

    return _kept(lambda: api.cache_key(region, "ec2", "spot", *few), SPOT_SECONDS, fetch)


def _kept(key: Callable[[], Sequence[str]], lifetime: float, fetch: Callable[[], Prices]) -> Prices:
    def fetch_some() -> Prices:
        if prices := fetch():
            return prices
        raise LookupError("an empty answer is not worth keeping")

    try:
        return cached(key(), lifetime, _SHAPE, fetch_some)
    except _BROKEN:
        return {}


def _dollars(text: str) -> float | None:
    amount = float(text)
    return amount if math.isfinite(amount) and amount > 0 else None
