from dataclasses import replace

import pytest

from fleet_provider.clouds.backoff import no_fence
from fleet_provider.clouds.gcp.api import Api
from fleet_provider.clouds.gcp.errors import classify
from fleet_provider.clouds.gcp.launch_request import instance_properties
from fleet_provider.clouds.gcp.network import Networks
from tests.clouds.gcp.driver import HEIR, REGION, ZONE, Driver, calls, refusal

BULK = "instances.bulkInsert"
DRIVERS = ("proprietary", "vgpu")


def test_every_whole_type_that_is_sold_launches_with_its_gpus(sandbox, fleet):
    sold = [machine for machine in fleet.cloud.catalog(REGION) if machine.can_spot or machine.can_on_demand]
    for num, machine in enumerate(machine for machine in sold if machine.name != "g4-standard-6"):
        offer = replace(
            fleet.offer(), machine=machine, market="on-demand" if machine.can_on_demand else "spot"
        )
        fleet.launch(offer, nums=(num,))
        vm = sandbox.gcp.instances()[-1]
        assert (vm.name, vm.machine_type) == (f"train-{num}", machine.name)
        assert vm.gpu_count == (machine.gpus.count if machine.gpus else 0)
        assert vm.disks[0].image.drivers == vm.guest.hardware.has_nvidia_gpus == bool(machine.gpus)


def test_a_market_that_google_refuses_rules_out_only_that_offer(fleet):
    assert refusal(fleet.launch, fleet.offer("a3-ultragpu-8g")).kind == "not-offered"


def test_gpus_that_the_default_image_cannot_drive_need_an_image(start_gcp):
    card = {"name": "nvidia-tesla-v100", "model": "V100", "memory_mib": 16384, "sku": "V100", "quota": "V100"}
    host = {"name": "n1-highmem-8", "cpus": 8, "memory_gb": 52, "attachable": [card["name"]]}
    sandbox = start_gcp(
        accelerators=[card | {"drivers": ["proprietary"]}],
        machine_types=[host],
        images=[{"project": "team-a", "family": name, "drivers": True, "driver": name} for name in DRIVERS],
    )
    plain = Driver()
    types = {
        (kind.name, kind.gpus.name, kind.gpus.count): kind
        for kind in plain.cloud.catalog(REGION)
        if kind.gpus
    }
    needy = types["n1-highmem-8", "V100", 1], types["g4-standard-6", "RTXPRO6000-VGPU", 1]
    for num, (machine, driver) in enumerate(zip(needy, DRIVERS, strict=True)):
        offer = replace(plain.offer(), machine=machine)
        error = refusal(plain.request, offer)
        assert (error.kind, "`gcp.image`" in error.message) == ("not-offered", True)
        fleet = Driver(gcp={"image": f"family/{driver}", "service_account": "ml@team-a.example"})
        fleet.launch(offer, nums=(num,))
        assert sandbox.gcp.instances()[num].guest.hardware.has_nvidia_gpus
    error = refusal(Driver(gcp={"image": "family/vgpu"}).check_launch, "g4-standard-6")
    assert "`gcp.service_account`" in error.message


@pytest.mark.parametrize(
    ("constraints", "omitted"),
    [
        (["compute.requireOsLogin"], {"enable-oslogin"}),
        (["compute.requireShieldedVm"], set()),
        (
            ["compute.managed.disableGuestAttributesAccess", "compute.managed.requireOsLogin"],
            {"enable-oslogin", "enable-guest-attributes"},
        ),
    ],
)
def test_a_launch_gives_way_to_the_organisations_constraints(start_gcp, constraints, omitted):
    sandbox, fleet = start_gcp(constraints=constraints), Driver()
    request = fleet.request(nums=(0,))
    (machine,) = fleet.cloud.launch(request)
    assert fleet.cloud.launch(request) == (machine,)
    (vm,) = sandbox.gcp.instances()
    assert {"enable-oslogin", "enable-guest-attributes"} - vm.metadata.keys() == omitted
    assert vm.secure_boot == ("compute.requireShieldedVm" in constraints)
    vm.guest.wait_until_booted()
    assert fleet.cloud.host_keys(machine)


