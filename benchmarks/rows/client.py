"""Times many small jobs through one `Client`, beside one `run`. Each side is a whole process."""

import sys
from collections.abc import Iterator

from benchmarks.bench import PROGRAMS, Bench
from benchmarks.project import UP, Project
from benchmarks.rack import fleet_of
from benchmarks.table import Line, ratio
from benchmarks.timing import alternate, medians, require, timed

_HOSTS = 2


def small_jobs(bench: Bench) -> Iterator[Line]:
    jobs = bench.size(20)
    project = Project(bench, {"lab": fleet_of(bench.rack.free_hosts(_HOSTS)) | {"blocks": "auto"}})
    project.run(*UP)
    program = [sys.executable, PROGRAMS / "small_jobs.py", str(jobs)]
    sides = {
        "client": lambda: timed(program, cwd=project.directory),
        "run": lambda: timed(["pulumi-fleet", "run", "--gpu", "1", "--", "true"], cwd=project.directory),
    }
    samples = alternate(bench.rounds, sides)
    require(all(run.output.split() == ["0"] * jobs for run in samples["client"]), "a job did not succeed")
    times = medians(samples)
    work = f"{jobs} small jobs through one `Client`, one after another, on {_HOSTS} OpenSSH hosts"
    yield ratio(work, "one `pulumi-fleet run`", times["client"], times["run"], 5)
