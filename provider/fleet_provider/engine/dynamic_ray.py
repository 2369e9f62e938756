"""The dynamic provider of Ray clusters.

States hold a pickled reference to `fleet_provider.engine.dynamic_ray.RayProvider`, so the rules at the top of
`dynamic.py` hold here too.
"""

from fleet_provider.engine.dynamic import DynamicProvider
from fleet_provider.engine.tokens import DYNAMIC_RAY


class RayProvider(DynamicProvider):
    token = DYNAMIC_RAY
