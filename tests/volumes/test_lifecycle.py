"""A Volume's life on both clouds, through the provider's own calls and the real SDKs."""

import asyncio
import itertools

import pytest

from fleet_provider.engine.policy_files import FILE_NAME
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.lifecycle.store import journal
from fleet_provider.lifecycle.volumes.delete import retire
from fleet_provider.spec import UNKNOWN
from fleet_provider.spec.volume import VolumeTimeouts
from tests.support.volume_deployment import VolumeDeployment

SNAPSHOT = {"aws": "*CreateSnapshot", "gcp": "*[sS]napshot*"}
only_aws = pytest.mark.parametrize("backend", ["aws"])


def changes(sandbox, since=0):
    return [call.action for call in sandbox.faults.calls[since:] if call.mutating]


def test_a_volume_is_made_grown_snapshotted_and_restored(data, cloud, sandbox, backend):
    assert data.preview(size="2TB", type=None) == "create"
    assert "2TB of " in str(data.log)
    assert "/month)" in str(data.log)
    assert changes(sandbox) == []

    data.up(tags={"team": "vision", "old": "yes"})
    (made,) = cloud.volumes()
    assert (data.id, made.size_gb, made.tags["team"]) == (made.id, 20, "vision")
    price, calls = data.outputs["price_per_month"], len(sandbox.faults.calls)
    assert data.up(tags={"team": "vision", "old": "yes"}) == "none"
    assert len(sandbox.faults.calls) == calls

    assert data.preview(size="40GB", tags={"team": "speech"}) == "update"
    assert "it grows from 20GB to 40GB" in str(data.log)
    data.up(size="40GB", tags={"team": "speech"})
    (grown,) = cloud.volumes()
    assert (grown.id, grown.size_gb, grown.tags["team"], "old" in grown.tags) == (
        made.id,
        40,
        "speech",
        False,
    )
    assert data.outputs["price_per_month"] == pytest.approx(2 * price)
    data.refresh()
    assert (data.up(size="40GB", tags={"team": "speech"}), str(data.log)) == ("none", "")

    data.destroy()
    (snapshot,) = cloud.snapshots()
    assert cloud.volumes() == []
    assert f'snapshot="{snapshot.id}"' in str(data.log)
    assert [entry.event for entry in journal.read().entries] == [
        f"volume-{event}" for event in ("created", "changed", "deleted")
    ]

    with pytest.raises(FleetError, match="at least the snapshot's 40GB"):
        data.preview(snapshot=snapshot.id)
    data.up(snapshot=snapshot.id, size=None, final_snapshot=False)
    assert data.outputs["size_gb"] == 40
    assert data.up(size="40GB", final_snapshot=False) == "none"
    data.destroy()
    assert (cloud.volumes(), len(cloud.snapshots())) == ([], 1)


def test_an_existing_volume_is_used_as_it_is_and_only_forgotten(data, cloud, console, sandbox):
    existing = cloud.add_volume(console.fleet.zone, 30)
    by_id = {"volume_id": existing, "availability_zone": None, "size": None, "type": None}
    for fields, problem in (({"size": 20}, "never shrinks"), ({"type": "st1"}, "is 30GB of")):
        with pytest.raises(FleetError, match=problem):
            data.preview(**by_id | fields)
    data.up(**by_id)
    assert (data.id, data.outputs["size_gb"], data.outputs["is_ours"]) == (existing, 30, False)
    data.refresh()
    assert data.up(**by_id) == "none"
    assert changes(sandbox) == []
    data.up(**by_id | {"size": 50})
    data.destroy()
    disk = console.read(existing)
    assert (disk.size_gb, disk.ownership, disk.is_blank, cloud.snapshots()) == (50, None, False, [])


def test_an_attached_volume_is_not_deleted_and_nothing_is_touched(data, console, sandbox):
    data.up()
    (machine,) = console.fleet.run()
    console.attach(console.read(data.id), machine)
    calls = len(sandbox.faults.calls)
    with pytest.raises(FleetError, match=f"is attached to {machine.id}"):
        data.destroy()
    assert changes(sandbox, calls) == []


def test_a_volume_stays_unless_its_snapshot_is_sure(data, cloud, sandbox, backend):
    data.up()
    sandbox.faults.add(action=SNAPSHOT[backend], mutating=True, effect="deny", times=1)
    with pytest.raises(FleetError):
        data.destroy()
    assert (len(cloud.volumes()), cloud.snapshots()) == (1, [])
    sandbox.faults.add(action="*[sS]napshot*", mutating=False, effect="deny", skip=2)
    with pytest.raises(FleetError, match=r"is not known to be complete|compute\.snapshots\.get"):
        data.destroy()
    assert len(cloud.volumes()) == 1
    sandbox.faults.clear()
    data.destroy()
    assert all(snapshot.id in str(data.log) for snapshot in cloud.snapshots())
    assert len(cloud.snapshots()) == 2, "the first one may lack what was written since"


