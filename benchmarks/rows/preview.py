"""Times a preview in which nothing has changed."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from benchmarks.bench import PROGRAMS, Bench
from benchmarks.project import UP, Project
from benchmarks.rack import fleet_of
from benchmarks.table import Line, count, ratio
from benchmarks.timing import alternate, medians, require

_FLEETS = 10
_PREVIEW = ("preview", "--expect-no-changes")
_SDKS = ("boto3", "botocore", "google.cloud", "google.auth", "google.api_core", "asyncssh")


def unchanged(bench: Bench) -> Iterator[Line]:
    size = bench.size(100)
    hosts = bench.rack.free_hosts(_FLEETS * size)
    fleets = {f"lab{number}": fleet_of(hosts[number::_FLEETS]) for number in range(_FLEETS)}
    ours = Project(bench, fleets)
    ours.run(*UP)
    require(ours.idle_nodes() == len(hosts), "the fleets lack hosts")
    instances = {name: {"instances": fleet["outputs"]["instances"]} for name, fleet in ours.fleets().items()}
    projects = {
        "ours": ours,
        "do-nothing": _do_nothing(bench, fleets, {}),
        "with instances": _do_nothing(bench, fleets, instances),
    }
    contacts = bench.rack.contacts()
    trace = _trace(ours)
    sides = {name: partial(project.run, *_PREVIEW) for name, project in projects.items()}
    times = medians(alternate(bench.rounds, sides))
    work = f"`pulumi preview` of {_FLEETS} unchanged fleets of {size} hosts"
    yield ratio(work, "a do-nothing dynamic provider", times["ours"], times["do-nothing"], 1.2)
    yield ratio("…", "one that saves the same `instances`", times["ours"], times["with instances"])
    calls = sum(line.startswith("network ") for line in trace) + len(bench.rack.contacted_since(contacts))
    yield count("network calls", calls, 0)
    yield count("cloud or SSH libraries imported", sum(f"import {name}" in trace for name in _SDKS), 0)


def _do_nothing(bench: Bench, fleets: Mapping[str, Any], outputs: Mapping[str, Any]) -> Project:
    project = Project(bench, fleets)
    program = project.directory / "__main__.py"
    program.write_text(program.read_text().replace("from pulumi_fleet import", "from do_nothing import"))
    shutil.copy(PROGRAMS / "do_nothing.py", project.directory)
    for name in fleets:
        (project.directory / f"{name}.json").write_text(json.dumps(outputs.get(name, {})))
    project.run(*UP)
    return project


def _trace(project: Project) -> list[str]:
    """Returns the imports and connections of a separate run, which is not timed."""
    log = project.directory / "trace"
    project.run(
        *_PREVIEW, env=os.environ | {"PYTHONPATH": str(PROGRAMS / "tracing"), "BENCH_TRACE": str(log)}
    )
    lines = log.read_text().splitlines()
    # Only the provider causes these two lines, so they prove that the trace covers its process.
    saw_provider = "import fleet_provider.engine.kinds.fleet" in lines and any(
        "engine (" in line for line in lines
    )
    require(saw_provider, "the trace missed the provider")
    return lines
