"""What the SDK tells a fleet about the providers in its options."""

import json
import subprocess
import sys

PROGRAM = """
import json, pulumi
from pulumi import ResourceOptions
from pulumi_fleet import Fleet

seen = {}

class Mocks(pulumi.runtime.Mocks):
    def call(self, args):
        raise NotImplementedError

    def new_resource(self, args):
        seen[args.name] = args.inputs.get("context")
        return args.name, {}

pulumi.runtime.set_mocks(Mocks())

@pulumi.runtime.test
def program():
    aws, gcp, other = (pulumi.ProviderResource(name, name) for name in ("aws", "gcp", "random"))
    parent = pulumi.ComponentResource("t:index:Team", "team", None, ResourceOptions(providers=[gcp]))
    Fleet("given", ResourceOptions(provider=aws), nodes=1)
    Fleet("mapped", ResourceOptions(providers={"aws": aws}), nodes=1)
    Fleet("inherited", ResourceOptions(parent=parent), nodes=1)
    Fleet("unrelated", ResourceOptions(providers=[other]), nodes=1)

program()
print(json.dumps(seen))
"""


def test_a_cloud_provider_in_the_options_or_a_parents_is_reported():
    seen = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], text=True))
    doubted = {
        name: [cloud for cloud in ("aws", "gcp") if f"explicit `{cloud}` provider" in json.dumps(seen[name])]
        for name in ("given", "mapped", "inherited", "unrelated")
    }
    assert doubted == {"given": ["aws"], "mapped": ["aws"], "inherited": ["gcp"], "unrelated": []}
