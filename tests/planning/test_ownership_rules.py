"""What earlier creates have left, and what no stack accounts for."""

from dataclasses import replace

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.model.desired import DesiredFleet
from fleet_provider.model.identity import Claim, Owner, Ownership, Progress
from fleet_provider.model.resources import CloudResources, Machine, SupportResource
from fleet_provider.planning.orphans import EVERY_STACK, Census, named, orphans_in
from fleet_provider.planning.ownership import (
    judge_additions,
    judge_claims,
    judge_in_preview,
    judge_resources,
    silence_needed,
)
from fleet_provider.spec import load_spec

US, THEM = Owner("org", "ml", "dev", "train"), Owner("org", "ml", "prod", "train")
NOW = 1_800_000_000


def held(owner=US, name="train", finished=True, create="old", anchor=True, beat=NOW - 3600, protected=False):
    ownership = Ownership(name, create, owner.key, owner.label)
    machine = Machine("aws", f"i-{create}", ownership, 0, "us-east-1", "us-east-1a", "g6.xlarge", "running")
    firewall = SupportResource(
        "aws",
        "firewall",
        f"sg-{create}",
        replace(ownership, protected=protected),
        "us-east-1",
        Progress(finished, beat, ""),
    )
    return CloudResources((machine,), (firewall,) if anchor else ())


def lock(owner):
    return CloudResources(
        (),
        (SupportResource("aws", "lock", "sg-lock", Ownership("train", "lock", owner.key, ""), "us-east-1"),),
    )


def desired(**fields):
    return DesiredFleet(US, "train", load_spec(fields))


@pytest.mark.parametrize(
    ("seen", "note"),
    [
        (held(THEM), f"adopts the fleet train from {THEM.label} as it is, and launches nothing"),
        (held(finished=False), "takes over what an unfinished create of train left"),
    ],
)
def test_a_preview_says_what_it_would_take_over(seen, note):
    fleet = desired(nodes=1, adopt=True)
    assert judge_in_preview(fleet, judge_resources(fleet, seen, None), is_replace=False).notes == (note,)


@pytest.mark.parametrize(
    ("seen", "adopt", "former", "kinds"),
    [
        (held(), False, None, ["twin"]),
        (held(), True, None, ["adopted"]),
        (held(), False, "old", ["leftover"]),
        (held(finished=False), False, None, ["unfinished"]),
        (held(finished=False), True, None, ["unfinished"]),
        (held(anchor=False), False, None, ["twin"]),
        (held(THEM), False, None, ["foreign"]),
        (held(THEM), True, None, ["adopted"]),
        (held(THEM, finished=False), True, None, ["foreign"]),
        (held(name="other"), True, None, []),
        (held(name="other", finished=False), False, None, ["unfinished"]),
        (held(THEM, name="other", finished=False), False, None, []),
        (held() + held(create="half", anchor=False), False, "old", ["twin"]),
        (held(name="other"), False, "old", []),
        (held(name="other", finished=False), False, "old", ["leftover"]),
        (held(finished=False) + held(THEM, finished=False, create="theirs"), False, None, ["foreign"]),
        (held(finished=False) + held(THEM, create="theirs", anchor=False), False, None, ["foreign"]),
        (lock(THEM), False, None, []),
        (lock(US), False, None, []),
        (lock(THEM) + held(), False, "old", ["leftover"]),
        (lock(THEM) + held(finished=False), False, None, ["unfinished"]),
        (held(protected=True), True, None, ["adopted"]),
        (held(THEM, protected=True), True, None, ["foreign"]),
        (held(THEM, protected=True), THEM.label, None, ["adopted"]),
        (held(THEM, protected=True, finished=False), THEM.label, None, ["foreign"]),
        (held(THEM), THEM.label, None, ["adopted"]),
        (held(THEM), US.label, None, ["foreign"]),
        (held(THEM), "ml/prod/train", None, ["foreign"]),
        (held(), THEM.label, None, ["twin"]),
        (held(create="half") + held(THEM, protected=True), True, None, ["foreign"]),
        (held(create="half") + held(THEM, protected=True), US.label, None, ["foreign"]),
        (held(create="half") + held(THEM, protected=True), THEM.label, None, ["adopted"]),
    ],
)
def test_what_a_create_does_about_machines_that_exist(seen, adopt, former, kinds):
    assert [found.kind for found in judge_resources(desired(nodes=1, adopt=adopt), seen, former)] == kinds


@pytest.mark.parametrize(
    ("owner", "finished", "gone", "in_create", "in_update"),
    [
        (US, [True, True, True], (), "twin", "foreign"),
        (US, [True, True, False], (), "unfinished", "unfinished"),
        (US, [True], (), "twin", "foreign"),
        (US, [True], {"other"}, "twin", "foreign"),
        (US, [True], {"old"}, "leftover", "leftover"),
        (THEM, [True], (), "foreign", "foreign"),
        (THEM, [False, False, False], (), "foreign", "foreign"),
    ],
)
def test_what_is_done_about_claims_on_three_hosts(owner, finished, gone, in_create, in_update):
    wanted = desired(ssh_config={"hosts": ["a", "b", "c"]})
    hosts, ownership = wanted.spec.hosts, Ownership("train", "old", owner.key, owner.label)
    claims = {
        host: Claim(ownership, Progress(done, NOW, ""), 0, host.label)
        for host, done in zip(hosts, finished, strict=False)
    }
    assert [found.kind for found in judge_claims(wanted, claims, gone)] == [in_create]
    assert [found.kind for found in judge_additions(wanted, claims, gone)] == [in_update]


@pytest.mark.parametrize(("age", "wait"), [(-600, 60), (0, 60), (600, 60), (3600, 0)])
def test_only_a_sign_of_life_older_than_any_clock_error_saves_the_wait(age, wait):
    assert silence_needed([Progress(False, NOW - age, "")], NOW, load_spec({"nodes": 1})) == wait


@pytest.mark.parametrize(
    ("seen", "census", "statuses"),
    [
        (held(), Census({"old": "dev"}), []),
        (held(), Census({"new": "dev"}), ["finished"]),
        (held(beat=NOW), Census({}), ["finished"]),
        (held(finished=False), Census({}), ["unfinished"]),
        (held(finished=False, beat=NOW - 5), Census({}), ["creating"]),
        (held(finished=False, beat=NOW + 500), Census({}), ["creating"]),
        (held(), Census({}, {"org/ml/dev": "locked"}), ["unknown"]),
        (held(), Census({}, {"prod": "locked"}), ["finished"]),
        (held(), Census({}, {EVERY_STACK: "no login"}), ["unknown"]),
    ],
)
def test_what_counts_as_an_orphan(seen, census, statuses):
    census = replace(census, complete=("org",))
    assert [found.status for found in orphans_in(seen, census, NOW, 30)] == statuses


def test_a_name_that_two_orphans_share_deletes_neither():
    seen = held(create="one") + held(THEM, create="two")
    found = orphans_in(seen, Census({}), NOW, 30)
    with pytest.raises(FleetError, match="Give an id: one, two"):
        named("train", found, seen, Census({}))
    assert named("two", found, seen, Census({})).ownership.owner == THEM.label