def test_a_volume_or_a_snapshot_that_the_cloud_fails_to_make_loses_nothing(data, cloud, sandbox):
    sandbox.faults.add(effect="kill-pending", times=1)
    with pytest.raises(FleetError):
        data.up()
    assert sandbox.leftovers() == []
    data.up()
    sandbox.faults.add(effect="kill-pending", times=1)
    with pytest.raises(FleetError, match=r"failed, so .* was not deleted"):
        data.destroy()
    assert [volume.id for volume in cloud.volumes()] == [data.id]


def test_lost_replies_make_one_volume_and_one_snapshot(data, cloud, sandbox):
    for step in (data.up, lambda: data.up(size=30), data.destroy):
        sandbox.faults.add(mutating=True, effect="lose-reply", times=1)
        step()
        assert sandbox.faults.armed == []
    assert (len(cloud.deleted_volumes()), cloud.volumes(), len(cloud.snapshots())) == (1, [], 1)


def test_a_create_that_fails_late_removes_its_volume(data, cloud, sandbox, backend):
    made = []
    action = {"aws": "*DescribeVolumes", "gcp": "*disks.get"}[backend]

    def deny_one_read(call, moment):
        if call.mutating and moment == "after" and not made:
            made.append(sandbox.faults.add(action=action, effect="deny", times=1))

    with sandbox.faults.watch(deny_one_read), pytest.raises(FleetError):
        data.up()
    assert (len(cloud.deleted_volumes()), sandbox.leftovers()) == (1, [])


def test_whichever_call_is_refused_a_rerun_finishes_with_one_volume_and_its_snapshot(data, cloud, sandbox):
    def despite_a_refusal(step, skip):
        """Returns whether the step made that many calls."""
        sandbox.faults.add(effect="deny", skip=skip, times=1)
        try:
            step()
        except FleetError:
            assert sandbox.faults.armed == []
            step()
        was_refused = not sandbox.faults.armed
        sandbox.faults.clear()
        return was_refused

    for skip in itertools.count():
        refused = [despite_a_refusal(data.up, skip), despite_a_refusal(lambda: data.up(size=30), skip)]
        assert [(volume.id, volume.size_gb) for volume in cloud.volumes()] == [(data.id, 30)]
        snapshots = len(cloud.snapshots())
        refused.append(despite_a_refusal(data.destroy, skip))
        assert cloud.volumes() == []
        assert len(cloud.snapshots()) > snapshots
        if not any(refused):
            break


def test_a_rerun_takes_over_only_what_an_unfinished_create_left(data, cloud, console, backend):
    data.up()
    first, lost = data.id, VolumeDeployment(backend)
    lost.outputs, data.outputs = data.outputs, None
    data.up(size=30)
    assert [(volume.id, volume.size_gb) for volume in cloud.volumes()] == [(first, 30)]

    # The state that had it first no longer owns it.
    lost.destroy()
    assert "has been taken over" in str(lost.log)

    console.api.mark_formatted(console.read(first))
    name, data.outputs = data.record.name, None
    with pytest.raises(FleetError, match=r"exists already.*may hold data.*adopt=True"):
        data.preview(size=30)
    other = VolumeDeployment(backend, resource="renamed", protect=True)
    with pytest.raises(FleetError, match="`aliases`"):
        other.up(name=name, size=30)
    with pytest.raises(FleetError, match="It is 30GB of"):
        other.up(name=name, adopt=True)
    other.up(name=name, size=30, adopt=True)
    with pytest.raises(FleetError, match="under the option `protect`"):
        data.up(size=30, adopt=True)
    assert [volume.id for volume in cloud.volumes()] == [other.id] == [first]


def test_a_refresh_finds_a_volume_that_was_grown_retagged_or_deleted(data, console, cloud):
    tags = {"team": "vision"}
    data.up(tags=tags)
    disk = console.read(data.id)
    console.api.modify(disk, 50, None, None)
    console.api.retag(console.until(disk, lambda now: now.size_gb == 50), disk.ownership, {}, ["team"])
    data.refresh()
    assert ("Drift:" in str(data.log), data.outputs["size_gb"]) == (True, 50)
    assert data.up(tags=tags) == "update"
    assert (cloud.volumes()[0].size_gb, cloud.volumes()[0].tags["team"]) == (50, "vision")
    assert data.up(tags=tags) == "none"
    assert 'write size="50GB"' in str(data.log)

    console.delete(console.read(data.id))
    with pytest.raises(FleetError, match="is gone"):
        data.preview(size=60)
    stale = VolumeDeployment(data.backend)
    stale.outputs = data.outputs
    stale.destroy()
    assert "was gone already" in str(stale.log)
    data.refresh()
    assert data.outputs is None


