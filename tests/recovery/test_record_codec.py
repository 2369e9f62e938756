"""The saved record keeps its keys whatever Python calls them, and its spec is read as it was saved."""

import json
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from pathlib import Path

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.store.codec import Codec
from fleet_provider.lifecycle.store.pending import Pending
from fleet_provider.lifecycle.store.record_codec import STORED_KEYS, dump_record, load_record
from fleet_provider.lifecycle.store.shared_record import read_shared
from fleet_provider.model.record import Scope
from fleet_provider.spec import SpecError, SshHost, dump_spec, load_spec
from tests.recovery.grounds import ground_of
from tests.support.deployment import Deployment
from tests.support.spec_samples import FULL_CLOUD, FULL_SSH

# The released code wrote this file. No field has its default value, so a key that is misread shows.
EVERY_KEY = Path(__file__).with_name("states") / "every-key.json"


def saved(spec=None):
    values = json.loads(EVERY_KEY.read_text())
    if spec:
        values["wish"]["spec"] = spec
    return values


def within(old, new):
    """Whether `new` holds all of `old`. A later release may add keys."""
    if isinstance(old, dict):
        return all(key in new and within(old[key], new[key]) for key in old)
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new and type(old) is type(new)


def test_every_released_key_is_read_and_written_again():
    record = load_record(EVERY_KEY.read_text())
    assert within(saved(), json.loads(dump_record(record)))
    assert record.nodes[0].started_at == datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert record.firewalls == (("aws", "sg-1"),)


@pytest.mark.parametrize("kind", STORED_KEYS)
def test_every_field_has_a_stored_key_of_its_own(kind):
    words = [word.split("=") for word in STORED_KEYS[kind].split()]
    assert sorted(word[0] for word in words) == sorted(field.name for field in fields(kind))
    assert len({word[-1] for word in words}) == len(words)


def test_a_renamed_field_keeps_its_key_and_a_field_without_a_key_is_an_error():
    @dataclass
    class Box:
        label: str
        size: int = 1

    codec = Codec({Box: "label=name size"})
    assert codec.dump(Box("a", 2)) == {"name": "a", "size": 2}
    assert codec.load(Box, {"name": "a", "later": True}) == Box("a")
    with pytest.raises(LookupError, match="size"):
        Codec({Box: "label"}).dump(Box("a"))


@pytest.mark.parametrize(
    "given",
    [
        FULL_SSH,
        FULL_CLOUD,
        {"nodes": "0..", "idle_duration": "off", "backends": ["azure", "gcp"], "env": ["A", "B=", "C=x=y"]},
        {"nodes": 1, "blocks": "auto", "resources": {"gpu": "GH200:1:0.5GB.."}, "autostop": True},
    ],
)
def test_a_valid_spec_is_read_as_validation_would_read_it(given):
    spec = load_spec(given)
    assert load_record(json.dumps(saved(dump_spec(spec)))).desired.spec == spec


REFUSED_TODAY = [
    {"name": "X"},
    {"nodes": {"min": 1, "target": 1, "max": 10**6}},
    {"tags": {f"tag{number}": "x" for number in range(45)}},
    {"setup": "x" * 2_000_000},
    {"spot_policy": "a-dropped-choice"},
    {"source_ranges": []},
    {"nccl": {"TORCH_X": "1"}},
    {"if_not_started": "wait"},
    {"ssh_config": {"hosts": [{"hostname": "gpu1"}, {"hostname": "gpu1"}]}},
    {"ssh_config": {"hosts": [{"hostname": "-gpu 1", "internal_ip": "8.8.8.8"}]}},
    {"ssh_config": {"hosts": [{"hostname": "gpu1"}], "identity_file": "/gone/key", "private_key": " "}},
]


@pytest.mark.parametrize("part", REFUSED_TODAY, ids=lambda part: next(iter(part)))
def test_a_spec_that_today_refuses_is_read_from_a_state_and_refused_from_a_shared_file(part):
    spec = part if "ssh_config" in part else {"nodes": {"min": 1, "target": 1}} | part
    with pytest.raises(SpecError):
        load_spec(spec)
    record = load_record(json.dumps(saved(spec)))
    assert within(spec, json.loads(dump_record(record))["wish"]["spec"])
    with pytest.raises(FleetError, match="damaged"):
        read_shared(saved(spec))


@pytest.mark.parametrize("backend", ["ssh", "aws"])
def test_a_fleet_whose_spec_today_refuses_is_refreshed_and_destroyed(sandbox, backend):
    ground, fleet = ground_of(backend, sandbox), Deployment()
    fleet.up(**ground.fields("train", 1))
    values = json.loads(fleet.outputs["record"])
    values["wish"]["spec"] |= {"name": "X", "nccl": {"TORCH_X": "1"}}
    with pytest.raises(SpecError):
        load_spec(values["wish"]["spec"])
    fleet.outputs["record"] = json.dumps(values)

    fleet.refresh()
    assert fleet.statuses == ["idle"]
    fleet.destroy()
    assert ground.held("train") == sandbox.leftovers() == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda values: values.pop("wish"),
        lambda values: values.update(nodes={}),
        lambda values: values.update(firewalls=[["aws"]]),
        lambda values: values["nodes"][0].update(port="hunter2"),
        lambda values: values["nodes"][0].update(status="hunter2"),
        lambda values: values["nodes"][0].update(started_at="hunter2"),
        lambda values: values["nodes"][0].update(disk_gb=10**400),
        lambda values: values["wish"].update(spec="hunter2"),
        lambda values: values["wish"]["spec"].pop("nodes"),
        lambda values: values["wish"]["spec"].update(regions="hunter2"),
        lambda values: values["wish"]["spec"].update(hunter2=True),
    ],
)
def test_a_damaged_record_is_refused_without_being_quoted(damage):
    values = saved()
    damage(values)
    with pytest.raises(FleetError, match="missing or damaged") as refusal:
        load_record(json.dumps(values))
    assert "hunter2" not in str(refusal.value)


def test_a_pending_note_keeps_its_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("PULUMI_FLEET_STATE_DIR", str(tmp_path))
    note, host, scope = Pending("id", "r1"), SshHost(hostname="gpu1"), Scope("aws", "1", ("us-east-1",))
    note.begin(["digest"], [host], [scope], deleted=True, tags=["team"])
    released = {
        "revision": "r1",
        "digests": ["digest"],
        "hosts": [{"hostname": "gpu1", "port": None, "proxy_jump": None}],
        "scopes": [{"backend": "aws", "account": "1", "regions": ["us-east-1"]}],
        "deleted": True,
        "tags": ["team"],
    }
    assert within(released, json.loads((tmp_path / "pending-1/id.json").read_text()))
    assert (note.attempts().hosts, note.attempts().scopes) == ((host,), (scope,))
