"""Computes list prices. Cloud Billing prices a machine's parts, and names them only in free text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import TypeAdapter

from fleet_provider.clouds.backoff import with_backoff
from fleet_provider.clouds.cache import CATALOG_SECONDS, cached
from fleet_provider.clouds.gcp import settings
from fleet_provider.clouds.gcp.api import CALL_SECONDS, Api
from fleet_provider.clouds.gcp.catalog import Shape
from fleet_provider.clouds.gcp.errors import translated
from fleet_provider.clouds.gcp.series import GPU_SHARES, local_ssd_gib, series_of
from fleet_provider.clouds.threads import Memo
from fleet_provider.model.cloud_errors import CloudError

Rates = dict[str, float]
"""Dollars for one unit and hour, by `MARKET/PART`."""

_SKUS = "/v1/services/6F81-5844-456A/skus"
_TABLE = TypeAdapter(dict[str, Rates])
_HOURS_A_MONTH = 730

_SPOT_WORDS = re.compile(r"^(spot )?preemptible | attached to (spot )?preemptible vms")
_HOST = re.compile(r"(?P<stem>.+?)(?: instance)? (?P<part>core|ram|local ssd) running in .+")
_GPU = re.compile(r"(?P<model>.+(?= gpu)|rtx .+gb)( gpu)? running in .+")
_SLICE = re.compile(r"(?P<series>.+) nvidia .+ \(1 gpu slice\) running in .+")
_LOCAL_SSD = re.compile(r"ssd backed local storage( in .+)?")
_PERSISTENT = re.compile(r"(?P<name>storage|balanced|ssd backed|extreme) pd (?P<part>capacity|iops)( in .+)?")
_HYPERDISK = re.compile(
    r"hyperdisk (?P<name>balanced|extreme|ml|throughput) (?P<part>capacity|iops|throughput)"
    r"( capacity)?( in .+)?"
)
_PERSISTENT_NAMES = {"storage": "standard", "ssd backed": "ssd"}
# For each type whose speed is billed, how much of it is free.
_FREE_IOPS = {"hyperdisk-balanced": 3000, "hyperdisk-extreme": 0, "pd-extreme": 0}
_FREE_THROUGHPUT = {"hyperdisk-balanced": 140, "hyperdisk-ml": 0, "hyperdisk-throughput": 0}
_STEM_NOISE = re.compile(r" (predefined|amd|arm|memory-optimized)$")
_STEMS = {
    "a3-megagpu": "a3plus",
    "a3-ultragpu": "a3ultra",
    "a4x-maxgpu": "a4x max",
    "c2-": "compute optimized",
    "m1-": "memory-optimized",
}


class Prices:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._url = settings.endpoint("cloudbilling", api.access) + _SKUS
        self._memo = Memo()

    def rates(self, region: str) -> Rates:
        """Returns the region's rates, or none if they cannot be read."""
        try:
            return self._memo.get("table", self._table).get(region, {})
        except CloudError:
            return {}

    def _table(self) -> dict[str, Rates]:
        # Google's spot prices move at most once a day, so they keep as long as the rest.
        try:
            return cached(
                ("gcp-prices-3", self._url, self._api.project), CATALOG_SECONDS, _TABLE, self._fetch
            )
        except CloudError as error:
            if error.kind != "transient":
                raise
            return {}  # Kept for this run alone, or each region would sit through the retries in turn.

    def _fetch(self) -> dict[str, Rates]:
        table: dict[str, Rates] = {}
        try:
            for sku in self._skus():
                if rate := _rate(sku):
                    for region in sku["serviceRegions"]:
                        table.setdefault(region, {}).setdefault(*rate)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise CloudError("request", "MalformedPrices", repr(error)) from None
        if not table:
            raise CloudError("request", "MalformedPrices", "Google's price list has no item that we know.")
        return table

    def _skus(self) -> Iterator[Mapping[str, Any]]:
        from google.api_core.exceptions import from_http_response
        from google.auth.transport.requests import AuthorizedSession

        query = {"currencyCode": "USD", "pageSize": "5000"}

        def next_page() -> Any:
            with translated():
                response = session.get(self._url, params=query, timeout=CALL_SECONDS)
                if not response.ok:
                    raise from_http_response(response)  # type: ignore[no-untyped-call]
            return response.json()

        with AuthorizedSession(self._api.login.credentials) as session:  # type: ignore[no-untyped-call]
            while True:
                page = with_backoff(next_page)
                yield from page.get("skus", ())
                if not page.get("nextPageToken"):
                    return
                query["pageToken"] = page["nextPageToken"]


