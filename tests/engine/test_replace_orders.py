"""Each order of calls by which some engine comes to a replace, made on `FleetKind` itself."""

import asyncio

import pytest

from fleet_provider.engine.kinds.fleet import FleetKind
from fleet_provider.engine.request import ResourceInputs
from fleet_provider.engine.tokens import DYNAMIC_FLEET
from fleet_provider.errors import FleetError
from tests.support.deployment import QUICK, Deployment, Transcript

CLOUD = {
    "nodes": 1,
    "backends": ["aws"],
    "regions": ["us-east-1"],
    "instance_types": ["t3.large"],
    "readiness": "cloud",
}
IMPOSSIBLE = CLOUD | {"resources": {"gpu": "H100:8"}}
ORDERS = {
    "--replace": "recheck",
    "deleted_with, replace_with, replacement_trigger": "check recheck",
    "replace_on_changes": "check diff recheck",
    "no second check": "check",
    "a diff, and no second check": "check diff",
}


class Run:
    """One `pulumi` command on the fleet of `deployment`."""

    def __init__(self, deployment, preview=False, **context):
        self.record, self.preview, self.log = deployment.record, preview, Transcript()
        self.context = {"urn": f"urn:pulumi:dev::tests::{DYNAMIC_FLEET}::train", "protect": False, **context}
        self.kind = FleetKind(DYNAMIC_FLEET, lambda _: self.log)

    def call(self, calls, fields):
        request, kind = (
            ResourceInputs.of({**fields, "timeouts": QUICK, "context": self.context}),
            self.kind,
        )
        work = {
            "check": lambda: kind.check(request, has_state=True, preview=self.preview),
            "recheck": lambda: kind.check(request, has_state=False, preview=self.preview),
            "diff": lambda: kind.diff(self.record, request),
            "delete": lambda: kind.delete(self.record),
            "create": lambda: kind.create(request),
        }
        return [asyncio.run(work[name]()) for name in calls.split()][-1]


@pytest.fixture
def fleet(sandbox):
    deployment = Deployment()
    deployment.up(**CLOUD)
    return deployment


def machines(sandbox):
    return {machine.id for machine in sandbox.aws.instances()}


def test_in_every_order_a_replace_that_cannot_work_deletes_nothing_and_one_that_can_works(fleet, sandbox):
    running = machines(sandbox)
    # The spec stays the same, so that no diff asks for the replace.
    sandbox.faults.add(service="aws", action="DescribeImages", code="UnauthorizedOperation")
    for order in ORDERS.values():
        with pytest.raises(FleetError, match=r"Cannot (create|replace) train"):
            Run(fleet).call(f"{order} delete", CLOUD)
        assert machines(sandbox) == running, order

    sandbox.faults.clear()
    for order in ORDERS.values():
        old = fleet.record
        fleet._save(Run(fleet).call(f"{order} delete create", CLOUD))
        assert machines(sandbox) == {fleet.record.nodes[0].instance_id} != {old.nodes[0].instance_id}, order


@pytest.mark.parametrize("order", ["check recheck", "check diff recheck"])
def test_a_preview_shows_one_plan_of_a_replace_that_no_diff_asked_for(fleet, order):
    run = Run(fleet, preview=True)
    run.call(order, CLOUD)
    (plan,) = run.log.infos
    assert "t3.large" in plan
    assert (fleet.record.nodes[0].instance_id in plan) == ("diff" in order)


def test_a_replace_is_planned_for_the_values_that_ignore_changes_hid_from_its_diff(fleet):
    run = Run(fleet)
    assert run.call("check diff", CLOUD | {"setup": "true"}).action == "replace"
    with pytest.raises(FleetError, match="Cannot replace train"):
        run.call("recheck", IMPOSSIBLE | {"setup": "true"})


@pytest.mark.parametrize("preflight", ["on", "off"])
def test_a_create_ends_no_fleet_whose_delete_the_engine_skipped(fleet, sandbox, preflight):
    running, changed = machines(sandbox), CLOUD | {"setup": "true", "preflight": preflight}
    with pytest.raises(FleetError, match=r"name is taken"):
        Run(fleet).call("check diff recheck create", changed)
    assert machines(sandbox) == running

    new = Run(fleet).call("check diff recheck create", changed | {"name": "second"})
    assert machines(sandbox) == running | {new.nodes[0].instance_id}


def test_a_preview_refuses_to_replace_a_retained_fleet_whose_name_or_hosts_are_needed(fleet, sandbox):
    def preview(deployment, fields):
        run = Run(deployment, preview=True, retain_on_delete=True)
        run.call("check diff recheck", fields)
        return str(run.log)

    with pytest.raises(FleetError, match=r"the name train-\w+ stays taken"):
        preview(fleet, CLOUD | {"setup": "true", "preflight": "off"})
    plan = preview(fleet, CLOUD | {"name": "second"})
    assert "`retain_on_delete` keeps train" in plan and "loses" not in plan

    lab = Deployment(stack="lab")
    lab.up(ssh_config={"hosts": ["gpu1"]})
    with pytest.raises(FleetError, match="its claim on gpu1"):
        preview(lab, {"name": "second", "ssh_config": {"hosts": ["gpu1", "gpu2"]}})
    assert "claims: gpu2" in preview(lab, {"name": "second", "ssh_config": {"hosts": ["gpu2"]}})
