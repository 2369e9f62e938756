"""The one gate: no path ends, stops or reboots a machine that has work, however late the work starts."""

import ast
import asyncio
import re
from pathlib import Path

import pytest

import fleet_provider
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.power import reboot, stop
from fleet_provider.lifecycle.cloud.power import start as power_start
from fleet_provider.lifecycle.jobs.connection import open_connection
from fleet_provider.lifecycle.jobs.cordon import set_cordon
from fleet_provider.lifecycle.jobs.queue import collect_jobs
from fleet_provider.lifecycle.jobs.start import JobRequest, LeaseLost, start
from fleet_provider.lifecycle.observe import look_at_all
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.lifecycle.ssh import release
from fleet_provider.model.probe_result import Cordon
from fleet_provider.planning.jobs.selection import NoRoom, choose
from fleet_provider.spec import load_spec
from tests.recovery.grounds import CALM, HASTY
from tests.recovery.interrupts import Blow, Step, strike
from tests.support.cloud_driver import eventually
from tests.support.job_fleets import cancelled, launched
from tests.support.snapshots import demand
from tests.support.writers import ENDS, meanwhile, power

SOURCE = Path(fleet_provider.__file__).parent
ADAPTERS = {"Cloud", "AwsCloud", "GcpCloud"}
NOT_CLOUDS = ("jobs", "dashboard", "server", "reporter", "progress", "spinner")
POWER_METHODS = {"terminate", "stop", "reboot"}
POWER_CALLS = re.compile(r"(ec2:(Terminate|Stop|Reboot)Instances|Instances\.(delete|stop|suspend|reset))")


def job_states(record):
    return [listed.job.status for listed in asyncio.run(collect_jobs([record], Silent())).jobs]


def takes_the_lock(call):
    return call.action in ("CreateSecurityGroup", "firewalls.insert")


def test_only_the_gate_reaches_a_clouds_terminate_stop_or_reboot():
    """Any mention counts, so that no alias hides one. Modules and the listed objects are no clouds."""
    users, senders = set(), set()
    for file in [*SOURCE.rglob("*.py"), *(SOURCE.parents[1] / "sdk").rglob("*.py")]:
        if "hosts" in file.relative_to(SOURCE.parents[1]).parts:
            continue  # import-linter keeps that layer away from the clouds.
        nodes = list(ast.walk(ast.parse(file.read_text())))
        imported = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
        for node in nodes:
            if isinstance(node, ast.Attribute) and node.attr in POWER_METHODS:
                owner = ast.unparse(node.value)
                if not (owner.endswith(NOT_CLOUDS) or owner in imported - ADAPTERS):
                    users.add((file.parent.name, file.name, ast.unparse(node)))
            elif isinstance(node, ast.Constant) and POWER_CALLS.fullmatch(str(node.value)):
                senders.add(file.parent.name)
    assert {user for user in users if user[0] not in senders} == {
        ("cloud", "gate.py", f"cloud.{method}") for method in POWER_METHODS
    }
    # Nothing reaches into an adapter, within which only its own methods of those names pass the request on.
    assert senders == {"aws", "gcp"}
    outside = [file for file in SOURCE.rglob("*.py") if "clouds" not in file.relative_to(SOURCE).parts]
    assert [file.name for file in outside if re.search(r"clouds\.(aws|gcp)[. ]", file.read_text())] == []
    assert {file for folder, file, _ in users if folder in senders} <= {"cloud.py"}


