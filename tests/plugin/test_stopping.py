import signal
import threading
from pathlib import Path

from tests.plugin.samples import SMALL
from tests.support.processes import family_of, kill_engine

PLUGIN = "pulumi_fleet.native"
# The nodes never answer, so a create lasts until something stops it.
NEVER_READY = {"service": "ssh", "action": "login", "effect": "error"}


def start_launching(stack, sandbox):
    """An `up` whose machine exists."""
    launched = threading.Event()

    def notice(call, moment):
        if (call.action, moment) == ("RunInstances", "after"):
            launched.set()

    with sandbox.faults.watch(notice):
        process = stack.start("up", "--yes", "--skip-preview")
        while not launched.wait(0.2):
            assert process.poll() is None, process.stdout.read()
    return process


def listening_addresses(process):
    sockets = {str(link.readlink()) for link in (process / "fd").iterdir() if link.exists()}
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        for line in (process / "net" / table).read_text().splitlines()
    ]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def test_one_ctrl_c_stops_a_create_and_rolls_it_back(stack, sandbox):
    sandbox.faults.add(**NEVER_READY)
    stack.declare(train=SMALL)
    process = start_launching(stack, sandbox)
    process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode and "The operation was cancelled" in output
    assert (sandbox.leftovers(), stack.fleets()) == ([], {})
    assert [call.action for call in sandbox.faults.calls].count("RunInstances") == 1


def test_a_resource_timeout_stops_a_create_and_rolls_it_back(stack, sandbox):
    sandbox.faults.add(**NEVER_READY)
    stack.program(f"""
        limits = pulumi.CustomTimeouts(create="3s")
        Fleet("train", pulumi.ResourceOptions(custom_timeouts=limits), **{SMALL})
    """)
    assert "the resource's timeout of 3s" in stack.up(fails=True)
    assert (sandbox.leftovers(), stack.fleets()) == ([], {})


def test_what_a_failed_rollback_leaves_is_saved_and_destroy_removes_it(stack, sandbox):
    sandbox.faults.add(service="aws", action="TerminateInstances", effect="deny")
    # The state travels in a gRPC trailer, and a real fleet's is far past the usual limit for those.
    large = {"env": {f"K{number}": "x" * 1000 for number in range(100)}}
    stack.declare(train=SMALL | large | {"setup": "echo marker-setup >/dev/null; exit 3"})
    assert "`pulumi destroy` removes it" in stack.up(fails=True)
    [machine], saved = sandbox.aws.instances(), stack.fleets()["train"]
    assert saved["initErrors"]
    assert [node["instance_id"] for node in saved["outputs"]["instances"]] == [machine.id]
    assert "marker-setup" not in stack.state_file.read_text()

    sandbox.faults.clear()
    stack.destroy()
    assert (sandbox.leftovers(), stack.fleets()) == ([], {})


def test_a_cancelled_create_that_cannot_roll_back_is_saved_and_the_next_up_finishes_it(stack, sandbox):
    sandbox.faults.add(**NEVER_READY)
    sandbox.faults.add(service="aws", action="TerminateInstances", effect="deny")
    stack.declare(train=SMALL)
    process = start_launching(stack, sandbox)
    process.send_signal(signal.SIGINT)
    assert "`pulumi destroy` removes it" in process.communicate()[0]
    [machine] = sandbox.aws.instances()

    sandbox.faults.clear()
    assert "1 updated" in stack.up()
    saved = stack.fleets()["train"]
    assert [(node["instance_id"], node["status"]) for node in saved["outputs"]["instances"]] == [
        (machine.id, "idle")
    ]
    assert not saved.get("initErrors")


def test_the_plugin_listens_on_loopback_only_and_ends_when_the_engine_is_killed(stack, sandbox):
    sandbox.faults.add(**NEVER_READY)
    stack.declare(train=SMALL)
    process = start_launching(stack, sandbox)
    [plugin] = [pid for pid, command in family_of(process.pid).items() if PLUGIN in command]
    addresses = listening_addresses(Path(f"/proc/{plugin}"))
    kill_engine(process, PLUGIN)
    assert addresses in (["0100007F"], ["0000000000000000FFFF00000100007F"])


def test_more_than_four_fleets_are_created_at_once(stack, sandbox):
    together = threading.Barrier(6, timeout=120)

    def wait_for_the_others(call, moment):
        if (call.action, moment) == ("RunInstances", "before"):
            together.wait()

    quick = SMALL | {"readiness": "cloud", "preflight": "off", "aws": {"public_ips": False}}
    stack.declare(**{f"f{number}": quick for number in range(6)})
    with sandbox.faults.watch(wait_for_the_others):
        stack.up("--parallel=8")
    assert not together.broken
    assert len(sandbox.aws.instances()) == 6
