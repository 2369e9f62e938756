"""The type tokens of our resources. They are public, and stored in every URN."""

DYNAMIC_FLEET = "pulumi-python:dynamic/fleet:Fleet"
DYNAMIC_RAY = "pulumi-python:dynamic/fleet:RayCluster"
DYNAMIC_SLURM = "pulumi-python:dynamic/fleet:SlurmCluster"
PLUGIN_FLEET = "fleet:index:Fleet"
FLEET_TOKENS = (DYNAMIC_FLEET, PLUGIN_FLEET)
DYNAMIC_VOLUME = "pulumi-python:dynamic/fleet:Volume"
PLUGIN_VOLUME = "fleet:index:Volume"
VOLUME_TOKENS = (DYNAMIC_VOLUME, PLUGIN_VOLUME)


def token_in(urn: str) -> str:
    """Returns the resource's own type token, without those of its parents. It is empty for no URN."""
    return urn.split("::", 3)[2].rpartition("$")[2] if urn.count("::") >= 3 else ""
