"""The dynamic provider of Slurm clusters.

States hold a pickled reference to `fleet_provider.engine.dynamic_slurm.SlurmProvider`, so the rules at the
top of `dynamic.py` hold here too.
"""

from fleet_provider.engine.dynamic import DynamicProvider
from fleet_provider.engine.tokens import DYNAMIC_SLURM


class SlurmProvider(DynamicProvider):
    token = DYNAMIC_SLURM
