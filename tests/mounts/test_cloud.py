"""A volume follows its node's number through all that happens to a cloud fleet."""

import asyncio
from dataclasses import replace

import botocore.session
import pytest

from fleet_provider.lifecycle.cloud.power import reboot, start, stop
from fleet_provider.lifecycle.fleet import delete
from fleet_provider.lifecycle.store.shared_record import read_shared, shared_form
from tests.lifecycle.cloud.seen import launches, refusal, vms
from tests.mounts.sites import Site
from tests.power.test_idle_rules import ACCOUNT
from tests.recovery.interrupts import Blow, Step, strike
from tests.sandbox.gcp.client import Client
from tests.support.deployment import Deployment, Transcript
from tests.support.polling import eventually
from tests.support.writers import power

SHARE = "nfs://files.lab/export"
DETACH = ("DetachVolume", "instances.detachDisk")
WRITE = 'echo "node $NODE_RANK" >>"$PULUMI_FLEET_SYSROOT/data/log"'


def log_of(site, volume):
    return (site.volume(volume).data.data / "log").read_text().splitlines()


@pytest.mark.parametrize(("backend", "readiness"), [("aws", "cloud"), ("gcp", "ssh")])
def test_each_node_has_its_volume_before_setup_after_a_loss_and_a_replace(sandbox, backend, readiness):
    site = Site(sandbox, backend)
    fleet, volumes = site.fleet, [site.blank(), site.blank()]
    fields = site.fields({"/data": volumes}, nodes=2, setup=WRITE, readiness=readiness)
    fleet.up(**fields)
    assert {vm.zone for vm in vms(site.sandbox)} == {site.zone}
    assert not any(site.driver.read(name).is_blank for name in volumes)

    site.lose(0)
    fleet.refresh()
    assert fleet.up(**fields) == "update"
    assert fleet.up(**fields | {"mounts": {"/data": volumes[::-1]}}) == "replace"
    assert [site.holder(name) for name in volumes] == [1, 0]

    fleet.destroy()
    assert [log_of(site, name) for name in volumes] == [["node 0", "node 0", "node 1"], ["node 1", "node 0"]]
    assert [(one.machine, one.data.times_formatted) for one in site.cloud.volumes()] == [(None, 1)] * 2
    assert site.cloud.deleted_volumes() == []


def test_a_failed_create_frees_the_volume_and_keeps_what_setup_wrote(site):
    volume = site.blank()
    assert "exit code 3" in refusal(site.fleet.up, **site.fields({"/data": volume}, setup=[WRITE, "exit 3"]))
    assert (site.volume(volume).machine, log_of(site, volume)) == (None, ["node 0"])
    assert not site.driver.read(volume).is_blank
    assert vms(site.sandbox) == []


@pytest.mark.parametrize("readiness", ["ssh", "cloud"])
def test_a_volume_that_we_did_not_make_is_never_formatted(aws, readiness):
    volume = aws.cloud.add_volume(aws.zone)
    error = refusal(aws.fleet.up, **aws.fields({"/data": volume}, setup=WRITE, readiness=readiness))
    assert "did not get its mounts" in error
    assert (aws.volume(volume).data.times_formatted, len(launches(aws.sandbox))) == (0, 1)
    assert aws.sandbox.leftovers() == []


def test_setup_waits_for_the_mark_and_a_volume_that_kept_the_mark_is_not_formatted_again(aws):
    volume, fields = aws.blank(), {"setup": WRITE}
    aws.sandbox.faults.add(action="DeleteTags", effect="deny")
    assert "did not get its mounts" in refusal(aws.fleet.up, **aws.fields({"/data": volume}, **fields))
    assert (aws.driver.read(volume).is_blank, aws.volume(volume).data.holds_data) == (True, False)
    aws.sandbox.faults.clear()
    aws.fleet.up(**aws.fields({"/data": volume}, **fields))
    assert (aws.driver.read(volume).is_blank, aws.volume(volume).data.times_formatted) == (False, 1)


