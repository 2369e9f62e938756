import pytest

from fleet_provider.actions.selftest.anonymize import Anonymizer, anonymizer
from fleet_provider.actions.selftest.settings import Settings
from fleet_provider.planning.stack_config import config_of, settings_in

clean = Anonymizer(["ada@laptop", "projects/central/reservations/big"], ["us-east-1a"])


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("User: arn:aws:iam::123456789012:user/bob is not authorized.", "User: ? is not authorized."),
        ("It is in 123456789012, or 1234-5678-9012.", "It is in ?, or ?."),
        ("The resource 'projects/acme/zones/z/instances/vm' was not found", "The resource '?' was not found"),
        ("It is off in project acme before now", "It is off in project ? before now"),
        ("The config profile (work) could not be found", "The config profile (?) could not be found"),
        ("Unknown 'acme' and \"acme\", which isn't ours", "Unknown '?' and \"?\", which isn't ours"),
        ("Waiting for bob@desk, ADA, laptop and central", "Waiting for ?, ?, ? and ?"),
        ("ubuntu@203.0.113.9:22, [2001:db8::1]:22 or fd00::a", "?, [?]? or ?"),
        ("See https://console.example/x?project=1 or db.corp.example", "See ? or ?"),
        ("Cannot read /home/bob/.ssh/key or C:\\Users\\bob", "Cannot read ? or ?"),
        ("Keys AKIAIOSFODNNEXAMPLEX wJalrXUtnFEMIKbPxRfiCYzEXAMPLEKEY ya29.a0Af", "Keys ? ? ?"),
        ("i-0123456789abcdef0 and acme-prod in us-east-1a", "? and ? in us-east-1a"),
    ],
)
def test_what_may_be_private_goes(text, cleaned):
    assert clean(text) == cleaned.replace("?", "[hidden]")


@pytest.mark.parametrize(
    "text",
    [
        "InvalidInstanceID.NotFound: ec2:RunInstances failed after 12.5 s (`timeouts.ready`).",
        "QUOTA_EXCEEDED or rateLimitExceeded: Required 'compute.instances.create' permission",
        "Constraint constraints/compute.requireOsLogin is violated. Add --no-spot.",
        "The node showed the host key that the cloud gave, and saw 8 GPUs.",
        "The running machine shows the reservation's id, and the reservation counts it.",
        "A VM is read and written by its numeric id. The cloud lists both nodes as stopped.",
    ],
)
def test_what_helps_to_find_a_bug_stays(text):
    assert clean(text) == text


def test_the_words_of_the_stacks_credentials_go(sandbox):
    role = '{"roleArn": "arn:aws:iam::222222222222:role/Squirrels", "tags": {"team": "acorn"}}'
    stack = {"aws:accessKey": "hazel", "aws:secretKey": "walnut", "aws:assumeRole": role}
    clean = anonymizer(Settings.of("aws"), config_of(settings_in(stack.get)), None)
    assert clean("Squirrels sent hazel, walnut and acorn") == "? sent ?, ? and ?".replace("?", "[hidden]")