@only_aws
def test_another_account_is_never_taken_for_a_volume_that_is_gone(data, cloud, monkeypatch):
    data.up()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "SANDBOX222222222222")
    for step in (data.refresh, data.destroy, lambda: data.preview(size=30)):
        with pytest.raises(FleetError, match="but the credentials are for 222222222222"):
            step()
    guarded = VolumeDeployment(config={"aws_access": {"settings": {"forbiddenAccountIds": ["222222222222"]}}})
    with pytest.raises(FleetError, match="forbiddenAccountIds"):
        guarded.up()
    assert len(cloud.volumes()) == 1


@only_aws
def test_a_replace_that_the_engine_decides_on_deletes_nothing(data, cloud):
    data.up()

    async def replace_without_a_diff(kind):
        await kind.check(data.request(), has_state=False, preview=False)
        await kind.delete(data.record)

    async def replace_against_the_diff(kind):
        await kind.check(data.request(), has_state=True, preview=False)
        await kind.diff(data.record, data.request())
        await kind.check(data.request(), has_state=False, preview=False)

    for order in (replace_without_a_diff, replace_against_the_diff):
        with pytest.raises(FleetError, match="never replaced"):
            asyncio.run(order(data.kind()))
    unknown = data.request(availability_zone=UNKNOWN)
    assert asyncio.run(data.kind().diff(data.record, unknown)).action == "none"
    assert data.preview(availability_zone=UNKNOWN, tags={"team": UNKNOWN}) == "update"
    with pytest.raises(FleetError, match="never shrinks"):
        data.preview(availability_zone=UNKNOWN, size=10)
    assert (len(cloud.volumes()), cloud.snapshots()) == (1, [])


@only_aws
def test_a_volume_that_the_program_now_names_by_its_id_is_not_deleted(data, cloud):
    data.up()
    kind, request = data.kind(), VolumeDeployment(resource="same").request(volume_id=data.id)

    async def run():
        await kind.check(request, has_state=False, preview=False)
        await kind.create(request)
        await kind.delete(data.record)

    asyncio.run(run())
    assert "the program still declares it" in str(data.log)
    assert len(cloud.volumes()) == 1


@only_aws
def test_a_rename_without_a_preview_stops_before_the_delete(data, cloud):
    data.up(final_snapshot=False)
    kind, request = data.kind(), VolumeDeployment(resource="renamed").request()

    async def run():
        await kind.check(request, has_state=False, preview=False)
        await kind.create(request)
        await kind.delete(data.record)

    with pytest.raises(FleetError, match=r"data was not deleted, as this run added the Volume renamed"):
        asyncio.run(run())
    assert len(cloud.volumes()) == 2
    data.destroy()
    assert len(cloud.volumes()) == 1


def test_a_failed_volume_is_deleted_only_without_a_snapshot(console, cloud, sandbox):
    sandbox.faults.add(effect="kill-pending", times=1)
    disk = console.until(console.api.create(console.request()), lambda seen: seen.state == "failed")
    with pytest.raises(FleetError, match="--no-final-snapshot"):
        asyncio.run(retire(console.api, disk, VolumeTimeouts(), Silent(), keep=True))
    asyncio.run(retire(console.api, disk, VolumeTimeouts(), Silent(), keep=False))
    assert sandbox.leftovers() == []


@only_aws
def test_a_preview_says_what_the_cloud_would_refuse_and_only_warns_without_rights(data, sandbox):
    for fields, problem in (
        ({"type": "gp9"}, "gp9"),
        ({"availability_zone": "us-east-1z"}, "no zone us-east-1z"),
        ({"snapshot": "snap-0fffffffffffffff0"}, "no snapshot"),
        ({"volume_id": "vol-0fffffffffffffff0"}, "no usable volume"),
    ):
        with pytest.raises(FleetError, match=problem):
            data.preview(**fields)
    sandbox.faults.add(action="*DescribeVolumes", effect="deny")
    data.preview()
    assert "Not checked" in str(data.log)
    for step in (data.up, lambda: data.preview(preflight="strict")):
        with pytest.raises(FleetError, match="Cannot create"):
            step()
    assert changes(sandbox) == []


@only_aws
def test_policy_places_and_tags_a_volume_and_secrets_stay_out_of_the_journal(
    data, cloud, tmp_path, monkeypatch
):
    rules = 'regions = ["us-east-*"]\nrequired_tags = ["team"]\nmax_nodes = 1\n[default_tags]\nsite = "lab"\n'
    (tmp_path / FILE_NAME).write_text(rules)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FleetError, match=r"(?s)`availability_zone` asks for us-west-2a.*`tags` lacks team"):
        data.preview(availability_zone="us-west-2a")
    data.secrets = ["skunkworks"]
    data.up(name="skunkworks", tags={"team": "skunkworks"})
    assert cloud.volumes()[0].tags["site"] == "lab"
    data.destroy()
    assert "skunkworks" not in f"{data.log} {journal.read()}"
