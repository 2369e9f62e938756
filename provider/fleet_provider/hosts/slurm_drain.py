"""Joins the program by which a node of our Slurm drains and resumes itself."""

from fleet_provider.hosts.scripts.compose import source

_PARTS = ("common", "held", "closing", "ledger", "mounts_table", "slurm_work", "slurm_drain")


def program() -> str:
    """Returns `drain_program`, which `join_slurm` installs."""
    return "\n".join(source(f"{part}.sh") for part in _PARTS)
