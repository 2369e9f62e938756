"""Runs a stack program from stdin with no engine, and prints the name of each valid fleet."""

import sys
from types import SimpleNamespace

import pulumi

from fleet_provider.engine.request import ResourceInputs
from fleet_provider.spec import validate_partial
from pulumi_fleet import Fleet


class Recorder(pulumi.runtime.Mocks):
    def new_resource(self, args):
        if args.typ.endswith(":Fleet"):
            given = {name: value for name, value in args.inputs.items() if value is not None}
            validate_partial(ResourceInputs.of(given).fields)
            # In one write, as several threads do this.
            sys.stdout.write(f"{args.name}\n")
        return "vol-0123456789abcdef0" if args.typ.endswith(":Volume") else args.name, {}

    def call(self, args):
        return {}


@pulumi.runtime.test
def run():
    # What the examples take from other providers.
    others = {"subnet": SimpleNamespace(id="subnet-0a"), "storage": SimpleNamespace(id="sg-0a")}
    exec(sys.stdin.read(), {"pulumi": pulumi, "Fleet": Fleet, **others})


pulumi.runtime.set_mocks(Recorder(), preview=False)
run()
