"""Imports by name, without the engine: the fields must describe the fleet that they came from."""

import asyncio

import pytest

from fleet_provider.engine.plugin.config import ProviderConfig
from fleet_provider.engine.plugin.import_id import NO_URN, fields_of
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.concurrency import now
from fleet_provider.lifecycle.import_fleet import find
from fleet_provider.planning.changes import changes
from tests.plugin.samples import SMALL, hosts
from tests.support.deployment import Deployment

CLUSTER = {"nodes": 2, "placement": "cluster", "readiness": "cloud"}


def look_up(reference):
    config = ProviderConfig.of({})
    fields = asyncio.run(fields_of(reference, config.request({})))
    quiet = {} if "ssh_config" in fields else {"readiness": "cloud"}
    return fields, asyncio.run(find(config.request(fields | quiet, NO_URN).desired()))


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        (CLUSTER | {"reservation": "cr-0123456789abcdef0"}, {"reservation": "cr-0123456789abcdef0"}),
        (CLUSTER | {"reservation": "h100-compact"}, {"placement": "cluster", "backends": ["gcp"]}),
        (
            SMALL
            | {"readiness": "cloud", "regions": "eu-west-1", "spot_policy": "spot"}
            | {"instance_types": "c7g.xlarge", "resources": {"cpu": "arm:2.."}},
            {"regions": ["eu-west-1"], "spot_policy": "spot"},
        ),
    ],
)
def test_a_name_finds_a_cloud_fleet_that_then_needs_no_change(sandbox, fields, told):
    owner = Deployment()
    owner.up(**fields)
    described, found = look_up(owner.outputs["name"])
    assert told.items() <= described.items()
    assert found.record.id == owner.record.id
    assert [node.instance_id for node in found.record.nodes] == [
        node["instance_id"] for node in owner.instances
    ]
    assert changes(found.record, found.record.desired, now()).action == "none"


def test_hosts_must_be_of_one_fleet_and_a_part_of_one_is_noticed(sandbox):
    Deployment("a").up(**hosts("gpu1", "gpu2"))
    Deployment("b").up(**hosts("gpu3"))
    assert look_up("ssh:gpu1,gpu2")[1].is_as_applied
    assert not look_up("ssh:gpu1")[1].is_as_applied
    with pytest.raises(FleetError, match="several fleets"):
        look_up("ssh:gpu1,gpu3")
