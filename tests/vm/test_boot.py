"""Fleets on the sandbox's AWS, whose node has real cloud-init, systemd and sshd. Each boot is costly, so
each test is a long story."""

import time

import pytest

from tests.support.job_fleets import launched
from tests.support.node_commands import over_ssh
from tests.support.power import AWS, Fleet
from tests.vm.guest_files import CUDA_LIBRARIES, RELEASE

pytestmark = pytest.mark.timeout(5400)

PATIENCE = 1200
TIMEOUTS = {"connect": 120, "probe": 240, "ready": PATIENCE, "setup": PATIENCE, "settle": 60, "takeover": 60}
IDLE = 30
# The first run restarts the node, and is ended by the shutdown.
RESTARTS_ONCE = [
    'echo "run $(id -u) $HOME $NODE_RANK $TOKEN" >>~/runs',
    "if [ $(wc -l <~/runs) = 1 ]; then reboot; sleep 600; fi",
]
# apt takes a POSIX lock, which flock(1) cannot. This one is held until apt says that it waits.
WAITS_FOR_THE_PACKAGE_LOCK = [
    "mkfifo ~/locked ~/waited",
    "python3 -c \"import fcntl; lock = open('/var/lib/dpkg/lock-frontend', 'w');"
    " fcntl.lockf(lock, fcntl.LOCK_EX); open('/root/locked', 'w').close(); open('/root/waited').read()\" &",
    "cat ~/locked",
    "set -o pipefail",
    "apt-get install -y sudo 2>&1 | { grep -m1 'Waiting for cache lock' >~/waited; cat; }",
    "apt-config dump APT::Periodic::Enable | grep '\"0\"'",
]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(1)


def assert_booted_cleanly(guest, boots, idle_stops):
    console = guest.console
    assert console.count("running 'init' at") == boots
    assert console.count("pulumi-fleet-idle: idle at") == console.count("reboot: Power down") == idle_stops
    assert "[WARNING]" not in console


def test_over_ssh_a_node_is_set_up_across_a_restart_works_and_stops_itself_after_each_boot(real_guest):
    guests = real_guest(0)
    fleet = Fleet(
        AWS,
        nodes=1,
        updates="extended",
        env={"TOKEN": "first-secret"},
        setup=[*RESTARTS_ONCE, *WAITS_FOR_THE_PACKAGE_LOCK],
        autostop={"idle": IDLE, "wait_for": "jobs_and_ssh"},
        timeouts=TIMEOUTS,
    )
    (guest,), (node,) = guests, fleet.record.nodes
    launched(fleet.record, f"{RELEASE}; sleep {3 * IDLE}; echo finished >job")
    assert len(node.host_keys) == 2
    assert all(key in guest.console for key in node.host_keys)
    assert fleet.record.pins == {}
    wait_for(lambda: not guest.is_on)
    assert fleet.seen() == ["stopped"]

    fleet.up(**fleet.fields | {"env": {"TOKEN": "second-secret"}})
    fleet.start()
    fleet.refresh()
    questions = [
        "cat job",
        "sudo cat /root/runs",
        "echo $TOKEN",
        "echo $LD_LIBRARY_PATH | tr : '\\n' | sort -u",
        "cat /etc/ld.so.conf.d/pulumi-fleet-cuda.conf",
        "sudo journalctl --quiet --boot=-1 --identifier=sudo | grep -q COMMAND && echo logged",
        "sudo journalctl --quiet | grep -c first-secre[t] || true",
        RELEASE,
    ]
    assert over_ssh(fleet, "; ".join(questions)).splitlines() == [
        "finished",
        *["run 0 /root 0 first-secret"] * 2,
        "second-secret",
        "/opt/amazon/efa/lib",
        CUDA_LIBRARIES,
        "logged",
        "0",
    ]
    wait_for(lambda: not guest.is_on)
    assert_booted_cleanly(guest, boots=3, idle_stops=2)


def test_without_a_login_a_spare_node_is_set_up_across_a_restart_and_ends_itself(sandbox, real_guest):
    guests = real_guest(1)
    setup = [
        # Node 0 is simulated.
        '[ -z "$FLEET_SANDBOX_GUEST" ] || exit 0',
        *RESTARTS_ONCE,
        # This makes the user data too long for AWS unless it is compressed.
        *(f"# Line {number} of a long script." for number in range(1000)),
    ]
    size = {"min": 1, "target": 2}
    fleet = Fleet(AWS, nodes=size, readiness="cloud", setup=setup, idle_duration=IDLE, timeouts=TIMEOUTS)
    (guest,) = guests
    assert fleet.statuses == ["idle", "idle"]
    assert len(fleet.record.nodes[1].host_keys) == 2
    assert over_ssh(fleet, f"sudo cat /root/runs; {RELEASE}", num=1).split() == ["run", "0", "/root", "1"] * 2
    wait_for(lambda: guest.destroyed)
    assert fleet.seen() == ["idle", "missing"]
    assert_booted_cleanly(guest, boots=2, idle_stops=1)
