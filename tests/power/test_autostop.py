"""Idle rules through create and update."""

import asyncio

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.power.sync_journal import catch_up
from fleet_provider.lifecycle.cloud.resize import grow
from fleet_provider.lifecycle.concurrency import now
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.lifecycle.store import journal
from tests.power.test_idle_rules import ACCOUNT
from tests.support.cloud_driver import eventually
from tests.support.deployment import QUICK, Deployment
from tests.support.power import AWS, GCP, Fleet, history

EXTENDED = AWS | {"updates": "extended"}


def rules(sandbox):
    """For each AWS machine: what its power-off does, and its watcher's settings."""

    def settings(instance):
        script = instance.guest.host_dir / "idle/watch.sh"
        return " ".join(script.read_text().split()[1:4:2]) if script.exists() else None

    return [(instance.shutdown_behavior, settings(instance)) for instance in sandbox.aws.instances()]


def test_a_fleet_of_fixed_size_gets_no_watcher_and_needs_no_further_right(sandbox):
    sandbox.faults.add(effect="deny", action="ModifyInstanceAttribute")
    fleet = Fleet(AWS)
    fleet.up(**AWS, force_destroy=True)
    assert rules(sandbox) == [("stop", None)] * 2


def test_a_node_stops_itself_and_the_journal_learns_when(sandbox):
    fleet = Fleet(AWS, nodes=1, autostop=1)
    eventually(lambda: sandbox.aws.instances()[0].state != "running")
    for expected in ([("stopped", False)], []):
        news = asyncio.run(catch_up(fleet.record, journal.read().entries))
        assert [(entry.event, entry.late) for entry in news] == expected
    assert (fleet.seen(), fleet.up(**fleet.fields)) == (["stopped"], "none")
    assert history(0) == [("started", True), ("stopped", False)]


@pytest.mark.parametrize("fields", [AWS, GCP | {"gcp": ACCOUNT}], ids=["aws", "gcp"])
def test_idle_duration_ends_the_spare_node_and_up_does_not_bring_it_back(sandbox, fields):
    fleet = Fleet(fields, nodes={"min": 1, "target": 2}, idle_duration=2)
    eventually(lambda: fleet.seen() == ["idle", "missing"])
    assert fleet.up(**fleet.fields) == "none"
    fleet.destroy()
    assert sandbox.leftovers() == []


def test_the_journal_learns_when_a_node_that_a_job_added_has_ended_itself(sandbox):
    fleet = Fleet(AWS, nodes="1..2", idle_duration=2)
    asyncio.run(grow(fleet.record, 1, Silent(), lambda _: True))
    eventually(lambda: [one.state for one in sandbox.aws.instances()].count("running") == 1)
    for expected in ([(1, "ended", False)], []):
        news = asyncio.run(catch_up(fleet.record, journal.read().entries))
        assert [(entry.node, entry.event, entry.late) for entry in news] == expected


def test_a_price_for_a_block_reaches_the_journal_once(sandbox):
    fleet = Fleet({"nodes": 1, "reservation": "cr-0123456789abcdef0"})
    fleet.up(**fleet.fields, prices={"p5.48xlarge": 30})
    for expected in ([30], []):
        news = asyncio.run(catch_up(fleet.record, journal.read().entries))
        assert [entry.rate.price for entry in news] == expected


def test_a_vm_that_vanished_is_charged_until_that_is_seen_but_lag_ends_nothing(sandbox):
    fleet = Fleet(GCP)
    eventually(lambda: (now() - fleet.record.nodes[1].started_at).total_seconds() > QUICK["settle"])
    sandbox.faults.add(effect="lag")
    assert asyncio.run(catch_up(fleet.record, journal.read().entries)) == []
    sandbox.faults.clear()
    sandbox.gcp.delete_instance(fleet.instances[1]["instance_id"])
    news = asyncio.run(catch_up(fleet.record, journal.read().entries))
    assert [(entry.node, entry.event, entry.late) for entry in news] == [(1, "ended", True)]


def test_an_extended_update_changes_the_rules_in_place(sandbox):
    fleet = Fleet(EXTENDED, nodes={"min": 1, "target": 2, "max": 2})
    assert rules(sandbox) == [("stop", None), ("terminate", "down=true limit=25920000")]
    assert fleet.up(**fleet.fields | {"autostop": "1h"}) == "update"
    assert rules(sandbox) == [("stop", "down=false limit=360000")] * 2
    assert fleet.up(**EXTENDED) == "update"
    assert rules(sandbox) == [("stop", None)] * 2