def test_a_constraint_that_fails_the_operation_is_met_in_a_new_request(sandbox, fleet):
    message = "Constraint constraints/compute.requireShieldedVm violated for project projects/team-a."
    sandbox.faults.add(action=BULK, code="CONDITION_NOT_MET", message=message, times=1)
    fleet.launch(nums=(0,))
    assert sandbox.gcp.instances()[0].secure_boot


@pytest.mark.parametrize(
    ("constraint", "words"),
    [("compute.requireShieldedVm", "`gcp.image`"), ("compute.vmExternalIpAccess", "`gcp.public_ips`")],
)
def test_a_constraint_that_cannot_be_met_says_what_to_do(start_gcp, constraint, words):
    start_gcp(constraints=[constraint], images=[{"project": "team-a", "family": "bios", "uefi": False}])
    message = refusal(Driver(gcp={"image": "family/bios"}).launch).message
    assert constraint in message
    assert words in message


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        ("GCE_STOCKOUT", "No stock.", "capacity"),
        ("INFEASIBLE", "It cannot be placed.", "capacity"),
        ("QUOTA_ERROR", "Too many.", "quota"),
        ("INTERNAL_ERROR", "The reservation reported GCE_STOCKOUT.", "capacity"),
        ("NEVER_SEEN", "Something new.", "unknown"),
        ("INVALID_FIELD_VALUE", "A bad field.", "request"),
    ],
)
def test_only_a_bad_request_ends_the_search(sandbox, fleet, code, message, kind):
    sandbox.faults.add(action=BULK, code=code, message=message)
    error = refusal(fleet.launch)
    assert (error.kind, error.code, error.message) == (kind, code, message)


def test_a_backend_error_inside_the_operation_is_tried_again(sandbox, fleet):
    sandbox.faults.add(action=BULK, code="BACKEND_ERROR", times=1)
    assert len(fleet.launch()) == 2


def test_a_machine_is_labelled_locked_down_and_as_the_options_say(sandbox):
    options = {"service_account": "ml@team-a.example", "network_tags": ["nfs"], "public_ips": False}
    fleet = Driver(tags={"team": "vision", "empty": ""}, resources={"disk": "250GB.."}, gcp=options)
    (machine,) = fleet.launch(fleet.offer(market="spot"), nums=(7,))
    (vm,) = sandbox.gcp.instances()
    assert (machine.id, machine.num, machine.spot, machine.public_ip) == ("train-7", 7, True, None)
    assert vm.labels == vm.disks[0].labels
    assert vm.labels == {
        "pulumi-fleet-launch": machine.launch,
        "team": "vision",
        "empty": "",
        "pulumi-fleet-format": "1",
        "pulumi-fleet-name": "train",
        "pulumi-fleet-id": "0123456789abcdef",
        "pulumi-fleet-owner-key": "aaaaaaaaaaaaaaaa",
        "pulumi-fleet-owner": "acme_ml_prod_train",
    }
    assert vm.metadata == {
        "user-data": "#cloud-config\n{}",
        "enable-guest-attributes": "TRUE",
        "enable-oslogin": "FALSE",
        "block-project-ssh-keys": "TRUE",
    }
    assert (vm.disks[0].size_gb, vm.disks[0].auto_delete) == (250, True)
    assert set(vm.tags) == {"pulumi-fleet-train-node", "nfs"}
    assert vm.service_accounts[0]["email"] == "ml@team-a.example"
    assert vm.scheduling["instanceTerminationAction"] == "DELETE"


