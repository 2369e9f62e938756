from dataclasses import replace

import pytest

from fleet_provider.errors import LockLost
from tests.clouds.aws.conftest import new_driver, sent
from tests.support.cloud_driver import OWNERSHIP, eventually, refusal, spec_with

OWN_IMAGE = "ami-0aaaaaaaaaaaaaaa1"
WORLD = {"aws": {"images": [{"name": "own", "id": OWN_IMAGE, "size_gb": 150, "parameter": "/team/image"}]}}


def test_a_launch_is_secure_and_tags_all_that_it_makes(driver, sandbox):
    spec = spec_with(tags={"team": "ml"}, aws={"instance_profile": "fleet-node"})
    driver.run(spec=spec, offer=driver.offer(market="spot"))
    (instance,) = sandbox.aws.instances()
    (disk,) = instance.disks
    assert (disk.type, disk.size_gb, disk.encrypted) == ("gp3", 100, True)
    assert instance.metadata_options["HttpTokens"] == "required"
    assert instance.instance_profile.endswith("fleet-node")
    assert instance.user_data.startswith("#cloud-config")
    assert instance.tags == disk.tags == instance.interfaces[0].tags
    (request,) = sent(sandbox, "RunInstances")
    assert "spot-instances-request" in {entry["ResourceType"] for entry in request["TagSpecifications"]}
    assert request["InstanceMarketOptions"]["SpotOptions"]["SpotInstanceType"] == "one-time"


@pytest.mark.parametrize(
    ("machine_type", "image", "warned"),
    [
        ("g6.xlarge", "Deep Learning Base", False),
        ("g5g.xlarge", "Deep Learning ARM64", False),
        ("c7g.xlarge", "24.04-arm64", False),
        ("g4ad.xlarge", "24.04-amd64", True),
        ("trn1.32xlarge", "24.04-amd64", True),
    ],
)
def test_the_default_image_suits_the_machine(driver, ec2, machine_type, image, warned):
    site = driver.cloud.check_launch(spec_with(), driver.offer(machine_type), None, None)
    assert image in ec2.describe_images(ImageIds=[site.image])["Images"][0]["Name"]
    assert bool(site.warnings) == warned


@pytest.mark.parametrize("reference", [OWN_IMAGE, "resolve:ssm:/team/image"])
def test_the_users_image_sets_the_least_disk_and_must_fit_the_processor(start_sandbox, reference):
    start_sandbox(WORLD)
    driver, spec = new_driver(), spec_with(aws={"image": reference})
    site = driver.cloud.check_launch(spec, driver.offer(), None, None)
    assert (site.image, site.disk_gb) == (OWN_IMAGE, 150)
    assert (
        "x86_64" in refusal(driver.cloud.check_launch, spec, driver.offer("c7g.xlarge"), None, None).message
    )


def test_a_capacity_error_is_not_retried(driver, sandbox):
    request = driver.request()
    sandbox.faults.add(effect="no-capacity", action="RunInstances")
    assert refusal(driver.cloud.launch, request).code == "InsufficientInstanceCapacity"
    assert len(sent(sandbox, "RunInstances")) == 1


def test_a_replay_that_is_denied_leaves_the_launch_in_doubt(driver, sandbox):
    request = driver.request()
    sandbox.faults.add(effect="lose-reply", action="RunInstances", times=1)
    sandbox.faults.add(effect="deny", action="RunInstances")
    assert refusal(driver.cloud.launch, request).kind == "transient"
    assert len(sandbox.aws.instances()) == 1


def test_replaying_the_launch_of_ended_machines_returns_them(driver, cloud, sandbox):
    request = driver.request()
    (machine,) = cloud.launch(request)
    driver.end_machines()
    assert [(found.id, found.state) for found in cloud.launch(request)] == [(machine.id, "ended")]
    assert sandbox.aws.instances() == []


@pytest.mark.parametrize(
    ("action", "code"),
    [
        ("AuthorizeSecurityGroupIngress", "InvalidGroup.NotFound"),
        ("RunInstances", "InvalidGroup.NotFound"),
        ("RunInstances", "InvalidPlacementGroup.Unknown"),
        ("TerminateInstances", "InvalidInstanceID.NotFound"),
        ("DeleteSecurityGroup", "InvalidGroup.NotFound"),
    ],
)
def test_what_we_have_just_made_is_not_taken_for_missing(driver, cloud, sandbox, action, code):
    sandbox.faults.add(action=action, code=code, times=2)
    group = cloud.make_group(OWNERSHIP, spec_with(), driver.offer())
    cloud.launch(driver.request(placement_group=group.id))
    driver.destroy()
    assert (sandbox.faults.armed, sandbox.leftovers()) == ([], [])


def test_a_launch_needs_no_list_to_show_the_new_firewall(driver, sandbox):
    sandbox.faults.add(effect="lag", action="DescribeSecurityGroups")
    assert len(driver.cloud.launch(driver.request())) == 1


def test_each_zone_gets_its_own_group(driver, cloud):
    zones = ("us-east-1a", "us-east-1b")
    assert len({cloud.make_group(OWNERSHIP, spec_with(), driver.offer(zone=zone)).id for zone in zones}) == 2


def test_a_machine_that_dies_while_starting_says_why(driver, sandbox):
    sandbox.faults.add(effect="kill-pending", action="RunInstances")
    driver.cloud.launch(driver.request())
    (dead,) = eventually(lambda: [machine for machine in driver.held().machines if not machine.alive])
    assert dead.state_reason.startswith("Server.")


def test_an_unknown_id_does_not_save_the_others_from_terminate(driver, cloud):
    (machine,) = driver.run()
    gone = replace(machine, id="i-0fffffffffffffff0")
    assert cloud.terminate([gone, machine]) == {}
    assert driver.held().alive == ()
    assert cloud.console(gone) == ""


def test_a_console_that_has_no_latest_output_is_still_read(driver, cloud, sandbox):
    (machine,) = driver.run()
    eventually(lambda: cloud.host_keys(machine))
    sandbox.faults.add(action="GetConsoleOutput", code="UnsupportedOperation", times=1)
    assert cloud.host_keys(machine)


@pytest.mark.parametrize("method", ["terminate", "start"])
def test_a_call_that_is_sent_again_for_each_machine_is_fenced(driver, cloud, sandbox, method):
    machines = driver.run((0, 1))
    sandbox.faults.add(code="IncorrectInstanceState", mutating=True, times=1)

    def fence():
        raise LockLost("broken")

    with pytest.raises(LockLost):
        getattr(cloud, method)(machines, fence=fence)
    assert sum(call.action == f"{method.title()}Instances" for call in sandbox.faults.calls) == 1