def test_a_stopped_node_cannot_end_by_its_former_rule_and_gets_the_new_one_at_its_start(sandbox):
    fleet = Fleet(EXTENDED, nodes=1, autostop={"idle": "1h", "down": True})
    fleet.stop()
    fields = fleet.fields | {"autostop": {"idle": "2h", "down": True}}
    fleet.up(**fields)
    assert "former idle rule" in str(fleet.log)
    assert rules(sandbox) == [("stop", "down=true limit=360000")]
    assert fleet.up(**fields) == "none"
    fleet.start()
    assert rules(sandbox) == [("terminate", "down=true limit=720000")]


def test_a_create_whose_nodes_could_not_end_themselves_is_rolled_back(sandbox):
    sandbox.faults.add(effect="deny", action="ModifyInstanceAttribute")
    with pytest.raises(FleetError, match="UnauthorizedOperation"):
        Fleet(AWS, autostop={"down": True})
    assert sandbox.leftovers() == []


def test_without_ssh_the_rule_comes_with_the_launch_and_a_change_is_refused(sandbox):
    fleet = Fleet(EXTENDED, readiness="cloud", autostop={"idle": "1h", "down": True})
    assert rules(sandbox) == [("terminate", "down=true limit=360000")] * 2
    with pytest.raises(FleetError, match="takes a login"):
        fleet.up(**fleet.fields | {"autostop": "off"})
    assert not [call for call in sandbox.faults.calls if call.service == "ssh"]


def test_an_adopted_fleet_loses_the_rule_of_its_former_owner(sandbox):
    login = {"name": "kept", "login": {"identity_file": str(sandbox.identity_file)}}
    Fleet(AWS, autostop={"idle": "1h", "down": True}, **login)
    Deployment(stack="prod").up(**AWS, adopt=True, **login)
    assert rules(sandbox) == [("stop", None)] * 2


def test_the_preview_says_what_a_node_needs_and_auto_passes_over_spot_that_cannot_stop(sandbox):
    planned = Deployment()
    planned.preview(**GCP, autostop={"down": True})
    assert "compute.instances.delete" in str(planned.log)
    assert [one["spot"] for one in Fleet(AWS, spot_policy="auto", autostop="1h").instances] == [False] * 2


PREPAID = {"nodes": {"min": 1, "target": 2, "max": 2}, "reservation": "cr-0123456789abcdef0"}
DEFAULT_RULE = [("stop", None), ("terminate", "down=true limit=25920000")]


def test_a_prepaid_node_ends_itself_only_if_the_program_says_so(sandbox):
    fleet = Fleet(PREPAID)
    assert (rules(sandbox), fleet.up(**PREPAID)) == ([("stop", None)] * 2, "none")
    assert fleet.preview(**PREPAID, idle_duration="3d") == "update"
    assert "each node from number 1 up ends itself, with its disk, 3d after" in str(fleet.log)
    fleet.up(**PREPAID, idle_duration="3d")
    assert (rules(sandbox), fleet.up(**PREPAID, idle_duration="3d")) == (DEFAULT_RULE, "none")


def test_a_prepaid_node_whose_state_has_the_default_written_out_loses_that_rule_in_place(sandbox):
    fleet = Fleet(PREPAID, idle_duration=259200)
    before = fleet.record
    assert fleet.preview(**PREPAID) == "update"
    assert "no longer end themselves" in str(fleet.log)
    fleet.up(**PREPAID)
    assert (rules(sandbox), fleet.up(**PREPAID)) == ([("stop", None)] * 2, "none")
    assert (fleet.record.id, fleet.record.applied) == (before.id, before.applied)


def test_without_ssh_the_update_says_how_a_prepaid_node_loses_the_default_rule(sandbox):
    fleet = Fleet(PREPAID, idle_duration=259200, readiness="cloud")
    assert fleet.preview(**PREPAID, readiness="cloud") == "update"
    assert 'readiness="ssh"' in fleet.log.warnings[0]
    assert rules(sandbox) == DEFAULT_RULE
    fleet.up(**PREPAID, readiness="ssh")
    assert rules(sandbox) == [("stop", None)] * 2
