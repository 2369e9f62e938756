"""The `contexts` command."""

import asyncio
from dataclasses import asdict

from fleet_provider.actions.kubernetes import list_contexts
from fleet_provider.cli.console import print_json, progress
from fleet_provider.cli.options import AsJson
from fleet_provider.cli.views.kubernetes import print_contexts


def contexts(as_json: AsJson = False) -> None:
    with progress("asking Kubernetes"):
        found = asyncio.run(list_contexts())
    if as_json:
        print_json({"contexts": [*map(asdict, found)]})
    else:
        print_contexts(found)