def test_growth_remove_and_shrink_keep_volumes_with_their_numbers(aws):
    site = aws
    fleet, volumes = site.fleet, [site.blank() for _ in range(3)]
    fields = site.fields({"/data": volumes}, nodes="1..3", updates="extended")
    fleet.up(**fields)
    site.grow(2)
    fleet.refresh()
    assert [site.holder(name) for name in volumes] == [0, 1, 2]

    # Node 0 would be the first to go, were its volume not the one that stays.
    site.guest(0).storage.add_fault("lost", "/data")
    power(fleet.record, stop.remove, 1, force=False)
    assert site.volume(volumes[1]).machine is None
    fleet.refresh()
    fleet.up(**fields | {"nodes": 1, "mounts": {"/data": volumes[:1]}})
    assert [site.holder(name) for name in volumes] == [0, None, None]
    assert (fleet.statuses, site.guest(0).storage.is_mounted("/data")) == (["idle"], True)


def test_a_launch_waits_for_a_dying_machine_to_let_go(start_sandbox):
    site = Site(start_sandbox({"aws": {"shutdown_polls": 8}}), "aws")
    fields = site.fields({"/data": (volume := site.blank())}, spot_policy="spot", readiness="cloud")
    site.fleet.up(**fields)
    site.driver.fleet.cloud.terminate(site.driver.fleet.cloud.list_resources(["us-east-1"], None).machines)
    site.fleet.refresh()
    site.fleet.up(**fields)
    assert site.holder(volume) == 0
    assert not any(call.action in DETACH for call in site.sandbox.faults.calls)


def test_a_volume_is_never_taken_from_another_machine(site):
    other, volume = Deployment("other"), site.foreign()
    fields = site.fields({"/data": volume}, readiness="cloud")
    other.up(**fields)
    holder = site.volume(volume).machine
    assert f"attached to {holder}" in refusal(site.fleet.preview, **fields)
    assert f"attached to {holder}" in refusal(site.fleet.up, **fields, preflight="off")
    assert (site.volume(volume).machine, len(launches(site.sandbox))) == (holder, 1)


def test_mounts_change_in_place_and_a_volume_is_unmounted_before_it_is_detached(site):
    fleet, volumes, spare = site.fleet, [site.blank(), site.blank()], site.blank()
    fields = site.fields({"/data": volumes}, nodes=2, updates="extended", setup=WRITE)
    fleet.up(**fields)
    machines, mounted = [site.machine(0), site.machine(1)], []

    def watch(call, moment):
        if call.action in DETACH and moment == "before":
            mounted.extend(guest.storage.is_mounted("/data") for guest in guests)

    guests = [site.guest(0), site.guest(1)]
    with site.sandbox.faults.watch(watch):
        assert fleet.up(**fields | {"mounts": {"/data": [volumes[1], spare], "/data/set": SHARE}}) == "update"
    assert mounted == [False] * 4
    assert [site.holder(name) for name in (*volumes, spare)] == [None, 0, 1]
    assert (site.folder("/data") / "log").read_text() == "node 1\n"
    assert site.guest(1).storage.is_mounted("/data/set")

    fleet.up(**fields | {"mounts": {}})
    assert [one.machine for one in site.cloud.volumes()] == [None] * 3
    assert ([site.machine(0), site.machine(1)], fleet.statuses) == (machines, ["idle", "idle"])


def test_a_change_that_fails_is_undone(aws):
    old, new = aws.blank(), aws.blank()
    fields = aws.fields({"/data": old}, updates="extended")
    aws.fleet.up(**fields)
    aws.guest().storage.refuse_share("files.lab:/export", "access denied by server")
    error = refusal(aws.fleet.up, **fields | {"mounts": {"/data": new, "/shared": SHARE}})
    assert "access denied by server" in error
    assert (aws.holder(old), aws.holder(new), aws.driver.read(new).is_blank) == (0, None, False)
    aws.fleet.refresh()
    assert aws.fleet.statuses == ["idle"]


def test_a_stopped_node_gets_the_change_when_it_starts(site):
    fleet, old, new = site.fleet, site.blank(), site.blank()
    fields = site.fields({"/data": old}, updates="extended")
    fleet.up(**fields)
    power(fleet.record, stop.stop, discard_local_ssd=False, force=False)
    fleet.up(**fields | {"mounts": {"/data": new, "/shared": SHARE}})
    assert (site.holder(old), site.holder(new)) == (None, 0)
    power(fleet.record, start.start)
    (site.folder("/data") / "file").write_text("kept")
    assert site.guest().storage.is_mounted("/shared")
    assert (site.volume(new).data.holds_data, site.driver.read(new).is_blank) == (True, False)
    power(fleet.record, reboot.reboot, 0, force=False)
    assert (site.folder("/data") / "file").read_text() == "kept"


