"""What would make the new fleet fail stops a replace while the old one still has its nodes."""

import random
from contextlib import contextmanager

from fleet_provider.hosts.ssh.keys import public_key
from tests.lifecycle.cloud.seen import SMALL, changes, refusal, small, vms
from tests.lifecycle.cloud.test_networking import PRIVATE_SUBNETS
from tests.lifecycle.cloud.test_reservations import OLD, reserve


@contextmanager
def unchanged(sandbox):
    before = changes(sandbox)
    yield
    assert changes(sandbox) == before


def test_user_data_must_fit_on_every_cloud_that_a_launch_may_reach(sandbox, train):
    train.up(**small("gcp"))
    fields = {
        "autostop": {"idle": "1h", "down": True},
        "setup": "#" + random.Random(0).randbytes(20_000).hex(),
    }
    both = small("gcp", backends=["aws", "gcp"], instance_types=list(SMALL.values()))
    with unchanged(sandbox):
        assert "bytes of user data" in refusal(train.up, **both | fields)
        assert train.preview(**both | fields | {"instance_types": [SMALL["gcp"]]}) == "replace"


def test_retry_gives_up_no_node_on_the_hope_of_room_in_another_cloud(sandbox, train):
    train.up(**small("aws"))
    with unchanged(sandbox):
        full = reserve(sandbox, "gcp", count=2, used_by_others=1)
        assert "room for 1 more" in refusal(train.up, **full, retry=True)


def test_a_replace_under_a_new_name_counts_the_room_that_it_frees(sandbox, train):
    fields = reserve(sandbox, count=2)
    train.up(**fields, name="before")
    assert train.up(**fields, name="after") == "replace"
    assert [vm.reservation for vm in vms(sandbox)] == [OLD] * 2


def test_room_in_a_zone_without_a_subnet_does_not_count(sandbox, train):
    reserve(sandbox, count=2, resource_group="team", zone="us-east-1a")
    fields = reserve(sandbox, which=1, count=1, resource_group="team", zone="us-east-1b")
    fields |= {"reservation": "arn:aws:resource-groups:us-east-1:111111111111:group/team"}
    fields |= {"aws": {"subnet_ids": PRIVATE_SUBNETS[:1], "public_ips": False}}
    assert train.preview(**fields) == "create"
    assert "room for 2 more" in refusal(train.preview, **fields | {"nodes": 3})


def test_a_login_that_cannot_work_is_found_first(sandbox, train, tmp_path, monkeypatch):
    train.up(**small("aws"))
    monkeypatch.delenv("PULUMI_FLEET_IDENTITY_FILE", raising=False)
    fields, half = small("aws", readiness="ssh", ports=[80]), tmp_path / "key.pub"
    half.write_text(public_key(None, str(sandbox.identity_file), None))
    jump = {"hostname": "gpu1", "user": "ml", "identity_file": str(sandbox.identity_file)}
    with unchanged(sandbox):
        assert "holds no private key" in refusal(train.up, **fields, login={"identity_file": str(half)})
        train.preview(**fields, login={"proxy_jump": jump}, preflight="strict")
        sandbox.faults.add(service="ssh", action="login", effect="deny", host="gpu1")
        assert "jump host cannot be used" in refusal(train.up, **fields, login={"proxy_jump": jump})
