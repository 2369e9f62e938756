"""Finds the offers of the regions given, and prints when it began and ended, with its imports done."""

import asyncio
import json
import sys
import time

import fleet_provider.clouds.aws  # noqa: F401
from fleet_provider.lifecycle.cloud.accounts import Clouds
from fleet_provider.lifecycle.cloud.offers import find_offers
from fleet_provider.model.desired import StackConfig
from fleet_provider.spec import CloudSpec

spec = CloudSpec.model_validate(json.loads(sys.argv[1]))
began = time.monotonic()
offers = asyncio.run(find_offers(Clouds(spec, StackConfig()), spec)).shortlist.offers
print(json.dumps({"began": began, "ended": time.monotonic(), "offers": len(offers)}))
