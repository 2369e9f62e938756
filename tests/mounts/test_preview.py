"""What a preview finds wrong with a cloud fleet's mounts, before anything is changed."""

import asyncio
from dataclasses import replace

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.spec import UNKNOWN, SpecError
from tests.lifecycle.cloud.seen import REGIONS, ZONES, changes, refusal
from tests.support.deployment import Deployment

BLIND = {"readiness": "cloud"}


def test_a_volume_fixes_the_cloud_and_the_zone_and_must_suit_the_fleet(site):
    volume, fleet, (zone, *_) = site.foreign(), site.fleet, ZONES[site.backend]
    fields = site.fields({"/data": volume})
    fleet.preview(**fields | {"instance_types": []})
    offers = [line for line in str(fleet.log).splitlines() if "on-demand" in line]
    assert offers and all(f"{site.backend} {site.zone}," in line for line in offers)
    assert f"mount: /data: volume {volume}" in str(fleet.log)

    lacking = volume[:-4] + "0000"
    for more, words in [
        ({"availability_zones": [zone]}, "`availability_zones` leaves out"),
        ({"regions": [REGIONS[site.backend][1]]}, "`regions` leaves out"),
        ({"mounts": {"/a": volume, "/b": site.foreign(zone)}}, "must be in one zone"),
        ({"mounts": {"/data": lacking}}, f"{lacking} for /data was not found"),
        ({"mounts": {"/scratch": "local"}}, "has no SSDs of its own"),
    ]:
        assert words in refusal(fleet.preview, **fields | more)
    assert changes(site.sandbox) == []


def test_a_volume_is_found_outside_the_configured_region(aws):
    aws.fleet.preview(**aws.fields({"/data": aws.foreign("us-west-2a")}))
    assert "aws us-west-2a" in str(aws.fleet.log)


def test_a_reservation_must_be_in_the_volumes_zone(aws):
    name = "cr-0aaaaaaaaaaaaaaaa"
    aws.cloud.add_reservation(id=name, zone="us-east-1a", instance_type="m7i.large", count=1)
    error = refusal(aws.fleet.preview, **aws.fields({"/data": aws.foreign()}, reservation=name))
    assert f"{name} is in us-east-1a, and the volume" in error
    aws.fleet.preview(**aws.fields({"/data": aws.foreign("us-east-1a")}, reservation=name))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"mounts": {"/a": "s3://corpus"}}, "`aws.instance_profile`"),
        ({"mounts": {"/a": "gs://corpus"}}, "`gcp.service_account`"),
        ({"mounts": {"/a": "gs://corpus"}, "backends": ["aws"]}, "needs gcp"),
        ({"mounts": {"/a": "gs://corpus", "/b": "s3://corpus"}}, "No one cloud"),
    ],
)
def test_a_bucket_needs_a_role_of_its_own_cloud(fields, words):
    assert words in refusal(Deployment().preview, nodes=1, **fields)


def test_a_replace_or_an_update_that_cannot_work_changes_nothing(aws):
    fields = aws.fields({"/data": aws.foreign()}, **BLIND)
    aws.fleet.up(**fields)
    blank, before = aws.blank(), len(changes(aws.sandbox))
    for more, words in [
        ({"availability_zones": ["us-east-1a"]}, "leaves out"),
        ({"mounts": {"/data": {"source": blank, "read_only": True}}}, "is blank"),
        ({"mounts": {"/data": aws.foreign("us-east-1a")}, "updates": "extended"}, "its own zone"),
        ({"mounts": {"/data": aws.foreign("us-west-2a")}, "updates": "extended"}, "takes a replace"),
    ]:
        assert words in refusal(aws.fleet.up, **fields | more)
    assert len(changes(aws.sandbox)) == before


def test_a_change_that_needs_a_login_is_refused_without_asking_the_cloud(aws):
    fields = aws.fields({}, updates="extended", preflight="off", **BLIND)
    aws.fleet.up(**fields)
    fields["mounts"], calls = {"/shared": "nfs://files.lab/export"}, len(aws.sandbox.faults.calls)
    assert "cannot change in place" in refusal(aws.fleet.preview, **fields)
    aws.fleet.preview(**fields | {"nodes": 0})
    aws.fleet.preview(**fields | {"mounts": {"/shared": UNKNOWN}})
    assert "`up` may refuse this change" in str(aws.fleet.log)
    assert len(aws.sandbox.faults.calls) == calls


def test_two_fleets_of_a_stack_cannot_share_a_volume_that_neither_has_attached(aws):
    fields = aws.fields({"/data": aws.foreign()}, nodes="0..1")
    aws.fleet.up(**fields)
    kind = aws.fleet._adapter()
    assert asyncio.run(aws.fleet._plan(kind, aws.fleet._request(fields), preview=True)) == "none"
    other = Deployment("other")
    with pytest.raises(FleetError, match="also mounted by train"):
        asyncio.run(other._plan(kind, other._request(fields), preview=True))


def first_preview(fleet, volume, **fields):
    """As the SDK sends a fleet whose Volume is yet to be made."""
    request = fleet._request({"nodes": 1, "mounts": {"/data": UNKNOWN}} | fields)
    entry = {"path": "/data", "index": 0.0, "name": "data", "fields": {"size": "2TB"} | volume}
    return asyncio.run(fleet._plan(fleet._adapter(), replace(request, volumes=(entry,)), preview=True))


def test_a_first_preview_checks_the_volume_as_it_is_declared(sandbox):
    fleet, disk = Deployment(), {"backend": "gcp", "availability_zone": "us-central1-b"}
    first_preview(fleet, disk | {"type": "pd-balanced"}, resources={"gpu": "L4:1"})
    assert "gcp us-central1-b, g2-standard-4" in str(fleet.log)
    assert "mount: /data: volume data" in str(fleet.log)
    with pytest.raises(FleetError, match="hyperdisk-balanced"):
        first_preview(fleet, disk, instance_types=["g2-standard-4"])
    with pytest.raises(SpecError, match="nfs://"):
        first_preview(fleet, disk, nodes=2)


def test_a_new_volume_for_a_running_fleet_is_checked_before_it_is_made(aws):
    fields = aws.fields({}, updates="extended", availability_zones=["us-east-1a", "us-east-1b"])
    aws.fleet.up(**fields)
    del fields["mounts"]
    assert (
        first_preview(aws.fleet, {"backend": "aws", "availability_zone": "us-east-1a"}, **fields) == "update"
    )
    assert "mount: /data: volume data, added" in str(aws.fleet.log)
    with pytest.raises(FleetError, match="its own zone"):
        first_preview(aws.fleet, {"backend": "aws", "availability_zone": "us-east-1b"}, **fields)


def test_a_volume_resource_for_an_id_that_the_fleet_has_already_replaces_nothing(aws):
    fields = aws.fields({"/data": (volume := aws.foreign())}, **BLIND)
    aws.fleet.up(**fields)
    del fields["mounts"]
    assert first_preview(aws.fleet, {"backend": "aws", "volume_id": volume}, **fields) == "none"
