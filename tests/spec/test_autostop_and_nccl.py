import pytest

from fleet_provider.spec import compare, load_spec
from tests.support.spec_samples import cloud, refusal, ssh


@pytest.mark.parametrize("given", ["30m", 1800, True, {}, {"idle": "0.5h", "wait_for": "Jobs-And-SSH"}])
def test_autostop_shorthand_waits_for_everything_and_keeps_the_disks(given):
    autostop = load_spec(cloud(autostop=given)).autostop
    assert dict(autostop) == {
        "idle": 1800,
        "wait_for": "jobs_and_ssh",
        "down": False,
        "discard_local_ssd": False,
    }


@pytest.mark.parametrize("given", [None, False, "off"])
def test_autostop_can_be_off(given):
    assert load_spec(cloud(autostop=given)).autostop is None


def test_nccl_shorthand_becomes_variables():
    given = {"socket_ifname": "^lo", "nccl_ib_disable": True, "fi_provider": "efa", "UCX_N": 4.0, "x": None}
    assert load_spec({**ssh(), "nccl": given}).nccl == {
        "NCCL_SOCKET_IFNAME": "^lo",
        "NCCL_IB_DISABLE": "1",
        "FI_PROVIDER": "efa",
        "UCX_N": "4",
    }


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (cloud(autostop=0), "above zero"),
        (cloud(autostop="soon"), "a duration"),
        (cloud(autostop={"wait_for": "job"}), "jobs"),
        (cloud(autostop={"down": True, "discard_local_ssd": True}), "no effect"),
        ({**ssh(), "autostop": "30m"}, "autostop"),
        (cloud(nccl={"a b": 1}), "variable's name"),
        (cloud(nccl={"NCCL_": 1}), "variable's name"),
        (cloud(nccl={"LD_PRELOAD": "x"}), "set it in `env`"),
        (cloud(nccl={"TORCH_NCCL_BLOCKING_WAIT": 1}), "set it in `env`"),
        (cloud(nccl={"debug": "INFO", "NCCL_DEBUG": "WARN"}), "second time"),
        (cloud(nccl={"debug": "a\nb"}), "one line"),
        (cloud(nccl=["debug"]), "mapping"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(spec, words):
    assert words in str(refusal(spec))


@pytest.mark.parametrize("change", [{"autostop": "1h"}, {"nccl": {"debug": "INFO"}}])
@pytest.mark.parametrize(("updates", "action"), [("strict", "replace"), ("extended", "update")])
def test_they_change_in_place_only_with_extended_updates(change, updates, action):
    old, new = load_spec(cloud(updates=updates)), load_spec(cloud(updates=updates, **change))
    assert compare(old, new).action == action


def test_an_aws_image_may_be_an_ssm_path():
    assert load_spec(cloud(aws={"image": "/team/gpu/ami-id"})).aws.image == "/team/gpu/ami-id"