def price_of(shape: Shape, market: str, rates: Rates) -> float | None:
    """Returns the sum of the parts' prices, or None if one is missing, as a partial sum would look cheap."""
    machine = shape.machine
    if shape.shared_core or machine.name in GPU_SHARES:
        return None  # It is billed for a fraction of the CPUs or the GPU that it lists.
    stem = next((s for start, s in _STEMS.items() if machine.name.startswith(start)), series_of(machine.name))
    parts = {f"core/{stem}": machine.cpus, f"ram/{stem}": machine.memory_gb}
    if shape.local_ssds:
        ssd = f"local ssd/{stem}" if f"{market}/local ssd/{stem}" in rates else "local ssd"
        parts[ssd] = shape.local_ssds * local_ssd_gib(machine.name)
    if machine.gpus and shape.accelerator_type:
        parts[_gpu_part(shape.accelerator_type)] = machine.gpus.count
        if f"{market}/slice/{stem}" in rates:
            parts = {f"slice/{stem}": machine.gpus.count}
    if any(f"{market}/{part}" not in rates for part in parts):
        return None
    return round(sum(rates[f"{market}/{part}"] * amount for part, amount in parts.items()), 6) or None


def price_of_disk(
    kind: str, size_gb: int, iops: int | None, throughput: int | None, rates: Rates
) -> float | None:
    """Returns the dollars a month, or None if a billed speed or the price of a part is not known."""
    parts = {"capacity": size_gb}
    for part, speed, free in (("iops", iops, _FREE_IOPS), ("throughput", throughput, _FREE_THROUGHPUT)):
        if kind in free:
            if speed is None:
                return None
            parts[part] = speed - free[kind]
    billed = {f"on-demand/{kind}/{part}": amount for part, amount in parts.items() if amount > 0}
    if not billed.keys() <= rates.keys():
        return None
    return round(sum(rates[part] * amount for part, amount in billed.items()) * _HOURS_A_MONTH, 6) or None


def _rate(sku: Mapping[str, Any]) -> tuple[str, float] | None:
    # The description decides the market: some spot SKUs are filed under OnDemand.
    text, spot = _SPOT_WORDS.subn("", sku["description"].lower())
    usage = sku["category"]["usageType"]
    if usage not in ("OnDemand", "Preemptible") or not (part := _part(text)) or not sku.get("pricingInfo"):
        return None
    expression = sku["pricingInfo"][0]["pricingExpression"]
    if not expression.get("tieredRates"):
        return None
    amount = expression["tieredRates"][-1]["unitPrice"]
    dollars = int(amount.get("units", 0)) + amount.get("nanos", 0) / 1e9
    hours = _HOURS_A_MONTH if expression["usageUnit"].endswith("mo") else 1
    market = "spot" if spot or usage == "Preemptible" else "on-demand"
    return (f"{market}/{part}", dollars / hours) if dollars > 0 else None


def _part(text: str) -> str | None:
    if match := _SLICE.fullmatch(text):
        return f"slice/{match['series']}"
    if match := _GPU.fullmatch(text):
        return _gpu_part(match["model"])
    if match := _HOST.fullmatch(text):
        return f"{match['part']}/{_STEM_NOISE.sub('', match['stem'])}"
    if match := _PERSISTENT.fullmatch(text):
        return f"pd-{_PERSISTENT_NAMES.get(match['name'], match['name'])}/{match['part']}"
    if match := _HYPERDISK.fullmatch(text):
        return f"hyperdisk-{match['name']}/{match['part']}"
    return "local ssd" if _LOCAL_SSD.fullmatch(text) else None


def _gpu_part(model: str) -> str:
    """Returns one key for a GPU's two names, such as "Nvidia H100 80GB Plus" and nvidia-h100-mega-80gb."""
    model = model.replace("plus", "mega").replace("rtx 6000 96gb", "rtx pro 6000")
    words = set(re.split(r"[ -]", model)) - {"nvidia", "tesla"}
    return f"gpu/{'-'.join(sorted(words))}"