def test_a_silent_node_keeps_its_volume_and_gets_other_changes_later(aws):
    fleet, volumes = aws.fleet, [aws.blank(), aws.blank()]
    fields = aws.fields({"/data": volumes}, nodes=2, updates="extended")
    fleet.up(**fields)
    aws.guest(1).go_down()
    assert "cannot unmount" in refusal(fleet.up, **fields | {"mounts": {}})
    fields["mounts"] |= {"/shared": SHARE}
    fleet.up(**fields)
    aws.guest(1).come_back()
    fleet.refresh()
    assert fleet.up(**fields) == "update"
    assert [aws.guest(num).storage.is_mounted("/shared") for num in (0, 1)] == [True, True]
    assert fleet.up(**fields) == "none"


def test_up_puts_a_lost_mount_back_on_the_same_machine(aws):
    fleet, fields = aws.fleet, aws.fields({"/data": (volume := aws.blank())}, setup=WRITE)
    fleet.up(**fields)
    calls = len(aws.sandbox.faults.calls)
    assert (fleet.up(**fields), len(aws.sandbox.faults.calls)) == ("none", calls)

    machine = aws.driver.fleet.cloud.list_resources(["us-east-1"], None).machines[0]
    aws.guest().storage.add_fault("lost", "/data")
    aws.driver.detach(aws.driver.read(volume), machine)
    fleet.refresh()
    assert fleet.statuses == ["degraded"]
    assert fleet.up(**fields) == "update"
    assert (fleet.statuses, aws.machine()) == (["idle"], machine.id)
    assert (aws.folder("/data") / "log").read_text() == "node 0\n"
    assert fleet.up(**fields) == "none"


def test_a_destroy_unmounts_before_it_ends_the_machine(aws):
    aws.fleet.up(**aws.fields({"/data": aws.blank()}, force_destroy=True))
    storage, mounted = aws.guest().storage, []

    def watch(call, moment):
        if call.action == "TerminateInstances" and moment == "before" and not call.parameters.get("DryRun"):
            mounted.append(storage.is_mounted("/data"))

    with aws.sandbox.faults.watch(watch):
        aws.fleet.destroy()
    assert mounted == [False]


def test_without_a_login_only_the_mounts_of_new_nodes_can_change(aws):
    volumes = [aws.blank(), aws.blank()]
    fields = aws.fields({"/data": volumes[:1]}, readiness="cloud", updates="extended")
    aws.fleet.up(**fields)
    assert "cannot change in place" in refusal(aws.fleet.up, **fields | {"mounts": {"/data": volumes[1]}})
    aws.fleet.up(**fields | {"nodes": 2, "mounts": {"/data": volumes}})
    assert [aws.holder(name) for name in volumes] == [0, 1]


def test_an_adoption_needs_the_volumes_as_they_are(aws):
    volume, other = aws.foreign(), aws.foreign()
    fields = aws.fields({"/data": volume}, name="train", readiness="cloud")
    aws.fleet.up(**fields)
    aws.fleet.outputs = None
    error = refusal(aws.fleet.up, **fields | {"mounts": {"/data": other}}, adopt=True)
    assert f"does not have the volume {other}" in error
    aws.fleet.up(**fields, adopt=True)
    assert (aws.holder(volume), len(launches(aws.sandbox))) == (0, 1)


def test_buckets_shares_and_local_ssds(site):
    bucket = {"aws": "s3://corpus", "gcp": "gs://corpus"}[site.backend]
    role = {"aws": {"instance_profile": "fleet-node"}, "gcp": {"service_account": "ml@team-a.example"}}
    mounts = {"/corpus": {"source": bucket, "read_only": True}, "/shared": SHARE, "/scratch": "local"}
    kinds = {"aws": ["m7i.large", "g6.xlarge"], "gcp": ["n2-standard-2", "a3-highgpu-8g"]}[site.backend]
    site.fleet.up(**site.fields(mounts, instance_types=kinds, **{site.backend: role[site.backend]}))
    assert [vm.type for vm in vms(site.sandbox)] == kinds[1:]
    assert all(map(site.guest().storage.is_mounted, mounts))


