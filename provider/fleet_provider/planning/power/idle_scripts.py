"""Builds the shell scripts that install a node's idle watcher. They hold no secret."""

import shlex
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from fleet_provider.model.backends import TRAITS
from fleet_provider.planning.power.idle_rules import IdleRule, rule_for
from fleet_provider.spec import Backend, CloudSpec

# This is not under /var/lib/pulumi-fleet: if that exists, a host keeps its claims and leases there.
FOLDER = '"${PULUMI_FLEET_HOST_DIR:-/etc/pulumi-fleet}/idle"'
_LOOKS_PER_PERIOD = 10
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 15.0


def installer(backend: Backend, rule: IdleRule | None) -> str:
    """Returns the script for one node. The script's argument is the folder to install in."""
    return _install_script('"$1"', shlex.quote(_settings(rule)), backend)


def backstop_installer(backend: Backend, rule: IdleRule) -> str:
    return _install_script(FOLDER, shlex.quote(_settings(rule)), backend)


def launch_installer(spec: CloudSpec, backend: Backend, nums: Sequence[int]) -> str:
    """Returns one script for all the machines of a launch, or "" if none has a rule.

    If their rules differ, the script chooses by the node's number, which it is given as NODE_RANK.
    """
    low, high = (shlex.quote(_settings(rule_for(spec, num))) for num in (nums[0], nums[-1]))
    if low == high:
        return _install_script(FOLDER, low, backend) if rule_for(spec, nums[0]) else ""
    number = '"${NODE_RANK:?the metadata server did not tell the number of this node}"'
    choice = f"if [ {number} -ge {spec.nodes.min} ]; then settings={high}; else settings={low}; fi"
    return "\n".join([choice, _install_script(FOLDER, '"$settings"', backend)])


def _install_script(folder: str, settings: str, backend: Backend) -> str:
    parts = ["held", "closing", *TRAITS[backend].idle_scripts.power_off, "idle_watch"]
    # A here-document needs no quoting, which would take room in the user data.
    call = f"install_watcher {folder} {settings} <<'END'"
    return "\n".join([compact_source("idle_install"), call, *map(compact_source, parts), "END"])


def _settings(rule: IdleRule | None) -> str:
    if rule is None:
        return ""
    pause = min(max(rule.seconds / _LOOKS_PER_PERIOD, _SHORTEST_PAUSE), _LONGEST_PAUSE)
    flags = f"down={rule.down} discard={rule.discard_local_ssd}".lower()
    times = f"limit={round(rule.seconds * 100)} pause={pause:.1f}"
    return f"wait_for={rule.wait_for} {flags} {times}"


@cache
def compact_source(name: str) -> str:
    """Returns a script without its comments and indents, because user data has little room."""
    lines = map(
        str.strip, files("fleet_provider.node_scripts").joinpath(f"{name}.sh").read_text().splitlines()
    )
    return "\n".join(line for line in lines if line and not line.startswith("#"))
