"""From a launched machine to a node that is ready for work."""

import pytest

from tests.lifecycle.cloud.seen import both_clouds, launches, refusal, small, vms

GPU = {"aws": "g6.xlarge", "gcp": "g2-standard-4"}
both_ways = pytest.mark.parametrize("readiness", ["ssh", "cloud"])


def _nodes(sandbox):
    return [one.guest for one in (*sandbox.aws.instances(), *sandbox.gcp.instances())]


def _ssh_calls(sandbox):
    return [call for call in sandbox.faults.calls if call.service == "ssh"]


@both_ways
@both_clouds
def test_a_gpu_node_has_drivers_its_disk_and_one_run_of_setup(sandbox, train, cloud, readiness):
    fleet = {"backends": [cloud], "nodes": 2, "resources": {"gpu": "L4", "disk": "250GB"}}
    fleet |= {"readiness": readiness, "setup": 'nvidia-smi -L >> "$HOME/ran"'}
    train.preview(**fleet)
    assert ("busy nodes is off" in str(train.log)) == (readiness == "cloud")
    train.up(**fleet)
    train.refresh()
    assert train.up(**fleet) == "none"

    assert [(node.home / "ran").read_text().count("L4") for node in _nodes(sandbox)] == [1, 1]
    shown = [
        (one["instance_type"], one["status"], one["gpu_name"], one["gpu_count"]) for one in train.instances
    ]
    assert shown == [(GPU[cloud], "idle", "L4", 1)] * 2
    assert {one.disks[0].size_gb for one in (*sandbox.aws.instances(), *sandbox.gcp.instances())} == {250}
    assert all("Nvidia Driver" in one.image.name for one in sandbox.aws.instances())
    assert {node.host_keys for node in train.record.nodes} == {
        tuple(node.host_keys) for node in _nodes(sandbox)
    }
    assert train.record.pins == {}
    train.destroy()
    assert bool(_ssh_calls(sandbox)) == (readiness == "ssh")


@both_ways
def test_a_failed_setup_shows_its_output_but_no_secret_and_leaves_nothing(sandbox, train, readiness):
    script = ["set -x", 'export TOKEN="marker-value"', "echo no room on $((6 * 7)) disks >&2", "exit 3"]
    error = refusal(train.up, **small("aws", nodes=2, readiness=readiness, setup=script))
    assert "exit code 3" in error
    assert "no room on 42 disks" in error
    assert "marker-value" not in error + str(train.log)
    assert len(launches(sandbox)) == 1
    assert sandbox.leftovers() == []


def test_a_setup_that_hangs_ends_at_its_limit(sandbox, train):
    error = refusal(train.up, **small("aws", readiness="ssh", setup="sleep 600", timeouts={"setup": 0.5}))
    assert "setup" in error
    assert len(launches(sandbox)) == 1
    assert sandbox.leftovers() == []


def test_a_node_with_a_missing_gpu_is_replaced_and_the_others_stay(sandbox, train):
    broken = []

    def break_one(call, moment):
        if call.action == "login" and not broken:
            broken.append(sandbox.guests[call.host])
            broken[0].lose_gpu()

    with sandbox.faults.watch(break_one):
        train.up(
            backends=["aws"], nodes=2, placement="cluster", resources={"gpu": "L4"}, timeouts={"settle": 0.1}
        )
    assert broken[0].destroyed
    assert (train.statuses, len(vms(sandbox)), len(launches(sandbox))) == (["idle", "idle"], 2, 2)


def test_nodes_that_cannot_be_reached_are_rolled_back_with_the_remedy(sandbox, train):
    fleet = small("aws", nodes=2, readiness="ssh", aws={"public_ips": False}, timeouts={"ready": 2})
    train.preview(**fleet)
    assert "needs a route to them" in str(train.log)
    error = refusal(train.up, **fleet)
    assert "not ready after 2 s" in error
    assert len(launches(sandbox)) == 1
    assert sandbox.leftovers() == []


@both_clouds
def test_an_arm_machine_gets_an_arm_image(sandbox, train, cloud):
    train.up(backends=[cloud], nodes=1, resources={"cpu": "arm:2.."}, readiness="cloud")
    images = [one.image for one in sandbox.aws.instances()] + [
        one.disks[0].image for one in sandbox.gcp.instances()
    ]
    assert [image.architecture.lower() for image in images] == ["arm64"]


def test_a_type_released_tomorrow_works_without_a_price(start_sandbox, train):
    new = {"name": "p9.large", "vcpus": 8, "memory_mib": 65536}
    new["accelerator"] = {"name": "Z900", "count": 2, "memory_mib": 409600}
    sandbox = start_sandbox({"aws": {"instance_types": [new]}})
    train.up(backends=["aws"], nodes=1, resources={"gpu": "Z900:2"})
    assert [vm.type for vm in vms(sandbox)] == ["p9.large"]
    assert (train.statuses, train.outputs["price_per_hour"]) == (["idle"], None)
