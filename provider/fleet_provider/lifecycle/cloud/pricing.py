"""Prices for offers: the user's own first, then the cloud's."""

from collections.abc import Sequence

from fleet_provider.clouds.protocol import Cloud
from fleet_provider.lifecycle.waiting import in_thread
from fleet_provider.planning.capacity import Offer
from fleet_provider.planning.offers import with_table_price
from fleet_provider.spec import CloudSpec


async def priced(cloud: Cloud, spec: CloudSpec, offers: Sequence[Offer]) -> list[Offer]:
    listed = [with_table_price(spec, offer) for offer in offers]
    unpriced = [offer for offer in listed if offer.price is None]
    quoted = await in_thread(cloud.quote, unpriced) if unpriced else ()
    return [*(offer for offer in listed if offer.price is not None), *quoted]
