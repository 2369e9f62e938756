"""Plays a story once for each blow.

By default a test tries a seeded sample. `make soak` sets SWEEP=all, and a pattern such as
SWEEP="kill after aws #4" picks points.
With SWEEP_LOG=FILE, it notes each point that passes, and skips those that are noted.
"""

import os
import re
import sys
import traceback
from pathlib import Path

from fleet_provider.errors import FleetError

SWEEP = os.environ.get("SWEEP")


def asked_for(blows):
    return [blow for blow in blows if SWEEP == "all" or re.search(SWEEP, str(blow))]


def sweep(title, new_site, choose):
    """A site's `play(None)` returns the steps, and `choose` makes blows of them. Returns the last site."""
    site, failed = new_site(), []
    log = Path(os.environ.get("SWEEP_LOG") or os.devnull)
    passed = log.read_text() if log.exists() else ""
    blows = {f"{title}: {one}\n": one for one in choose(site.play(None))}
    for at, line in enumerate([line for line in blows if line not in passed], start=1):
        if at % 8 == 0:
            # AWS goes on listing machines that have ended, which slows every call.
            site = new_site()
        print(line, end="", flush=True)
        try:
            site.play(blows[line])
        except (AssertionError, FleetError):
            traceback.print_exc(file=sys.stdout)
            failed.append(line)
            site = new_site()
        else:
            with log.open("a") as file:
                file.write(line)
    assert not failed
    return site