def test_a_rerun_takes_over_a_killed_create_with_its_volume(aws):
    fields = aws.fields({"/data": (volume := aws.blank())}, setup=WRITE, updates="extended")
    fields["login"] = {"identity_file": str(aws.sandbox.identity_file)}
    # The first script that writes on the node is the one that formats and mounts.
    assert strike(aws.sandbox, Blow("kill", "after", Step("ssh", 0)), aws.fleet, "up", fields)
    assert (aws.driver.read(volume).is_blank, aws.volume(volume).data.times_formatted) == (True, 1)
    aws.fleet.up(**fields)
    assert (aws.driver.read(volume).is_blank, aws.volume(volume).data.times_formatted) == (False, 1)
    assert (log_of(aws, volume), len(launches(aws.sandbox))) == (["node 0"], 1)
    aws.fleet.up(**fields | {"mounts": {}})
    assert not aws.guest().storage.is_mounted("/data")


def test_a_failover_stays_in_the_volumes_zone_and_an_export_keeps_the_mounts(aws):
    aws.cloud.set_capacity(aws.zone, "m7i.large", 0)
    fields = {"instance_types": ["m7i.large", "g6.xlarge"], "readiness": "cloud"}
    aws.fleet.up(**aws.fields({"/data": aws.foreign()}, **fields))
    assert [(vm.zone, vm.type) for vm in vms(aws.sandbox)] == [(aws.zone, "g6.xlarge")]
    shared = read_shared(shared_form(aws.fleet.record, private_keys=False))
    assert shared.spec.mounts == aws.fleet.record.spec.mounts


def test_a_volume_that_was_set_to_end_with_its_machine_stops_even_a_forced_destroy(site):
    site.fleet.up(**site.fields({"/data": (volume := site.foreign())}, readiness="cloud", force_destroy=True))
    if site.backend == "aws":
        mapping = {"DeviceName": site.volume(volume).attachment.device, "Ebs": {"DeleteOnTermination": True}}
        session = botocore.session.get_session()
        ec2 = session.create_client("ec2", "us-east-1", endpoint_url=site.sandbox.urls["aws"])
        ec2.modify_instance_attribute(InstanceId=site.machine(), BlockDeviceMappings=[mapping])
    else:
        change = {"zone": site.zone, "device_name": site.driver.read(volume).serial, "auto_delete": True}
        Client(site.sandbox).change("Instances.set_disk_auto_delete", instance=site.machine(), **change)
    words, record = f"{volume.rpartition('/')[2]} would be deleted", site.fleet.record
    assert words in refusal(site.fleet.destroy)
    # Like `orphans`, this knows of no mounts.
    bare = replace(record.desired, spec=record.spec.model_copy(update={"mounts": {}}))
    assert words in refusal(lambda: asyncio.run(delete(replace(record, desired=bare), Transcript())))
    assert (site.holder(volume), site.cloud.deleted_volumes()) == (0, [])


@pytest.mark.parametrize("force", [False, True])
def test_a_node_that_the_cloud_will_not_end_gets_its_mounts_back(aws, force):
    aws.fleet.up(**aws.fields({"/data": aws.blank()}, force_destroy=force, job_dir="/data/jobs"))
    aws.cloud.protect_instance(aws.machine())
    assert "could not be ended" in refusal(aws.fleet.destroy)
    assert (aws.folder("/data") / "jobs").is_dir()
    aws.fleet.refresh()
    assert aws.fleet.statuses == ["idle"]
    assert not any(call.action == "DescribeInstanceAttribute" for call in aws.sandbox.faults.calls)


def test_a_node_that_ends_itself_leaves_its_volume_to_the_next_with_its_number(site):
    fleet, volumes = site.fleet, [site.blank(), site.blank()]
    role = {"gcp": ACCOUNT} if site.backend == "gcp" else {}
    fleet.up(**site.fields({"/data": volumes}, nodes="1..2", idle_duration=2, setup=WRITE, **role))
    for runs in (1, 2):
        site.grow(1)
        eventually(lambda: fleet.refresh() or len(fleet.record.present) == 1)
        assert log_of(site, volumes[1]) == ["node 1"] * runs
    assert (site.holder(volumes[0]), site.cloud.deleted_volumes()) == (0, [])
    assert site.volume(volumes[1]).data.times_formatted == 1
