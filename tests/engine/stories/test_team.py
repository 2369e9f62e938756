"""A teammate joins by the manual's recipe, and leaves while a node is stopped."""

import re
import shlex
from pathlib import Path

from fleet_provider.hosts.ssh.keys import generate_private_key, public_key
from tests.support.commands import pulumi_fleet

PAGE = Path(__file__).parents[3] / "docs/guides/exports.md"
TRAIN = {"name": "train", "backends": ["aws"], "instance_types": ["m7i.large"], "nodes": 2}


def test_a_teammate_joins_by_the_recipe_and_leaves(new_stack, sandbox, tmp_path):
    key = tmp_path / "dev1"
    key.write_text(generate_private_key())
    key.chmod(0o600)
    stack = new_stack()
    stack.declare(train=TRAIN | {"users": {"dev1": [public_key(None, str(key), None)]}})
    stack.up()

    recipe = re.search(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    steps = [shlex.split(line)[1:] for line in recipe.replace("~/.ssh/id_ed25519", str(key)).splitlines()]
    assert [pulumi_fleet(*step, cwd=stack.directory).stdout for step in steps][-1].count("dev1") == 2

    pulumi_fleet("stop", "train:1", cwd=stack.directory)
    stack.declare(train=TRAIN | {"nodes": -1})
    assert "keep their access: dev1." in stack.up(fails=True)
    stack.declare(train=TRAIN | {"login": {"key_version": 2}})
    assert "train-1 may still allow access that was taken away (dev1" in stack.up()
    pulumi_fleet("start", "train", cwd=stack.directory)
    locked_out = pulumi_fleet(*steps[-1], cwd=stack.directory, code=None)
    assert (locked_out.stdout + locked_out.stderr).count("refused") == 2
    pulumi_fleet("exec", "train", "--", "true", cwd=stack.directory)
