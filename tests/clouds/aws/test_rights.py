"""The documented IAM rights are those that the adapter can use, no more and no fewer."""

import json
import re
from pathlib import Path
from typing import get_args

from fleet_provider.clouds import aws
from fleet_provider.clouds.aws.api import Action

PAGE = (Path(__file__).parents[3] / "docs/guides/aws.md").read_text()
ACTION = r"[a-z0-9-]+:[A-Z][a-z]+[A-Za-z]+"
NEEDS_NO_RIGHT = {"sts:GetCallerIdentity", "sts:AssumeRoleWithWebIdentity"}
CHECKED_INSIDE_OTHER_CALLS = {
    "iam:PassRole",
    "iam:CreateServiceLinkedRole",
    "tag:GetResources",
    "cloudformation:DescribeStacks",
    "cloudformation:ListStackResources",
}


def test_the_page_lists_every_call_and_no_other():
    rights = PAGE.partition("## IAM rights")[2].partition("\n## ")[0]
    policy = json.loads(re.search(r"```json(.*?)```", rights, re.DOTALL)[1])
    documented = {*policy["Statement"][0]["Action"], *re.findall(f"`({ACTION})`", rights)}
    assert documented == set(get_args(Action)) - NEEDS_NO_RIGHT | CHECKED_INSIDE_OTHER_CALLS


def test_rights_to_volumes_are_listed_apart_from_what_every_fleet_needs():
    (row,) = [line for line in PAGE.splitlines() if line.startswith("| Volumes")]
    for action in get_args(Action):
        if re.search("Volume|Snapshot", action):
            assert (f"`{action}`" in row, f'"{action}"' in PAGE) == (True, False)


def test_the_adapter_names_every_listed_call_and_no_other():
    source = "".join(path.read_text() for path in Path(aws.__file__).parent.glob("*.py"))
    uses = re.sub(r"Action = Literal\[.*?\]", "", source, flags=re.DOTALL)
    assert set(re.findall(f'"({ACTION})"', uses)) == set(get_args(Action))
