"""Times `status` on many hosts, beside other tools that run the same script."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from benchmarks.bench import Bench
from benchmarks.peers import Peers
from benchmarks.project import UP, Project
from benchmarks.rack import JUMP_HOST, fleet_of
from benchmarks.table import Line, count, ratio
from benchmarks.timing import Run, alternate, medians, require, timed
from tests.support.sshd import SshHost

# The most that sshd's default MaxStartups never drops.
_PENDING_LOGINS = 10


@dataclass(frozen=True)
class _Side:
    run: Callable[[], Run]
    answers: Callable[[str], int]


def direct(bench: Bench) -> Iterator[Line]:
    hosts = bench.rack.free_hosts(bench.size(64))
    peers = Peers(bench, hosts)
    rivals = {
        "parallel `ssh`": partial(peers.ssh, len(hosts)),
        "bare asyncssh": peers.asyncssh,
        "pyinfra": peers.pyinfra,
        "Ansible": peers.ansible,
    }
    sides = {"ours": _ours(bench, hosts)} | {name: _Side(run, peers.answers) for name, run in rivals.items()}
    times, answered = _race(bench, sides)
    require(set(answered.values()) == {len(hosts)}, f"not every host answered: {answered}")
    fastest = min(rivals, key=times.__getitem__)
    goals = {"pyinfra": 1, "Ansible": 0.4} | {fastest: 1.15}
    for place, name in enumerate(sorted(rivals, key=times.__getitem__)):
        work = "…" if place else f"`status` of {len(hosts)} OpenSSH hosts"
        yield ratio(work, name, times["ours"], times[name], goals.get(name))


def behind_jump_host(bench: Bench) -> Iterator[Line]:
    hosts = bench.rack.free_hosts(bench.size(64))
    peers = Peers(bench, hosts)
    sides = {
        "ours": _ours(bench, hosts, proxy_jump=JUMP_HOST),
        "ssh -J": _Side(partial(peers.ssh, _PENDING_LOGINS, "-J", JUMP_HOST), peers.answers),
    }
    contacts = bench.rack.contacts()
    sides["ours"].run()
    require(JUMP_HOST in bench.rack.contacted_since(contacts), "the jump host was passed over")
    times, answered = _race(bench, sides)
    rival = f"`ssh -J`, {_PENDING_LOGINS} at a time ({answered['ssh -J']} answer)"
    yield ratio("The same behind one jump host", rival, times["ours"], times["ssh -J"], 1)
    yield count("hosts that answer", answered["ours"], len(hosts))


def _ours(bench: Bench, hosts: list[SshHost], **login: str) -> _Side:
    """Runs `status` from an export, because the other tools also read their hosts from a file."""
    project = Project(bench, {"lab": fleet_of(hosts, **login)})
    project.run(*UP)
    export = project.directory / "fleets.json"
    timed(["pulumi-fleet", "export", "--output", export], cwd=project.directory)

    def answers(output: str) -> int:
        return sum(node["status"] == "idle" for node in json.loads(output)["fleets"][0]["instances"])

    return _Side(lambda: timed(["pulumi-fleet", "status", "--json", "--from", export], check=False), answers)


def _race(bench: Bench, sides: Mapping[str, _Side]) -> tuple[dict[str, float], dict[str, int]]:
    """Returns the median times, and the fewest hosts that answered in any round."""
    samples = alternate(bench.rounds, {name: side.run for name, side in sides.items()})
    answered = {name: min(sides[name].answers(run.output) for run in runs) for name, runs in samples.items()}
    return medians(samples), answered
