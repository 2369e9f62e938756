import asyncio
import os
import resource
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from tests.support.hosts import Run, endpoint, failure, run
from tests.support.sshd import public_line

RELAY = """
import os, select, socket, sys
print("a remark on stderr", file=sys.stderr, flush=True)
server = socket.create_connection((sys.argv[1], int(sys.argv[2])))
other = {0: server.fileno(), server.fileno(): 1}
while data := os.read(source := select.select(list(other), [], [])[0][0], 4096):
    os.write(other[source], data)
"""


def look_at_all(targets):
    return lambda hosts: asyncio.gather(*map(hosts.look, targets), return_exceptions=True)


def kinds(results):
    return [result.kind if isinstance(result, HostError) else result.inventory.cpus for result in results]


def aliases(home, host, count, **fields):
    (home / ".ssh/config").write_text(f"Host node*\n HostName {host.hostname}\n")
    return [endpoint(host, hostname=f"node{number}", **fields) for number in range(count)]


def test_one_connection_serves_many_calls_at_once(host):
    assert kinds(run(look_at_all([endpoint(host)] * 15))) == [64] * 15
    assert host.logins() == 1


def test_a_stopped_host_is_unreachable_until_it_is_back(host):
    async def work(hosts):
        await hosts.look(endpoint(host))
        host.stop()
        down = await look_at_all([endpoint(host)])(hosts)
        host.start()
        await hosts.look(endpoint(host))
        host.stop()
        host.start()
        return [*down, await hosts.look(endpoint(host))]

    assert kinds(run(work)) == ["unreachable", 64]


def test_a_silent_host_is_unreachable(host):
    host.send_signal(signal.SIGSTOP)
    assert "no answer in 0.3 s" in failure("unreachable", Run(connect_timeout=0.3).look, endpoint(host))


def test_forty_hosts_share_one_login_to_a_bastion_and_none_is_dropped(rack, home):
    bastion, node = (rack.add(name, options=["MaxStartups 10"]) for name in ("bastion", "node"))
    assert kinds(run(look_at_all(aliases(home, node, 40, jump=endpoint(bastion))))) == [64] * 40
    assert (bastion.logins(), node.logins()) == (1, 40)
    assert "maxstartups" not in (node.root / "log").read_text().lower()
    assert len(run.connections.pins) == 41


def test_more_hosts_than_open_files_allow_all_answer(host, home):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    targets = aliases(home, host, 45)
    with ExitStack() as stack:
        # As in a notebook, most of what the limit allows is open already.
        for _ in range(200):
            stack.enter_context(Path(os.devnull).open())
        in_use = len(list(Path("/proc/self/fd").iterdir()))
        resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + 35, limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        results = run(look_at_all(targets))
    assert kinds(results) == [64] * 45


def test_a_chain_from_the_config_is_checked_against_a_custom_known_hosts(rack, host, home):
    outer, inner = rack.add("outer"), rack.add("inner")
    known = home / "known"
    known.write_text(
        "".join(f"[{server.hostname}]:{server.port} {server.host_key}\n" for server in rack.hosts.values())
    )
    (home / ".ssh/config").write_text(
        f"Host node*\n Port {host.port}\n ProxyJump outer,{inner.user}@inner:{inner.port}\n"
        f"Host outer\n Port {outer.port}\n"
        f"Host *\n HostName 127.0.0.1\n User {host.user}\n IdentityFile {rack.identity_file}\n"
        f" UserKnownHostsFile {known}\n"
    )
    assert kinds(run(look_at_all([Endpoint("node1"), Endpoint("node2")]))) == [64, 64]
    assert (outer.logins(), inner.logins(), run.connections.first_contacts) == (1, 1, set())
    outer.change_host_key()
    assert "host key of outer" in failure("jump", run.look, Endpoint("node1"))


@pytest.mark.parametrize("fault", ["stopped", "refuses the key", "other host key", "no forwarding"])
def test_any_failure_of_a_jump_host_is_blamed_on_it(rack, host, fault):
    bastion = rack.add("bastion", options=["AllowTcpForwarding no"] if fault == "no forwarding" else [])
    keys = (public_line(rack.identity_file),) if fault == "other host key" else ()
    if fault == "stopped":
        bastion.stop()
    if fault == "refuses the key":
        bastion.authorize()
    jump = endpoint(bastion, host_keys=keys)
    assert f"jump host {jump.label}" in failure("jump", run.look, endpoint(host, jump=jump))


def test_a_dead_host_behind_a_live_jump_host_is_unreachable(rack, host):
    target = endpoint(host, jump=endpoint(rack.add("bastion")))
    host.stop()
    failure("unreachable", run.look, target)


def test_a_silent_jump_host_costs_one_time_out_for_all_its_hosts(rack, host, home):
    bastion = rack.add("bastion")
    bastion.send_signal(signal.SIGSTOP)
    first, *others = aliases(home, host, 30, jump=endpoint(bastion))

    async def work(hosts):
        failed = await look_at_all([first])(hosts)
        bastion.send_signal(signal.SIGCONT)
        return failed + await look_at_all(others)(hosts)

    assert kinds(Run(connect_timeout=1)(work)) == ["jump"] * 30
    assert bastion.logins() == 0


def test_a_jump_host_that_freezes_is_not_taken_for_dead_hosts(rack, host, home):
    bastion = rack.add("bastion")
    first, *others = aliases(home, host, 4, jump=endpoint(bastion))

    async def work(hosts):
        await hosts.look(first)
        bastion.send_signal(signal.SIGSTOP)
        return await look_at_all([first, *others])(hosts)

    assert kinds(Run(connect_timeout=2)(work)) == ["jump"] * 4


def test_a_loop_of_jump_hosts_is_explained(home):
    (home / ".ssh/config").write_text("ProxyJump bastion")
    assert "loop" in failure("jump", run.look, Endpoint("a"))


def test_a_proxy_command_carries_the_connection_and_ends_with_it(host, home):
    (home / "relay.py").write_text(RELAY)
    command = f"echo $$ >~/pid; exec {sys.executable} ~/relay.py %h %p"
    (home / ".ssh/config").write_text(f"ProxyCommand {command}")
    assert run.look(endpoint(host)).inventory.cpus == 64
    with pytest.raises(ProcessLookupError):
        os.kill(int((home / "pid").read_text()), 0)


@pytest.mark.parametrize(
    "command, kind, words",
    [("echo no route >&2", "unreachable", "no route"), ("no-such-proxy %h", "jump", "no-such-proxy")],
)
def test_a_failed_proxy_command_is_quoted(host, home, command, kind, words):
    (home / ".ssh/config").write_text(f"ProxyCommand {command}")
    assert words in failure(kind, run.look, endpoint(host))


def test_a_host_name_is_never_run_by_a_proxy_command(host, home):
    (home / ".ssh/config").write_text("ProxyCommand echo %h")
    failure("login", run.look, endpoint(host, hostname="$(touch ~/ran)"))
    assert not (home / "ran").exists()
