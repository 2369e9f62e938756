"""Each check fails on a cloud that breaks its assumption."""

import asyncio
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest

from fleet_provider.actions.selftest import checks
from fleet_provider.actions.selftest.trial import Trial
from fleet_provider.errors import FleetError
from tests.selftest.driver import created


def fails(check, trial, words):
    with pytest.raises(FleetError, match=words):
        asyncio.run(check(trial))


def own(trial, name):
    return partial(checks.of_adapter, trial.cloud.assumptions()[name])


@contextmanager
def fault(sandbox, **fields):
    sandbox.faults.add(**fields)
    yield
    sandbox.faults.clear()


def before_each(sandbox, action, work):
    return sandbox.faults.watch(lambda call, at: at == "before" and call.action == action and work())


def test_on_aws(sandbox, tmp_path):
    trial = created(tmp_path, "aws", "spot")
    # No fault brings these cases about, so the test edits the sandbox's own records.
    with sandbox.aws._current() as state:
        first, second = sorted(state.instances(), key=lambda instance: instance.launch_index)
    second.launch_index = 0
    fails(checks.spot_numbers, trial, r"the numbers \[0, 0\]")
    second.tags["pulumi-fleet:launch"] = "0" * 32
    with pytest.raises(checks.NotTried):
        asyncio.run(checks.spot_numbers(trial))

    trial.seconds_to_keys = 301
    fails(checks.host_keys, trial, "301 s.*over half of `timeouts.ready`")

    def rename_locks():
        for group in state.scope_of(first).security_groups.values():
            group.name = group.name.replace(".lock", ".other")

    with fault(sandbox, action="DeletePlacementGroup", code="InvalidPlacementGroup.Unknown"):
        fails(checks.placement_group, trial, "still lists a deleted placement")
    with before_each(sandbox, "CreateSecurityGroup", lambda: sandbox.faults.add(effect="lag")):
        fails(checks.list_lag, trial, "does not list a new lock")
    sandbox.faults.clear()
    with before_each(sandbox, "CreateSecurityGroup", rename_locks):
        fails(Trial.lock, trial, "keeps nobody out")

    trial.removed = [asyncio.run(trial.held()).alive[0]]
    sandbox.aws.terminate_instance(second.id)
    first.client_token, second.client_token = f"{first.client_token}-gp2", ""
    asyncio.run(own(trial, "launch-token")(trial))
    first.client_token = "another"
    fails(own(trial, "launch-token"), trial, r"and found \[")
    with fault(sandbox, action="AuthorizeSecurityGroupIngress", code="InvalidParameterValue"):
        fails(own(trial, "repeated-rule"), trial, "unexpected answer. InvalidParameterValue")
    first.disks.clear()
    fails(own(trial, "machine-parts"), trial, "no disk")


def test_on_gcp(sandbox, tmp_path):
    trial = created(tmp_path, "gcp", "reservation")
    (vm,), (machine,) = sandbox.gcp.instances(), asyncio.run(trial.held()).alive
    # Its id still takes writes, as that of a deleted VM must not.
    trial.removed = [machine]
    fails(own(trial, "machine-ids"), trial, "accepted a write to the id of a deleted VM")
    trial.removed = [replace(machine, uid="1")]
    with fault(sandbox, action="instances.get", code="404"):
        fails(own(trial, "machine-ids"), trial, "does not find .* by its numeric id")
    with fault(sandbox, action="firewalls.get", code="404", skip=1):
        fails(own(trial, "anchor-id"), trial, "does not find .* by its id")
    with fault(sandbox, action="firewalls.patch", code="404"):
        fails(checks.lock_ids, trial, "cannot be written by its id")
    with before_each(sandbox, "firewalls.patch", sandbox.gcp._state.by_request_id.clear):
        fails(own(trial, "repeated-request"), trial, "carried out a request twice")
    with fault(sandbox, action="instances.setLabels", code="412", message="Precondition failed", times=1):
        fails(own(trial, "outdated-write"), trial, "Precondition failed")
    vm.disks[0].labels = {}
    fails(own(trial, "machine-parts"), trial, "lacks the fleet's labels")
    vm.disks[0].auto_delete = False
    fails(own(trial, "machine-parts"), trial, "would outlive it")
    vm.consumed_reservation = None
    fails(checks.reservation_id, trial, "outside the reservation")