COMMANDS = {
    "destroy": lambda fleet, fields: fleet.destroy(),
    "replace": lambda fleet, fields: fleet.up(
        **fields | {"updates": "strict"}, blocks="auto", preflight="off"
    ),
    "shrink": lambda fleet, fields: fleet.up(**fields | {"nodes": 0}),
    "stop": lambda fleet, fields: power(fleet.record, stop.stop, discard_local_ssd=False, force=False),
    "reboot": lambda fleet, fields: power(fleet.record, reboot.reboot, 0, force=False),
    "remove": lambda fleet, fields: power(fleet.record, stop.remove, 0, force=False),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_job_that_starts_after_the_first_look_is_seen_and_its_node_opens_again(aws, fleet, command):
    fields = aws.fields("train", 1, updates="extended")
    fleet.up(**fields)
    record = fleet.record
    with (
        meanwhile(aws.sandbox, takes_the_lock, lambda: launched(record, "sleep 100")) as job,
        pytest.raises(FleetError, match=r"(?s)in use.*train-0: job \w+ of ada"),
    ):
        COMMANDS[command](fleet, fields)
    assert job_states(record) == ["running"]
    cancelled(record, job.result().job.submission.id)
    launched(record, "true")


@pytest.mark.parametrize("command", ["destroy", "stop"])
def test_after_the_gates_look_no_job_starts_even_from_an_earlier_choice(cloud, fleet, command):
    fields = cloud.fields("train", 1)
    fleet.up(**fields)
    choice = choose(asyncio.run(look_at_all([fleet.record], Silent())), demand())

    async def start_as_chosen():
        async with open_connection(choice.record) as site:
            await start(site, choice, JobRequest(demand(), ("sleep 100",), "ada"), Silent())

    def try_jobs():
        with pytest.raises(LeaseLost, match="about to be stopped"):
            asyncio.run(start_as_chosen())
        with pytest.raises(NoRoom, match="1 about to be stopped"):
            launched(choice.record, "true")

    with meanwhile(cloud.sandbox, (*ENDS, "StopInstances", "instances.stop"), try_jobs) as tried:
        COMMANDS[command](fleet, fields)
    tried.result()
    if command == "stop":
        power(fleet.record, power_start.start)
        launched(fleet.record, "true")


def test_a_node_whose_stop_the_cloud_refuses_takes_jobs_again(aws, fleet):
    fleet.up(**aws.fields("train", 1))
    aws.sandbox.faults.add(effect="deny", action="StopInstances")
    with pytest.raises(FleetError, match="did not stop"):
        COMMANDS["stop"](fleet, {})
    launched(fleet.record, "true")


def test_a_node_whose_stop_got_no_clear_answer_stays_closed(aws, fleet):
    fleet.up(**aws.fields("train", 1))
    aws.sandbox.faults.add(effect="throttle", action="StopInstances")
    with pytest.raises(FleetError, match="did not stop"):
        COMMANDS["stop"](fleet, {})
    with pytest.raises(NoRoom, match="about to be stopped"):
        launched(fleet.record, "true")


def test_the_idle_watcher_closes_its_node_before_it_powers_off(gcp, fleet):
    account = {"service_account": "nodes@sandbox.iam.gserviceaccount.com"}
    saved = []

    def try_a_job():
        eventually(lambda: saved)
        with pytest.raises(NoRoom, match="1 about to be stopped"):
            launched(saved[0], "true")

    with meanwhile(gcp.sandbox, ["instances.stop"], try_a_job) as tried:
        fleet.up(**gcp.fields("train", 1, autostop={"idle": "1s"}, gcp=account))
        saved.append(fleet.record)
        tried.result(60)


def test_a_job_that_starts_before_a_hosts_release_keeps_every_host_in_the_fleet(rack, fleet):
    fleet.up(**rack.fields("train", 2))
    record, guest = fleet.record, rack.guest("gpu2")

    def closes(call):
        return call.mutating and call.host == "gpu2"

    with (
        meanwhile(rack.sandbox, closes, lambda: guest.start_container("late", {"pulumi-fleet": "train"})),
        pytest.raises(FleetError, match=r"(?s)in use.*gpu2: container late"),
    ):
        fleet.destroy()
    assert len(rack.held("train")) == 2
    launched(record, "true")


def test_release_looks_again_after_its_question(rack, fleet):
    fleet.up(**rack.fields("train", 1))
    spec = load_spec({"ssh_config": {"hosts": ["gpu1"]}})
    hold = asyncio.run(release.examine(spec, Silent()))
    launched(fleet.record, "sleep 100")
    with pytest.raises(FleetError, match="in use"):
        asyncio.run(release.release(spec, hold, force=False))
    assert len(rack.held("train")) == 1


def test_a_cordon_outlasts_a_replace_and_goes_with_a_destroy(rack, fleet):
    fleet.up(**rack.fields("train", 1))
    asyncio.run(set_cordon(fleet.record, fleet.record.nodes[0], Cordon("ada", "bad fan")))
    assert fleet.up(**rack.fields("train", 1, blocks="auto")) == "replace"
    (seen,) = asyncio.run(look_at_all([fleet.record], Silent()))
    assert seen.probes[0].cordon == Cordon("ada", "bad fan")
    fleet.destroy()
    assert not (rack.guest("gpu1").host_dir / "shared").exists()


def test_an_update_does_not_set_up_a_colleagues_node_again(cloud, fleet):
    fields = cloud.fields("train", "0..2", setup="true", env={"STAGE": "dev"})
    fleet.up(**fields)
    (node,) = launched(fleet.record, "sleep 100").record.nodes
    # As on a full disk, nothing more can be written there.
    cloud.sandbox.faults.add(service="ssh", mutating=True, effect="error")
    fleet.refresh()
    assert fleet.up(**fields, force_destroy=True) == "update"
    cloud.sandbox.faults.clear()
    assert [(one.instance_id, one.prepared) for one in fleet.record.nodes] == [(node.instance_id, True)]
    assert (job_states(fleet.record), fleet.log.warnings) == (["running"], [])


def test_a_rollback_spares_its_own_machine_if_it_shows_work(aws, fleet):
    fleet.up(**aws.fields("train", 0, updates="extended", setup="exit 3"))

    def start_work():
        (machine,) = aws.held("train")
        aws.guest(machine.name).start_gpu_process("trainer")

    with (
        meanwhile(aws.sandbox, lambda call: call.service == "ssh" and call.mutating, start_work),
        pytest.raises(FleetError, match="exit code 3"),
    ):
        fleet.up(**aws.fields("train", 1, updates="extended", setup="exit 3"))
    assert "trainer" in str(fleet.log) and len(aws.held("train")) == 1


def test_a_failed_start_leaves_a_node_up_that_has_taken_a_job(cloud, fleet):
    fleet.up(**cloud.fields("train", 2))
    fleet.up(**cloud.fields("train", 2, timeouts=CALM | {"ready": 3}))
    power(fleet.record, stop.stop, discard_local_ssd=False, force=False)
    first, second = (node.instance_id for node in fleet.record.nodes)
    cloud.guest(second).go_down()

    def logs_in(call):
        return call.service == "ssh" and call.host == cloud.guest(first).name

    with (
        meanwhile(cloud.sandbox, logs_in, lambda: cloud.guest(first).start_gpu_process("trainer")),
        pytest.raises(FleetError, match=r"(?s)did not start.*stay up.*train-0: trainer"),
    ):
        power(fleet.record, power_start.start)
    assert (cloud.runs(first), cloud.runs(second)) == (True, False)


@pytest.mark.parametrize("refreshes", [True, False])
def test_shrinking_takes_a_broken_node_first(aws, fleet, refreshes):
    fleet.up(**aws.fields("train", 3, updates="extended"))
    aws.guest(fleet.record.nodes[0].instance_id).lose_gpu()
    if refreshes:
        fleet.refresh()
        fleet.up(**aws.fields("train", 3, updates="extended", tags={"team": "ml"}))
        assert fleet.statuses == ["degraded", "idle", "idle"]
    fleet.up(**aws.fields("train", 2, updates="extended"))
    assert [node.num for node in fleet.record.nodes] == [1, 2]


def test_a_replace_whose_delete_would_fail_half_way_ends_nothing(aws, fleet):
    fleet.up(**aws.fields("train", 1))
    ec2, ((_, ours),) = aws.client(), fleet.record.firewalls
    vpc = ec2.describe_security_groups(GroupIds=[ours])["SecurityGroups"][0]["VpcId"]
    theirs = ec2.create_security_group(GroupName="database", Description="db", VpcId=vpc)["GroupId"]
    rule = {"IpProtocol": "tcp", "FromPort": 5432, "ToPort": 5432, "UserIdGroupPairs": [{"GroupId": ours}]}
    ec2.authorize_security_group_ingress(GroupId=theirs, IpPermissions=[rule])
    for preflight in ("on", "off"):
        with pytest.raises(FleetError, match=theirs):
            fleet.up(**aws.fields("train", 1, blocks="auto", preflight=preflight))
    assert aws.runs(fleet.record.nodes[0].instance_id)


def test_a_replace_of_a_fleet_with_a_protected_machine_ends_nothing(cloud, fleet):
    fleet.up(**cloud.fields("train", 2))
    name = fleet.record.nodes[1].instance_id
    cloud.protect(name)
    with pytest.raises(FleetError, match=name):
        fleet.preview(**cloud.fields("train", 2, blocks="auto"))


def test_the_advice_for_a_refused_destroy_works_as_worded(aws, fleet):
    fleet.up(**aws.fields("train", 1))
    aws.guest(fleet.record.nodes[0].instance_id).start_gpu_process()
    with pytest.raises(FleetError, match="force_destroy=True, which a destroy follows only once `pulumi up`"):
        fleet.destroy()
    assert fleet.up(**aws.fields("train", 1, force_destroy=True)) == "update"
    fleet.destroy()
    assert aws.sandbox.leftovers() == []


@pytest.mark.parametrize("is_degraded", [False, True])
def test_shrinking_does_not_take_a_silent_node_that_was_busy_for_a_broken_one(aws, fleet, is_degraded):
    fleet.up(**aws.fields("train", 2, updates="extended"))
    busy = aws.guest(fleet.record.nodes[0].instance_id)
    busy.start_gpu_process()
    if is_degraded:
        busy.add_health_fault("remap-failure")
    fleet.refresh()
    busy.go_down()
    fleet.up(**aws.fields("train", 1, updates="extended"))
    assert [node.num for node in fleet.record.nodes] == [0]


def test_a_machine_that_is_listed_as_starting_is_looked_at_too(gcp, fleet):
    fleet.up(**gcp.fields("train", 1))
    gcp.guest("train-0").start_gpu_process("trainer")
    gcp.machine("train-0").status = "STAGING"
    with pytest.raises(FleetError, match=r"(?s)in use.*trainer"):
        fleet.destroy()


def when_set_up(ground, work):
    """Runs `work` on the guest of the first new machine, just before its `setup`."""
    guests = []

    def is_due(call):
        guests.extend([call.host] * (call.service == "ssh" and call.mutating))
        return bool(guests)

    return meanwhile(ground.sandbox, is_due, lambda: work(ground.sandbox.guests[guests[0]]))


def test_a_failed_create_ends_every_node_but_the_one_in_use(aws, fleet):
    with (
        when_set_up(aws, lambda guest: guest.start_gpu_process("trainer")),
        pytest.raises(FleetError, match=r"(?s)exit code 3.*trainer.*This is left"),
    ):
        fleet.up(**aws.fields("train", 3, setup="exit 3"))
    assert len(aws.held("train")) == 1


def test_a_bad_new_node_that_is_in_use_is_not_launched_a_second_time(aws, fleet):
    def program(size):
        return aws.fields("train", size, updates="extended", setup="test ! -e bad")

    def spoil(guest):
        (guest.home / "bad").touch()
        guest.start_gpu_process("trainer")

    fleet.up(**program(0))
    with when_set_up(aws, spoil), pytest.raises(FleetError, match=r"(?s)in use.*trainer"):
        fleet.up(**program(2))
    assert len(aws.held("train")) == 1


def test_an_update_opens_the_nodes_that_its_own_dead_run_closed_and_no_others(aws, fleet):
    fields = aws.fields("train", 1, timeouts=HASTY)
    fleet.up(**fields)
    record = fleet.record
    kill = Blow("kill", "before", Step("aws", 2))
    assert strike(aws.sandbox, kill, fleet, "destroy", {})
    with pytest.raises(NoRoom, match="about to be stopped"):
        launched(record, "true")
    leases = aws.guest(record.nodes[0].instance_id).host_dir / "shared/leases"
    (leases / "closing-0123456789abcdef").mkdir()
    fleet.up(**fields)
    assert [path.name for path in leases.iterdir()] == ["closing-0123456789abcdef"]
