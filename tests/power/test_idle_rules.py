"""Which rule each node gets, and what a preview says of it."""

import gzip
import random

import pytest

from fleet_provider.errors import FleetError
from fleet_provider.planning.launch.user_data import as_sent, user_data
from fleet_provider.planning.power.idle_rules import IdleRule, idle_notes, rule_for
from fleet_provider.planning.preview import offline
from fleet_provider.spec import UNKNOWN, dump_spec, load_spec
from fleet_sandbox.guests.user_data import parse_user_data
from tests.support.cloud_driver import new_driver, refusal, spec_with

DAY = 86400
ACCOUNT = {"service_account": "node@team-a.iam.gserviceaccount.com"}
STOP, END = IdleRule(1800, "jobs_and_ssh", down=False), IdleRule(3 * DAY, "jobs_and_ssh", down=True)


@pytest.mark.parametrize(
    ("fields", "rules"),
    [
        ({"nodes": 2}, [None, None, None]),
        ({"nodes": "2..4"}, [None, None, END]),
        ({"nodes": "0.."}, [END, END, END]),
        ({"nodes": "0..", "reservation": "block"}, [None, None, None]),
        ({"nodes": "2..4", "reservation": "block", "idle_duration": "3d"}, [None, None, END]),
        (
            {"nodes": "2..4", "reservation": "block", "autostop": "4d"},
            [IdleRule(4 * DAY, "jobs_and_ssh", down=False)] * 3,
        ),
        ({"nodes": "1..4", "idle_duration": "off"}, [None, None, None]),
        ({"nodes": "1..4", "autostop": "30m"}, [STOP, STOP, STOP]),
        (
            {"nodes": "2..4", "autostop": {"wait_for": "jobs"}, "idle_duration": 0},
            [IdleRule(1800, "jobs", down=False)] * 2 + [IdleRule(0, "jobs", down=True)],
        ),
        (
            {"nodes": "0..4", "autostop": {"idle": "4d", "wait_for": "none"}},
            [IdleRule(4 * DAY, "none", down=False)] * 3,
        ),
    ],
)
def test_only_spare_nodes_end_by_idle_duration_and_the_shorter_rule_wins(fields, rules):
    for spec in (spec_with(**fields), load_spec(dump_spec(spec_with(**fields)))):
        assert [rule_for(spec, num) for num in range(3)] == rules


def test_a_plan_shows_each_rule_also_while_other_fields_are_unknown():
    assert list(idle_notes(spec_with(nodes="2..4", autostop="4d"))) == [
        "each node below number 2 stops itself 4d after its last work (`autostop`)",
        "each node from number 2 up ends itself, with its disk, 3d after its last work (`idle_duration`)",
    ]

    def notes(**fields):
        return offline.of_unknown_create("train", fields).notes[1:]

    assert notes(nodes="0..2", reservation=UNKNOWN) == notes(nodes=UNKNOWN) == ()
    assert notes(nodes=1, tags=UNKNOWN, autostop={"wait_for": "none"}) == (
        "each node stops itself 30m after its start (`autostop`)",
    )


@pytest.mark.parametrize("backend", ["aws", "gcp"])
def test_user_data_holds_a_watcher_only_where_ssh_cannot_bring_it_and_leaves_room_for_setup(backend):
    def text(**fields):
        return user_data(spec_with(**fields), "ssh-ed25519 AAAA", backend, (0, 1))

    assert "install_watcher" not in text(autostop="1h") + text(nodes=2, readiness="cloud")
    assert "install_watcher" in text(nodes="1..2", readiness="cloud", setup="x" * 6000)


def inspection(backend, machine_type, market="on-demand", **fields):
    driver = new_driver(backend)
    return driver.cloud.check_launch, spec_with(**fields), driver.offer(machine_type, market), None, None


def warnings(*arguments, **fields):
    inspect, *rest = inspection(*arguments, **fields)
    return " ".join(inspect(*rest).warnings)


