"""Times `run` while one host of the fleet answers nothing, beside the same when all answer."""

import signal
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.project import UP, Project
from benchmarks.rack import fleet_of
from benchmarks.table import Line, ratio
from benchmarks.timing import Run, alternate, medians, require, timed


def run_beside(bench: Bench) -> Iterator[Line]:
    hosts = bench.rack.free_hosts(4)
    project = Project(bench, {"lab": fleet_of(hosts)})
    project.run(*UP)
    # An export spares the time of the `pulumi` command, which would hide some of the wait.
    export = project.directory / "fleets.json"
    timed(["pulumi-fleet", "export", "--output", export], cwd=project.directory)

    def run() -> Run:
        done = timed(["pulumi-fleet", "run", "--from", export, "--detach", "true"])
        require(len(done.output.strip()) == 8, "`run` printed no job's id")
        return done

    def run_while_silent() -> Run:
        hosts[0].send_signal(signal.SIGSTOP)
        try:
            return run()
        finally:
            hosts[0].send_signal(signal.SIGCONT)

    times = medians(alternate(bench.rounds, {"silent": run_while_silent, "answering": run}))
    yield ratio(
        "`run` on 4 hosts, of which one is silent", "all 4 answer", times["silent"], times["answering"], 1.3
    )
