"""`orphans` and `release`, against the stacks of a real backend."""

import asyncio
import json
import time

import pytest
from typer.testing import CliRunner

from fleet_provider.cli.main import app
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.recovery.orphans import Search
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.model.desired import StackConfig
from fleet_provider.planning.orphans import Census, orphans_in
from fleet_provider.spec import load_spec
from tests.recovery.grounds import refused
from tests.recovery.interrupts import Blow, Step, strike
from tests.support.deployment import Deployment


def run(*arguments, answer=None):
    return CliRunner().invoke(app, arguments, input=answer, env={"COLUMNS": "80"}, catch_exceptions=False)


def save(stack, fleet):
    """Puts a fleet in the stack, as `pulumi up` would have."""
    kind = "pulumi-python:dynamic/fleet:Fleet"
    resource = {"urn": f"urn:pulumi:{stack.name}::tests::{kind}::train", "custom": True, "type": kind}
    state = json.loads(stack.state_file.read_text())
    manifest = {"time": "2026-01-01T00:00:00Z", "magic": "", "version": ""}
    resources = [resource | {"id": fleet.record.id, "outputs": fleet.outputs}]
    state["checkpoint"]["latest"] = {"manifest": manifest, "resources": resources}
    stack.state_file.write_text(json.dumps(state))


def test_orphans_lists_what_no_stack_has_and_deletes_only_what_is_named_and_confirmed(stack, aws, gcp, fleet):
    sandbox, key = aws.sandbox, str(aws.sandbox.identity_file)
    fleet.up(**aws.fields("kept", 1))
    save(stack, fleet)
    Deployment(stack="old").up(**aws.fields("lost", 1, regions=["eu-west-1"], login={"identity_file": key}))
    Deployment(resource="[red]x").up(**gcp.fields("stray", 1, instance_types=["g2-standard-4"]))
    ec2 = aws.client()
    image = sandbox.aws.instances()[0].image_id
    theirs = [{"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": "lost"}]}]
    ec2.run_instances(
        ImageId=image, InstanceType="t3.large", MinCount=1, MaxCount=1, TagSpecifications=theirs
    )

    lost, stray = json.loads(run("orphans", "--json").stdout)["orphans"]
    assert (lost["fleet"], lost["owner"], lost["status"]) == (
        "lost",
        "organization/tests/old/train",
        "finished",
    )
    assert lost["price_per_hour"] > 0 and stray["price_per_hour"] > 0 and lost["since"]
    assert sorted(resource["kind"] for resource in lost["resources"]) == ["firewall", "machine"]
    table = run("orphans", "--backend", "gcp").stdout
    assert table.splitlines()[1].split()[:4] == ["stray", "tests/dev/[red]x", "finished", "1"]

    aws.guest(aws.held("lost")[0].name).start_gpu_process("trainer")
    only_aws = ("orphans", "--backend", "aws", "--identity-file", key)
    with refused(sandbox, "the stack", "dev"):
        run(*only_aws, "--delete", "kept", "--yes", "--force")
    with refused(sandbox, "lost-0", "trainer", "--force"):
        run(*only_aws, "--delete", "lost", "--yes")
    with refused(sandbox, "Cannot tell", "stray-0", "--force"):
        run("orphans", "--backend", "gcp", "--delete", "stray", "--yes")
    with refused(sandbox, "--yes"):
        run("orphans", "--backend", "gcp", "--delete", "stray", answer="n\n")
    done = run("orphans", "--delete", lost["id"], "--delete", "stray", answer="y\n")
    assert "Cannot tell whether" in done.stderr
    assert sandbox.gcp.leftovers() == [] and len(sandbox.aws.instances()) == 2
    aws.assert_is(fleet, aws.fields("kept", 1))


def test_a_fleet_whose_stack_cannot_be_read_is_not_called_an_orphan(stack, aws, fleet):
    fleet.up(**aws.fields("train", 1))
    stack.state_file.write_text('{"version": 3, "checkpoint": {"latest": {"resources": 7}}}')
    listed = run("orphans", "--backend", "aws", "--region", "us-east-1")
    assert "Could not read" in listed.stderr and "unknown" in listed.stdout
    with refused(aws.sandbox, "could not be read"):
        run("orphans", "--backend", "aws", "--region", "us-east-1", "--delete", "train", "--yes")


def test_orphans_searches_the_project_that_the_current_stack_names(stack, monkeypatch):
    (stack.directory / "Pulumi.dev.yaml").write_text("config:\n  gcp:project: team-b\n")
    monkeypatch.chdir(stack.directory)
    assert run("orphans", "--backend", "gcp").stdout == "No orphans in gcp team-b.\n"


def test_a_create_is_offered_only_once_it_has_shown_no_sign_of_life(aws, fleet):
    strike(aws.sandbox, Blow("kill", "after", Step("aws", 3)), fleet, "up", aws.fields("train", 1))
    fields = {
        "nodes": 0,
        "backends": ["aws"],
        "regions": ["us-east-1"],
        "timeouts": {"takeover": 1, "settle": 1},
    }
    search = asyncio.run(Search.run(load_spec(fields), StackConfig()))
    (orphan,) = orphans_in(search.seen, Census({}), time.time(), 3600)
    assert orphan.status == "creating" and len(orphan.resources.alive) == 1

    aws.tag("train", {"pulumi-fleet:beat": str(int(time.time()) + 1)})
    with refused(aws.sandbox, "Another run is creating"):
        asyncio.run(search.examine(orphan, Silent()))
    with refused(aws.sandbox, "Another run"):
        asyncio.run(search.delete(orphan, Silent()))

    search = asyncio.run(Search.run(load_spec(fields), StackConfig()))
    (orphan,) = orphans_in(search.seen, Census({}), time.time() + 60, 1)
    asyncio.run(search.examine(orphan, Silent()))
    asyncio.run(search.delete(orphan, Silent()))
    assert orphan.status == "unfinished" and aws.sandbox.leftovers() == []


def test_release_frees_a_host_that_its_fleet_let_go_and_no_other(stack, rack, fleet):
    fleet.up(**rack.fields("train", 2, env={"STAGE": "a"}))
    left_behind = rack.guest("gpu2")
    left_behind.go_down()
    fleet.up(**rack.fields("train", 1, env={"STAGE": "a"}))
    save(stack, fleet)
    left_behind.come_back()
    left_behind.start_container("trainer", {"pulumi-fleet": "train"})
    with refused(rack.sandbox, "lists it"):
        run("release", "gpu1", "--yes")
    with refused(rack.sandbox, "container trainer", "--force"):
        run("release", "gpu2", "--yes")
    left_behind.end_container("trainer")
    assert json.loads(run("release", "ml@gpu2", "--json", "--yes").stdout)["released"]["fleet"] == "train"
    assert run("release", "gpu2").stdout == "gpu2 has no claim.\n"
    assert [host.name for host in rack.held("train")] == ["gpu1"] and rack.env_on("gpu2") == {}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("orphans", "--backend", "azure"), "azure"),
        (("orphans", "--backend", "aws", "--region", "mars-1"), "no region"),
        (("release", "gpu1:port"), "port"),
    ],
)
def test_bad_options_get_a_message(sandbox, arguments, words):
    with pytest.raises(FleetError, match=words):
        run(*arguments)
