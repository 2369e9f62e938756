"""The dynamic provider of volumes.

States hold a pickled reference to `fleet_provider.engine.dynamic_volume.VolumeProvider`, so the rules at the
top of `dynamic.py` hold here too.
"""

from fleet_provider.engine.dynamic import DynamicProvider
from fleet_provider.engine.tokens import DYNAMIC_VOLUME


class VolumeProvider(DynamicProvider):
    token = DYNAMIC_VOLUME
