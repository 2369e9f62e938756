import pytest

from fleet_provider.spec import CloudSpec, SshSpec, compare, load_spec, match_hosts
from fleet_provider.spec.fields import model_at
from fleet_provider.spec.update_rule import RULE
from tests.support.spec_samples import KEY, OTHER_KEY, ROLE, cloud, ssh

EXTENDED = {"updates": "extended"}
JUMP_WITH_KEY = {"hostname": "j", "identity_file": "k"}


def between(old, new):
    return compare(load_spec(old), load_spec(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (cloud(), cloud(nodes={"min": 2, "max": 2}, placement="any", idle_duration="72h")),
        (ssh("a", "b"), ssh({"hostname": "B"}, "a:22")),
        (ssh(), ssh(port=22)),
        (ssh(proxy_jump="gate"), ssh(proxy_jump="GATE:22")),
        (ssh("a", user="ml"), ssh("ml@a", user="ml")),
        (cloud(regions=["a", "b"], backends=["aws"]), cloud(regions=["b", "a"], backends=["aws", "azure"])),
        (cloud(ports=[80, "1-3"]), cloud(ports=[3, "1-2", 80])),
        (cloud(resources={"gpu": "H100,A100"}), cloud(resources={"gpu": "a100,h100:1.."})),
        (cloud(retry=True), cloud(retry={"on_events": ["error", "interruption", "no-capacity"]})),
        (cloud(env=["A=1", "B"]), cloud(env={"B": None, "A": 1})),
    ],
)
def test_another_spelling_is_no_change(old, new):
    assert between(old, new).action == "none"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ssh(identity_file="a"), ssh(private_key="b", passphrase="c")),
        (ssh({"hostname": "a", "host_key": KEY}), ssh({"hostname": "a", "host_key": OTHER_KEY})),
        (ssh(proxy_jump="j"), ssh(proxy_jump={"hostname": "j", "private_key": "k", "host_key": KEY})),
        (ssh(proxy_jump="j"), ssh({"hostname": "a", "proxy_jump": JUMP_WITH_KEY}, proxy_jump="j")),
        (cloud(), cloud(login={"identity_file": "k"}, authorized_keys=KEY)),
        (cloud(), cloud(aws={"profile": "p", "assume_role": ROLE})),
    ],
)
def test_a_credential_changes_in_place(old, new):
    assert {(change.action, change.credential) for change in between(old, new).changes} == {("update", True)}


def test_settings_change_in_place():
    new = cloud(preflight="off", adopt=True, timeouts={"ready": "1h"}, prices={"t": 1}, readiness="cloud")
    comparison = between(cloud(), new)
    assert [(change.action, change.credential) for change in comparison.changes] == [("update", False)] * 5
    assert "`timeouts.ready` changed (20m -> 1h)" in comparison.reasons


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(
            (cloud(), cloud(**{field: value}))
            for field, value in {
                "nodes": 3,
                "tags": {"a": "b"},
                "retry": True,
                "max_price": 1,
                "idle_duration": "off",
                "env": ["A"],
                "ports": 80,
                "source_ranges": "10.0.0.0/8",
                "aws": {"security_group_ids": "sg-1"},
                "gcp": {"network_tags": "web"},
                "login": {"user": "ml", "proxy_jump": "j"},
            }.items()
        ),
        (ssh(), ssh(user="ml")),
        (ssh("a"), ssh("ml@a")),
        (ssh(proxy_jump="j"), ssh(proxy_jump="k")),
        (ssh(), ssh({"hostname": "a", "proxy_jump": "j"})),
    ],
)
def test_the_new_spec_decides_whether_extended_fields_change_in_place(old, new):
    strict = between(old | EXTENDED, new)
    assert strict.action == "replace"
    assert 'updates="extended"' in strict.reasons[0]
    assert between(old, new | EXTENDED).action == "update"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ssh(), cloud()),
        (cloud(), ssh()),
        (cloud(), cloud(name="lab")),
        (cloud(), cloud(setup="true")),
        (cloud(), cloud(aws={"vpc_id": "vpc-1"})),
        (cloud(gcp={"extra_networks": ["a", "b"]}), cloud(gcp={"extra_networks": ["b", "a"]})),
        (ssh("a"), ssh("a:2200")),
        (ssh("a"), ssh({"hostname": "a", "internal_ip": "10.0.0.1"})),
    ],
)
def test_anything_else_replaces_even_when_extended(old, new):
    assert between(old, new | EXTENDED).action == "replace"
    assert "extended" not in between(old, new).reasons[0]


def test_reasons_put_the_replace_first_and_name_a_few_hosts():
    comparison = between(ssh("a", "b"), ssh("a:2200", *"cdefg") | {"placement": "cluster"})
    assert comparison.reasons == (
        "`placement` changed; only ssh_config.hosts can change in place (any -> cluster)",
        "`port` of a:2200 changed; a host that stays cannot change that in place (not set -> 2200)",
        "hosts added: c, d, e and 2 more",
        "hosts removed: b",
    )
    assert [change.field for change in comparison.changes] == ["placement", *["ssh_config"] * 3]


def test_a_fleet_wide_change_is_reported_once():
    hosts = [f"h{number}" for number in range(1000)]
    assert [change.path for change in between(ssh(*hosts), ssh(*hosts, user="ml")).changes] == [
        "ssh_config.user"
    ]


@pytest.mark.parametrize(
    ("old", "new", "kept", "added", "removed"),
    [
        ("g:1 g:2", "g:2 g:1 g:3", ["g:2>g:2", "g:1>g:1"], ["g:3"], []),
        ("g:1 g:2", "g:1 g:3", ["g:1>g:1", "g:2>g:3"], [], []),
        ("g:1 g:2", "g:3", [], ["g:3"], ["g:1", "g:2"]),
        ("g:1", "g:2 g:3", [], ["g:2", "g:3"], ["g:1"]),
    ],
)
def test_hosts_match_by_port_and_then_by_a_lone_name(old, new, kept, added, removed):
    match = match_hosts(*(load_spec(ssh(*hosts.split())).hosts for hosts in (old, new)))
    assert [f"{before.label}>{after.label}" for before, after in match.kept] == kept
    assert [host.label for host in match.added] == added
    assert [host.label for host in match.removed] == removed


@pytest.mark.parametrize("path", [path for paths in RULE.values() for path in paths])
def test_the_rule_names_only_fields_that_exist(path):
    *owner, name = path.replace("[]", "").split(".")
    assert name in model_at(SshSpec if path.startswith("ssh_config") else CloudSpec, owner).model_fields
