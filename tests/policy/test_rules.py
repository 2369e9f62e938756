"""Policy files, with no cloud: `preflight="off"` leaves only the policy to say no."""

import codecs

import pytest

from fleet_provider.engine.policy_files import VARIABLE, policy_files, read_policy
from fleet_provider.errors import FleetError
from fleet_provider.spec import UNKNOWN
from tests.support.deployment import Deployment

SSH = {"ssh_config": {"hosts": ["a", "b"]}}
HALVES = ["0.0.0.0/1", "128.0.0.0/1"]
PRIVATE = {"aws": {"public_ips": False}}
BLOCK = "cr-0123456789abcdef0"


def preview(**fields):
    fleet = Deployment()
    fleet.preview(**({} if "ssh_config" in fields else {"nodes": 1}) | fields, preflight="off")
    return str(fleet.log)


@pytest.mark.parametrize(
    ("rule", "allowed", "refused", "words"),
    [
        ('backends = ["aws"]', {}, {"backends": ["aws", "gcp"]}, "`backends` asks for gcp"),
        ('backends = "GCP"', {"reservation": "mine"}, {"reservation": BLOCK}, "`reservation` asks for aws"),
        ("backends = []", SSH, {}, "cloud fleets are not allowed"),
        ('regions = ["us-*"]', {"regions": ["*"]}, {"regions": ["eu-west-1"]}, "asks for eu-west-1"),
        (
            'regions = ["europe-west1"]',
            {"availability_zones": ["europe-west1-b"]},
            {"availability_zones": ["europe-west10-b"]},
            "asks for europe-west10-b",
        ),
        (
            'instance_types = ["g6.*"]',
            {"instance_types": "g6.xlarge"},
            {"instance_types": "g6e.xlarge"},
            "g6e",
        ),
        ("max_nodes = 4", {"nodes": "0..4"}, {"nodes": "0..5"}, "allows 5 nodes"),
        ("max_nodes = 4", {"nodes": 4}, {"nodes": "1.."}, "has no maximum"),
        ("max_nodes = 1", {"ssh_config": {"hosts": "a"}}, SSH, "lists 2 hosts"),
        ("max_hourly_total = 9", {"nodes": "1..", "reservation": BLOCK}, {"nodes": "1.."}, "needs a maximum"),
        ('required_tags = ["team"]', {"tags": {"team": "ml"}}, {"tags": {"team": " "}}, "lacks team"),
        ('required_tags = ["a", "b"]\n[default_tags]\na = 1', {"tags": {"b": "x"}}, {}, "lacks b "),
        ("allow_open_ssh = false", {"source_ranges": "10.0.0.0/8"}, {}, "open to the world"),
        ("allow_open_ssh = false", {"backends": "aws", **PRIVATE}, PRIVATE, "open to the world"),
        ('allow_open_ssh = false\nbackends = "aws"', PRIVATE, {"source_ranges": HALVES}, "open to the world"),
        ('ssh_fleet_stacks = ["tests/prod", "other/dev"]', {}, SSH, "tests/dev may not manage SSH fleets"),
    ],
)
def test_a_rule_allows_one_spec_and_refuses_another(policy, rule, allowed, refused, words):
    policy(rule)
    assert "create: " in preview(**allowed)
    with pytest.raises(FleetError, match="Policy refuses train") as refusal:
        preview(**refused)
    assert words in str(refusal.value)


@pytest.mark.parametrize("pattern", ["dev", "tests/d*", "organization/*/dev"])
def test_a_stack_is_named_with_or_without_its_project(policy, pattern):
    policy(f'ssh_fleet_stacks = ["{pattern}"]')
    assert "claims: a, b" in preview(**SSH)


def test_a_project_cannot_loosen_what_a_file_above_it_or_the_environment_says(policy, tmp_path, monkeypatch):
    policy('max_nodes = 2\nregions = ["us-*"]\ndefault_tags = {payer = "above", site = "x"}')
    (tmp_path / "project/pulumi-fleet-policy.toml").write_text('max_nodes = 9\nregions = ["*-west-*"]')
    (tmp_path / "org.toml").write_text('max_hourly_total = 10\ndefault_tags = {payer = "org"}')
    monkeypatch.setenv(VARIABLE, str(tmp_path / "org.toml"))
    shown = preview(nodes=2)
    assert "adds the tags payer=org, site=x" in shown
    assert "bound to regions *-west-*; regions us-*; at most $5.00/h a node" in shown
    with pytest.raises(FleetError, match=r"\.\./pulumi-fleet-policy\.toml: `nodes` allows 3"):
        preview(nodes=3)


def test_with_unknown_inputs_the_known_ones_are_judged(policy):
    policy('max_nodes = 2\nrequired_tags = ["team"]')
    assert "checked for the known inputs only" in preview(nodes=UNKNOWN, tags={"team": UNKNOWN})
    with pytest.raises(FleetError, match=r"allows 3 nodes \(max_nodes: 2\)$"):
        preview(nodes=3, tags=UNKNOWN)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_node = 2", "max_node: is not a rule; did you mean `max_nodes`?"),
        ("[policy]\nmax_nodes = 2", "policy: is not a rule"),
        ("max_nodes = 2.5", "max_nodes: must be a whole number"),
        ("max_price = nan", "max_price: is out of range"),
        ('backends = ["awss"]', "did you mean `aws`?"),
        ('regions = "us-east-1, us-west-2"', "regions[0]: must be one name"),
        ("max_nodes = ", "is not valid TOML"),
        ("# nothing yet", "holds no rule"),
        (
            '[default_tags]\nteam = "ml"\nmax_nodes = 2',
            "max_nodes: is a rule, but stands under [default_tags]",
        ),
        ('required_functions = ["house"]', "requires the function house"),
    ],
)
def test_a_broken_policy_stops_the_run(policy, text, words):
    policy(text)
    with pytest.raises(FleetError) as failure:
        preview(**SSH)
    assert words in str(failure.value)


def test_a_policy_that_cannot_be_found_stops_the_run(policy, tmp_path, monkeypatch):
    policy("max_nodes = 1").rename(tmp_path / "pulumi_fleet_policy.toml")
    with pytest.raises(FleetError, match="looks like a policy"):
        policy_files()
    (tmp_path / "pulumi_fleet_policy.toml").unlink()
    for named, words in ((tmp_path / "gone.toml", "cannot be read"), ("org.toml", "absolute path")):
        monkeypatch.setenv(VARIABLE, str(named))
        with pytest.raises(FleetError, match=words):
            policy_files()


@pytest.mark.parametrize(
    ("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (b"", "utf-16"), (b"", "utf-16-be")]
)
def test_a_file_saved_on_windows_reads_like_a_clean_one(policy, mark, encoding):
    text = 'max_nodes = 2\n[default_tags]\nteam = "é"\n'
    clean = read_policy(path := policy(text))
    path.write_bytes(mark + text.replace("\n", "\r\n").encode(encoding))
    assert read_policy(path) == clean
    assert clean.rules.default_tags == {"team": "é"}
