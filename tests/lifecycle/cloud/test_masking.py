"""No secret is in what a failed `setup` shows."""

import random
import string

import pytest

from fleet_provider.planning.redaction import masked
from tests.lifecycle.cloud.seen import refusal, small

LONG, LONGER, HUGE = (
    "".join(random.Random(size).choices(string.ascii_letters, k=size)) for size in (1200, 6000, 250_000)
)


def shows_part(text, *secrets):
    parts = {text[at : at + 12] for at in range(len(text) - 11)}
    return any(part in secret for part in parts for secret in secrets)


@pytest.mark.parametrize(
    ("script", "output", "shown"),
    [
        ('tool --token "hunter two"', "+ tool --token 'hunter two'", "+ tool [secret]"),
        ("tool --token hunter", "bad token hunter", "bad token [secret]"),
        ("# it's late\ntool 'hunter'", "hunter is unknown", "[secret] is unknown"),
        ('tool -H "X: $A hunter"', "sent X: a hunter", "sent X: a [secret]"),
        ("T=$(cat /file)", "++ cat /file\n+ T=hunter", "++ cat [secret]\n+ T=[secret]"),
        ("export T=hunterhunter", "hunterhunter expired", "[secret] expired"),
        ("git clone https://me:hunter@example.com/r", "hunter: denied", "[secret]: denied"),
        ("echo 'hunter' | tool", "got hunter", "got [secret]"),
        ("echo 'hunter' >file", "got hunter", "got [secret]"),
        ("tool 'first line\nsecond'", "second\nfirst line", "[secret]\n[secret]"),
        ("tool ghp_0123456789abcdef", "ghp_0123456789abcdef?", "[secret]?"),
        ('test -d /d || { echo "no disk here" >&2; exit 1; }', "no disk here", "no disk here"),
        ("apt-get install htop", "Unable to locate package htop", "Unable to locate package htop"),
    ],
)
def test_what_a_shell_or_a_tool_repeats_of_the_script_is_masked(script, output, shown):
    assert masked(output, script, []) == shown


def test_values_are_masked_where_they_overlap_span_lines_or_are_quoted():
    values = ["abcdef", "defghi", "it's mine", "line one\nline two"]
    output = "abcdefghi, 'it'\\''s mine', line two"
    assert masked(output, "", values) == "[secret], '[secret]', [secret]"


@pytest.mark.parametrize("readiness", ["ssh", "cloud"])
def test_traced_and_long_secrets_are_masked_before_they_are_cut(sandbox, train, readiness):
    script = ["set -x", f"A={LONG}", 'true --token "short secret text"', 'echo "use $A"', "echo $((6 * 7))"]
    error = refusal(train.up, **small("aws", readiness=readiness, setup=[*script, "exit 3"]))
    assert "\n42\n" in error.replace(" ", "")
    assert not shows_part(error + str(train.log), LONG, "short secret text")


def test_a_setup_that_times_out_shows_no_part_of_a_secret_longer_than_its_tail(sandbox, train):
    script = [f"echo {HUGE}", f"echo at {LONGER}", "sleep 600"]
    error = refusal(train.up, **small("aws", readiness="ssh", setup=script, timeouts={"setup": 1}))
    assert "still running" in error
    assert not shows_part(error, LONGER, HUGE)


@pytest.mark.parametrize(
    ("value", "output"),
    [
        ("pa ss\tmarkeré1", r"declare -x A=$'pa ss\tmarker\303\2511'"),
        ('{"key": "a marker"}', r"\{\"key\":\ \"a\ marker\"\}"),
        ("my-märker-marker", r'{"password": "my-m\u00e4rker-marker"}'),
        ("p@ss/marker", "cannot fetch ?password=p%40ss%2Fmarker"),
        ('{"id": 1, "token": "marker0123456789ab"}', "marker0123456789ab has expired"),
    ],
)
def test_a_value_is_masked_also_when_escaped_or_taken_apart(value, output):
    assert "marker" not in masked(output, "", [value])
