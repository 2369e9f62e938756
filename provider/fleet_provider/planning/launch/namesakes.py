"""Gives each of a fleet's machines an id of its own, where ids are names that are unique only in a zone.

A launch that got no clear answer can make its machines after another zone has been given their names.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from fleet_provider.model.resources import Machine


def told_apart(
    listed: Sequence[Machine], zones: Mapping[str, str], awaited: Collection[str]
) -> tuple[Machine, ...]:
    """Returns the machines, with the id NAME.ZONE for each whose name another of them has.

    `zones` has the zone of each id that is known, and `awaited` the new ids that no list has shown yet.
    A known machine keeps its id until it ends. Of unknown ones, a prepared machine gets the plain name.
    """

    def claim(machine: Machine) -> tuple[bool, bool, bool, str]:
        return not machine.alive, zones.get(machine.id) != machine.zone, not machine.prepared, machine.zone

    holders = {name: zones[name] for name in awaited}
    for machine in sorted(listed, key=claim):
        if zones.get(machine.id) == machine.zone or _with_zone(machine).id not in zones:
            holders.setdefault(machine.id, machine.zone)
    return tuple(
        machine if holders.get(machine.id) == machine.zone or not machine.uid else _with_zone(machine)
        for machine in listed
    )


def _with_zone(machine: Machine) -> Machine:
    return replace(machine, id=f"{machine.id}.{machine.zone}")