@pytest.mark.parametrize(
    ("fields", "kind", "named"),
    [
        ({"tags": {"Team": "x"}}, "request", "'Team'"),
        ({"tags": {"team": "a b"}}, "request", "'team'"),
        ({"gcp": {"network_tags": ["Web"]}}, "request", "'Web'"),
        ({"gcp": {"image": "absent"}}, "request", "absent"),
        (
            {"gcp": {"image": "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-arm64"}},
            "not-offered",
            "arm",
        ),
        ({"resources": {"disk": "5GB"}}, "request", "resources.disk"),
    ],
)
def test_what_cannot_be_launched_is_named_beforehand(sandbox, fields, kind, named):
    error = refusal(Driver(**fields).check_launch)
    assert error.kind == kind
    assert named in error.message


def test_a_family_is_pinned_and_the_disk_grows_to_hold_it(sandbox):
    family = "projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580"
    site = Driver(gcp={"image": family}, resources={"disk": "20GB.."}).check_launch()
    assert (site.image, site.disk_gb) == (family.replace("family/", "") + "-v20260101", 100)
    other = Driver()
    assert other.cloud.check_launch(other.spec, other.offer(), None, site.image).image == site.image


def test_the_cause_behind_a_missed_gang_is_reported(sandbox, fleet):
    sandbox.gcp.set_capacity(ZONE, 1)
    error = refusal(fleet.launch)
    assert (error.kind, error.code) == ("capacity", "ZONE_RESOURCE_POOL_EXHAUSTED")
    sandbox.gcp.set_capacity(ZONE, None)
    sandbox.faults.add(action=BULK, effect="kill-pending", code="INVALID_USAGE", message="A bad disk.")
    error = refusal(fleet.launch)
    assert (error.kind, error.message) == ("request", "A bad disk.")
    assert sandbox.gcp.leftovers() == []


@pytest.mark.parametrize(
    ("metric", "kind"), [("NVIDIA_L4_GPUS", "quota"), ("GPUS_ALL_REGIONS", "cloud-quota")]
)
def test_a_global_quota_rules_out_the_cloud(start_gcp, metric, kind):
    start_gcp(quotas={metric: 1})
    fleet = Driver()
    assert refusal(fleet.launch, fleet.offer("g2-standard-4")).kind == kind


@pytest.mark.parametrize(
    ("code", "message", "status", "kind"),
    [
        (
            "CONDITION_NOT_MET",
            "Constraint constraints/compute.vmExternalIpAccess violated.",
            412,
            "permission",
        ),
        (
            "conditionNotMet",
            "Location X violates constraint constraints/gcp.resourceLocations.",
            412,
            "not-offered",
        ),
        ("CONDITION_NOT_MET", "No available resources in specified reservations.", 412, "reservation"),
        ("invalid", "Machine type with name 'x' does not exist in zone 'z'.", 400, "not-offered"),
        ("UNSUPPORTED_OPERATION", "Instance failed to start due to preemption.", 400, "capacity"),
        ("IP_SPACE_EXHAUSTED", "IP space is exhausted.", 400, "region"),
        ("rateLimitExceeded", "Rate Limit Exceeded", 403, "transient"),
        ("notFound", "The resource 'instances/fingerprint-0' was not found", 404, "request"),
        ("NEVER_SEEN", "Something new.", 503, "transient"),
    ],
)
def test_refusals_are_classified_by_what_to_do_next(code, message, status, kind):
    assert classify(code, message, status).kind == kind


def test_a_lost_reply_is_replayed_but_a_failed_operation_gets_a_new_id(sandbox, fleet):
    sandbox.faults.add(action=BULK, code="RESOURCE_OPERATION_RATE_EXCEEDED", times=1)
    sandbox.faults.add(action=BULK, effect="lose-reply", times=1)
    assert [each.num for each in fleet.launch()] == [0, 1]
    failed, lost, replay = (call.parameters["requestId"] for call in calls(sandbox, BULK))
    assert failed != lost == replay


@pytest.mark.parametrize(
    "faults",
    [
        [{"action": "zoneOperations.get", "effect": "deny"}],
        [{"action": "instances.list", "effect": "deny"}],
        [{"action": BULK, "effect": "lose-reply", "times": 1}, {"action": BULK, "effect": "deny"}],
    ],
)
def test_an_error_that_may_hide_machines_is_transient(sandbox, fleet, faults):
    for fault in faults:
        sandbox.faults.add(**fault)
    assert refusal(fleet.launch).kind == "transient"
    assert len(sandbox.gcp.instances()) == 2


