"""The cases that would each cost a `pulumi` command."""

import asyncio

import pytest
from pulumi.runtime.proto.provider_pb2 import PropertyDiff

from fleet_provider.engine.plugin import known_outputs
from fleet_provider.engine.plugin.config import ProviderConfig, with_secret_role
from fleet_provider.engine.plugin.diff import diff_response
from fleet_provider.engine.plugin.functions import Call
from fleet_provider.engine.plugin.operations import Operations
from fleet_provider.engine.plugin.state import marked_inputs, marked_outputs
from fleet_provider.engine.plugin.wire import Secret, decode, encode
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.spec import UNKNOWN, compare, load_spec
from tests.plugin.samples import SMALL, hosts
from tests.support.deployment import QUICK, Deployment

URN = "urn:pulumi:dev::tests::fleet:index:Fleet::train"
ROLE = "arn:aws:iam::222222222222:role/fleet"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (hosts("a", "b"), hosts("b", "a"), {}),
        (hosts("a", "b"), hosts("b"), {"ssh_config.hosts[0]": "DELETE"}),
        (hosts("a", "b"), hosts("a", "c"), {"ssh_config.hosts[1]": "UPDATE"}),
        (hosts("a", "b"), hosts("a", "ml@b"), {"ssh_config.hosts[1]": "UPDATE_REPLACE"}),
        ({"ssh_config": {"hosts": "a"}}, hosts("a", "b"), {"ssh_config.hosts": "UPDATE"}),
        (hosts("a"), hosts("a") | {"force_destroy": True}, {"force_destroy": "ADD"}),
        (
            {"nodes": 1, "updates": "extended", "backends": ["aws"], "tags": {"a": "1", "b": "1"}},
            {
                "nodes": 1,
                "updates": "extended",
                "backends": ["aws"],
                "tags": {"a": "2", "b": "1", "acme.io/team": "ml"},
            },
            {"tags.a": "UPDATE", 'tags["acme.io/team"]': "ADD"},
        ),
        ({"nodes": 1}, {"nodes": 1, "resources": {"gpu": "L4"}}, {"resources": "ADD_REPLACE"}),
        (
            {"nodes": 1, "resources": {"gpu": "L4", "cpu": 8}},
            {"nodes": "1..1", "resources": {"cpu": 8}},
            {"resources.gpu": "DELETE_REPLACE"},
        ),
    ],
)
def test_the_diff_points_at_the_inputs_as_written(old, new, expected):
    reply = diff_response(compare(load_spec(old), load_spec(new)), old, new, (old, new))
    assert {
        path: PropertyDiff.Kind.Name(detail.kind) for path, detail in reply.detailedDiff.items()
    } == expected
    assert bool(reply.replaces) == any("REPLACE" in kind for kind in expected.values())


def holds(foreseen, actual):
    if isinstance(foreseen, dict):
        return all(holds(value, actual[name]) for name, value in foreseen.items())
    if isinstance(foreseen, list):
        return len(foreseen) == len(actual) and all(map(holds, foreseen, actual))
    return foreseen is UNKNOWN or foreseen == actual


EXTENDED = SMALL | {"updates": "extended"}


@pytest.mark.parametrize(
    ("versions", "known_addresses"),
    [
        (
            [
                hosts("gpu1", "gpu2", "gpu3"),
                hosts("gpu1", "gpu3"),
                hosts("gpu4", "gpu1", "gpu3"),
                hosts("gpu1", "gpu4", "gpu2"),
            ],
            [3, 2, 3, 2],
        ),
        ([SMALL, SMALL | {"login": {"key_version": 2}}], [0, 1]),
        ([EXTENDED, EXTENDED | {"tags": {"team": "ml"}}, EXTENDED | {"nodes": 2}], [0, 1, 0]),
    ],
)
def test_what_a_preview_knows_is_what_the_operation_returns(sandbox, versions, known_addresses):
    fleet, counts = Deployment(), []
    for fields in versions:
        desired = ProviderConfig.of({}).request(fields | {"timeouts": QUICK}, URN).desired()
        foreseen = (
            known_outputs.of_update(fleet.record, desired)
            if fleet.outputs
            else known_outputs.of_create(desired)
        )
        fleet.up(**fields)
        assert holds(foreseen, fleet.outputs)
        addresses = foreseen.get("addresses", UNKNOWN)
        counts.append(0 if addresses is UNKNOWN else sum(address is not UNKNOWN for address in addresses))
    assert counts == known_addresses


def test_secrets_and_unknowns_survive_the_wire_and_are_marked_once():
    values = {"env": Secret({"A": "b"}), "setup": "echo", "nodes": UNKNOWN, "regions": [Secret("x")]}
    marked = decode(encode(marked_inputs(marked_inputs(values))))
    assert marked == values | {"setup": Secret("echo")}


def test_a_secret_host_makes_the_nodes_secret_but_a_credential_does_not():
    outputs = {"name": "lab", "addresses": ["a"], "record": "{}"}
    with_key = {"ssh_config": {"hosts": ["a"], "private_key": Secret("key")}}
    assert marked_outputs(outputs, with_key) == outputs | {"record": Secret("{}")}
    assert marked_outputs(outputs, hosts(Secret("a")))["addresses"] == Secret(["a"])


def test_a_providers_profile_is_not_combined_with_the_stacks_role():
    stack = {"context": {"config": {"aws_assume_role": {"role_arn": ROLE}, "aws_region": "eu-west-1"}}}
    config = (
        ProviderConfig.of({"aws_profile": "p", "version": "0.1.0"})
        .request({"nodes": 1} | stack, URN)
        .desired()
        .config
    )
    assert (config.aws_profile, config.aws_assume_role, config.aws_region) == ("p", None, "eu-west-1")


def test_a_role_may_come_as_json_and_its_external_id_is_secret():
    given = {"aws_assume_role": f'{{"role_arn": "{ROLE}", "external_id": "marker"}}'}
    assert ProviderConfig.of(given).aws_assume_role.external_id == "marker"
    assert isinstance(with_secret_role(given)["aws_assume_role"], Secret)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"aws_regoin": "x"}, "did you mean `aws_region`"), ({"aws_assume_role": "admin"}, "`aws_assume_role")],
)
def test_a_bad_provider_setting_is_named(settings, message):
    with pytest.raises(FleetError, match=message):
        ProviderConfig.of(settings)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("get_offers", {"setup": "echo"}, "`setup` is not an argument of get_offers"),
        ("get_reservation", {}, "needs `reservation`"),
        ("get_reservation", {"reservation": "cr-0fffffffffffffff0"}, "was not found"),
        ("get_fleet", {"fleet": "nobody"}, "There is no fleet named nobody"),
        ("select_fleet", {"fleets": [], "nodes": 1.5}, "whole number"),
        ("select_fleet", {"fleets": []}, "there are no fleets"),
    ],
)
def test_a_function_that_cannot_answer_says_why(sandbox, name, arguments, message):
    with pytest.raises(FleetError, match=message):
        asyncio.run(Call(ProviderConfig.of({}), arguments, Silent()).run(name))


def test_a_cancel_after_a_timeout_does_not_interrupt_the_rollback():
    operations, done = Operations(), []

    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            operations.cancel()
            await asyncio.sleep(0.01)
            done.append("rolled back")

    with pytest.raises(FleetError, match="timeout"):
        asyncio.run(operations.run(work(), 0.01))
    assert done == ["rolled back"]
    with pytest.raises(FleetError, match="cancelled"):
        asyncio.run(operations.run(work()))