def test_on_aws_a_preview_tells_of_local_ssds_and_refuses_to_stop_spot_nodes(sandbox):
    assert "erases the local SSDs" in warnings("aws", "g6.xlarge", autostop=True)
    assert not warnings("aws", "g6.xlarge", autostop={"discard_local_ssd": True})
    assert not warnings("aws", "m7i.large", autostop=True)
    assert not warnings("aws", "g6.xlarge", "spot", autostop={"down": True})
    assert "place in the reservation" in warnings("aws", "m7i.large", "reserved", autostop=True)
    for policy, kind in (("spot", "request"), ("auto", "not-offered")):
        assert (
            refusal(*inspection("aws", "m7i.large", "spot", autostop=True, spot_policy=policy)).kind == kind
        )


def test_on_gcp_a_preview_names_the_permission_that_a_node_needs(sandbox):
    small, large = "g2-standard-4", "a3-highgpu-8g"
    assert not warnings("gcp", small, autostop=True)
    assert not warnings("gcp", small, nodes="1..2")
    assert "`gcp.service_account` with compute.instances.delete" in warnings(
        "gcp", small, nodes={"min": 1, "target": 2}
    )
    assert ".com needs compute.instances.delete" in warnings(
        "gcp", small, autostop={"down": True}, gcp=ACCOUNT
    )
    assert "compute.instances.stop" in warnings("gcp", large, autostop=True, gcp=ACCOUNT)
    assert "discard_local_ssd" in refusal(*inspection("gcp", large, autostop=True)).message
    assert not warnings("gcp", large, autostop={"discard_local_ssd": True})


@pytest.mark.parametrize(
    ("fields", "released"),
    [
        ({"nodes": 1}, {"aws": 1069, "gcp": 1069}),
        ({"nodes": 1, "autostop": "1h"}, {"aws": 5344, "gcp": 5919}),
        ({"nodes": {"min": 1, "target": 2}}, {"aws": 6021, "gcp": 6584}),
    ],
)
def test_our_scripts_leave_setup_as_much_room_in_the_user_data_as_version_0_1_did(fields, released):
    spec = load_spec({**fields, "readiness": "cloud"})
    for backend, size in released.items():
        # That version sent it in base64, within 16 KB. Random text of every UTF-8 length compresses worst.
        room, chance = (16384 - size) // 4 * 3, random.Random(0)
        codes = (chance.randrange(32, chance.choice([127] * 6 + [0x800, 0xD000])) for _ in range(room))
        setup = "".join(map(chr, codes)).encode()[:room].decode(errors="ignore")
        user_data(spec.model_copy(update={"setup": setup}), "k", backend, range(spec.nodes.target))


@pytest.mark.parametrize(
    ("backend", "first", "most"), [("aws", "#", 21663), ("aws", "🙂", 21654), ("gcp", "é", 189692)]
)
def test_the_longest_setup_that_the_last_release_took_still_fits_and_arrives_whole(backend, first, most):
    chance = random.Random(0)
    words = [chance.randbytes(3).hex() for _ in range(500)]
    setup = (first + "\n".join(" ".join(chance.choices(words, k=5)) for _ in range(9000)))[:most]
    spec = load_spec({"nodes": 1, "autostop": "1h", "readiness": "cloud"})
    text = user_data(spec.model_copy(update={"setup": setup}), "k", backend, (0,))
    assert setup.encode() in [file.content for file in parse_user_data(text).files]


def test_each_cloud_has_its_own_limit_on_user_data_and_only_long_data_is_compressed():
    def sent(backend, setup):
        text = user_data(spec_with(readiness="cloud", setup=setup), "k", backend, (0,))
        return text.encode(), as_sent(text, backend)

    plain, packed = sent("aws", "echo a long script\n" * 5000)
    assert len(packed) <= 16384
    assert gzip.decompress(packed) == plain
    noise = random.Random(0).randbytes(20_000).hex()
    for backend, setup in (("aws", "true"), ("gcp", noise)):
        assert len(set(sent(backend, setup))) == 1
    for backend, setup, limit in (("aws", noise, "16,384"), ("gcp", noise * 7, "262,144")):
        with pytest.raises(FleetError, match=f"limit is {limit}"):
            sent(backend, setup)