def test_machines_that_googles_rollback_left_make_the_error_transient(fleet, serve, monkeypatch):
    request = fleet.request()
    network = "projects/team-a/global/networks/default"
    operation = {
        "status": "DONE",
        "error": {"errors": [{"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": "No room."}]},
        "instancesBulkInsertOperationMetadata": {"perLocationStatus": {ZONE: {"createdVmCount": 1}}},
    }
    url = serve(lambda path: operation if "bulkInsert" in path else {"items": [{"network": network}]})
    monkeypatch.setenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", f"{url}/compute/v1/")
    error = refusal(Driver().cloud.launch, request)
    assert error.kind == "transient"
    assert "No room." in error.message


def test_taken_names_are_success_only_for_the_launch_that_made_them(sandbox, fleet):
    request = fleet.request()
    first = fleet.cloud.launch(request)
    sandbox.faults.add(action=BULK, code="alreadyExists", times=1)
    assert fleet.cloud.launch(request) == first
    assert refusal(fleet.launch).kind == "conflict"
    assert refusal(Driver(HEIR).launch).kind == "conflict"
    assert len(sandbox.gcp.instances()) == 2


@pytest.mark.parametrize(("room", "nums"), [(None, [0, 1, 2]), (2, [0, 1])])
def test_a_lagging_list_hides_no_new_machine(sandbox, fleet, room, nums):
    sandbox.gcp.set_capacity(ZONE, room)
    sandbox.faults.add(effect="lag")
    assert [each.num for each in fleet.launch(nums=(0, 1, 2), at_least=1)] == nums


@pytest.mark.parametrize("denied", ["instances.getGuestAttributes", "instances.getSerialPortOutput"])
def test_host_keys_come_from_guest_attributes_or_the_serial_port(sandbox, fleet, denied):
    (machine,) = fleet.launch(nums=(0,))
    guest = sandbox.gcp.instances()[0].guest
    guest.wait_until_booted()
    sandbox.faults.add(action=denied, effect="deny")
    assert (
        set(fleet.cloud.host_keys(machine)) == {" ".join(key.split()[:2]) for key in guest.host_keys} != set()
    )


def test_the_console_of_a_stopped_machine_is_not_waited_for(sandbox, fleet):
    (machine,) = fleet.launch(nums=(0,))
    sandbox.gcp.stop_instance(machine.id)
    assert fleet.cloud.console(machine) == ""
    assert len(calls(sandbox, "instances.getSerialPortOutput")) == 1


def test_a_running_launch_shows_for_its_own_fleet_alone(start_gcp):
    sandbox = start_gcp(operation_polls=8)
    fleet, seen = Driver(), []
    sandbox.faults.add(action=BULK, effect="no-capacity")  # It then has no operations of single machines.

    def look(call, moment):
        if (call.action, moment) == (BULK, "after"):
            seen.extend(fleet.cloud.is_launching(name, ["us-central1"]) for name in ("trai", "train"))
            seen.append(fleet.cloud.is_launching("train", []))

    with sandbox.faults.watch(look):
        refusal(fleet.launch)
    assert seen == [False, True, False]


def test_a_running_launch_with_another_request_id_shows_by_its_machines(start_gcp):
    start_gcp(operation_polls=16)
    fleet = Driver()
    request = fleet.request()
    api = Api("team-a")
    properties = instance_properties(
        request, "team-a", Networks(api).interfaces(request.spec, request.offer), None
    )
    body = {"count": 1, "per_instance_properties": {"train-0": {}}, "instance_properties": properties}
    api.start(
        "Instances.bulk_insert", {"zone": ZONE, "bulk_insert_instance_resource_resource": body}, no_fence
    )
    seen = [fleet.cloud.is_launching(name, ["us-central1"]) for name in ("train", "train-0", "trai")]
    assert seen == [True, False, False]
