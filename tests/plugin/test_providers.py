import os
from pathlib import Path

from tests.plugin.samples import SMALL, hosts, mutations
from tests.support.deployment import Deployment

ACCOUNTS = """
    from pulumi_fleet.native import Provider

    other = Provider("other", aws_profile={profile!r}, aws_region="us-west-2")
    Fleet("here", **{small})
    Fleet("there", pulumi.ResourceOptions(provider=other), **{small})
"""

FUNCTIONS = """
    from pulumi_fleet.native import get_fleet, get_offers, get_reservation, select_fleet

    small = Fleet("small", ssh_config=dict(hosts=["gpu1"]))
    fleets = [small, "ssh:gpu2,gpu3"]
    results = dict(
        offers=get_offers(backends="aws", regions="us-east-1", resources=dict(gpu="H100:8")),
        block=get_reservation("cr-0123456789abcdef0"),
        big=get_fleet(fleets[1]),
        one=select_fleet(fleets, gpu="H100:8"),
    )
    for name, result in results.items():
        pulumi.export(name, result)
    pulumi.export("types", results["one"].apply(lambda found: type(found["nodes"][0]["num"]).__name__))
"""


def add_profile(name, account):
    # The sandbox's own secret: it tells accounts apart by the access key.
    keys = (
        f"aws_access_key_id = SANDBOX{account}\naws_secret_access_key = {os.environ['AWS_SECRET_ACCESS_KEY']}"
    )
    with Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).open("a") as file:
        file.write(f"[{name}]\n{keys}\n")


def test_explicit_providers_put_fleets_in_several_accounts_and_new_credentials_replace_nothing(
    stack, sandbox
):
    for name, account in (("second", "2" * 12), ("renamed", "2" * 12), ("first", "1" * 12)):
        add_profile(name, account)
    small = {name: value for name, value in SMALL.items() if name != "regions"} | {"readiness": "cloud"}
    stack.pulumi("config", "set", "fleet:aws_region", "eu-west-1")
    stack.program(ACCOUNTS.format(profile="second", small=small))
    stack.up()
    machines = {machine.id: (machine.account, machine.region) for machine in sandbox.aws.instances()}
    assert sorted(machines.values()) == [("1" * 12, "eu-west-1"), ("2" * 12, "us-west-2")]

    stack.program(ACCOUNTS.format(profile="first", small=small))
    assert f"is in the AWS account {'2' * 12}" in stack.up(fails=True)
    stack.program(ACCOUNTS.format(profile="renamed", small=small))
    stack.up()
    assert {machine.id for machine in sandbox.aws.instances()} == machines.keys()

    stack.destroy()
    assert sandbox.leftovers() == []


def test_functions_tell_of_offers_reservations_and_fleets(stack, sandbox):
    big = Deployment("big", "other")
    big.up(**hosts("gpu2", "gpu3"))
    stack.program(FUNCTIONS)
    stack.up()
    results = stack.exported()

    assert {offer["instance_type"] for offer in results["offers"]["offers"]} == {"p5.48xlarge"}
    assert results["offers"]["rejected"]["without a GPU"] > 0
    [block] = results["block"]["reservations"]
    assert (block["kind"], block["zone"], block["available"]) == ("capacity-block", "us-east-1a", 4)
    assert (results["big"]["name"], results["big"]["addresses"]) == (big.outputs["name"], ["gpu2", "gpu3"])
    assert results["one"]["fleet"] == stack.fleets()["small"]["outputs"]["name"]
    assert ([node["hostname"] for node in results["one"]["nodes"]], results["types"]) == (["gpu1"], "int")
    assert set(mutations(sandbox)) <= {"exec"}
