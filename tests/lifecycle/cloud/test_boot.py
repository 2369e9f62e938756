"""What a node meets as it boots: restarts, the package lock, host keys that change, and its image."""

import pytest

from fleet_provider.engine.saved import outputs_of
from fleet_provider.lifecycle.cloud.power.reboot import reboot
from fleet_provider.lifecycle.store.shared_record import read_shared, shared_form
from fleet_provider.planning.launch.user_data import boot_report, user_data
from fleet_sandbox.guests import Hardware
from tests.lifecycle.cloud.seen import both_clouds, launches, refusal, small
from tests.support.cloud_driver import new_driver, spec_with
from tests.support.job_fleets import launched
from tests.support.node_commands import over_ssh
from tests.support.polling import eventually
from tests.support.power import AWS, Fleet

both_ways = pytest.mark.parametrize("readiness", ["ssh", "cloud"])
# A script goes on for a moment after `reboot`, and may fail because of the shutdown.
RESTART = "{ reboot; exit 1; }"


def guest_of(sandbox, deployment, num=0):
    return sandbox.guests[deployment.instances[num]["instance_id"]]


def cloud_guests(sandbox):
    return [guest for guest in sandbox.guests if guest.metadata]


@both_ways
def test_setup_runs_again_after_a_restart_in_its_middle_and_not_after_a_later_one(sandbox, train, readiness):
    script = ["echo run >>~/runs", f"[ $(wc -l <~/runs) = 2 ] || {RESTART}"]
    train.up(**small("aws", readiness=readiness, setup=script, autostop="1h"))
    guest = guest_of(sandbox, train)
    guest.reboot()
    guest.wait_until_booted()
    assert (guest.home / "runs").read_text() == "run\nrun\n"
    assert (guest.host_dir / "idle/watch.sh").exists()
    assert (train.statuses, len(launches(sandbox))) == (["idle"], 1)


@both_ways
def test_a_setup_that_always_restarts_its_node_is_given_up(sandbox, train, tmp_path, readiness):
    script = [f"echo run >>{tmp_path}/runs", RESTART]
    assert "cut short 4 times" in refusal(train.up, **small("aws", readiness=readiness, setup=script))
    assert (tmp_path / "runs").read_text() == "run\n" * 4
    assert sandbox.leftovers() == []


def test_setup_waits_for_the_package_lock_and_runs_again_where_apt_cannot_wait(sandbox, train):
    lock = "$FLEET_SANDBOX_GUEST/package-lock"
    script = [
        "echo run >>~/runs",
        f"if [ $(wc -l <~/runs) = 1 ]; then touch {lock}; else rm {lock}; fi",
        "apt-get update",
        f"touch {lock}",
        f"apt-get install -y tmux | while read -r _; do rm -f {lock}; touch ~/waited; done",
    ]
    train.up(**small("aws", readiness="ssh", setup=script))
    guest = guest_of(sandbox, train)
    assert (guest.home / "runs").read_text() == "run\nrun\n"
    assert (guest.home / "waited").exists()
    (settings,) = guest.root.glob("etc/apt/apt.conf.d/*")
    assert 'APT::Periodic::Enable "0";' in settings.read_text()


@both_clouds
def test_setup_knows_its_number_without_a_login_also_in_a_launch_that_fills_gaps(sandbox, cloud):
    driver, spec = new_driver(cloud), spec_with(readiness="cloud", setup='echo "$NODE_RANK" >~/number')
    text = user_data(spec, "k", cloud, (1, 4))
    machines = driver.cloud.launch(driver.request((1, 4), spec=spec, user_data=text))
    assert sorted(machine.num for machine in machines) == [1, 4]
    for machine in machines:
        guest = eventually(lambda machine=machine: driver.held() and sandbox.guests.get(machine.id))
        guest.wait_until_booted()
        assert (guest.home / "number").read_text() == f"{machine.num}\n"


@pytest.mark.parametrize(("setup", "code"), [("echo $NODE_RANK", 1), ("true", 0)])
def test_without_a_metadata_server_only_a_setup_that_needs_its_number_fails(sandbox, setup, code):
    text = user_data(spec_with(readiness="cloud", setup=setup), "k", "aws", (0, 1))
    guest = sandbox.guests.boot("node", Hardware(2, 8), text, "127.128.0.5")
    guest.wait_until_booted()
    report = boot_report(guest.console)
    assert (report.setup_exit_code, "node's number" in report.setup_output) == (code, bool(code))


def test_setup_sees_env_and_its_number_and_still_finds_its_tools(sandbox, train):
    env = {"TOKEN": "it's a\n$(marker)", "PATH": "/opt/bin:$PATH", "state": "x"}
    script = 'printf "%s|" "$TOKEN" "$NODE_RANK" "${PATH%%:*}" "$state" | cat >~/seen'
    train.up(**small("aws", nodes=2, readiness="ssh", env=env, setup=script))
    for num in range(2):
        guest = guest_of(sandbox, train, num)
        assert (guest.home / "seen").read_text() == f"it's a\n$(marker)|{num}|/opt/bin|x|"
        assert "marker" not in str(guest.command_log) + guest.console
    assert not any("marker" in instance.user_data for instance in sandbox.aws.instances())


def test_a_failed_setup_shows_no_value_of_env_however_the_shell_quotes_it(sandbox, train):
    env = {"A": 'marker"1$x`y\\z', "B": "first marker2\nit's marker3", "C": "https://me:marker4@host/x"}
    script = ["export -p | grep -A1 ' [AB]='", "set | grep '^[AB]='", 'c=${C#*me:}; echo "${c%@*}"', "exit 3"]
    error = refusal(train.up, **small("aws", readiness="ssh", env=env, setup=script))
    assert "exit code 3" in error
    assert "marker" not in error + str(train.log)


def test_host_keys_are_read_again_until_the_node_has_been_reached(sandbox, train):
    replaced = []

    def replace_keys(call, moment):
        if call.action == "instances.getGuestAttributes" and not replaced:
            (guest,) = cloud_guests(sandbox)
            guest.wait_until_booted()
            if moment == "after":
                replaced.append(guest)
                guest.publish_new_host_key()

    with sandbox.faults.watch(replace_keys):
        train.up(**small("gcp", readiness="ssh"))
    (guest,) = replaced
    assert (train.record.nodes[0].host_keys, len(launches(sandbox))) == (tuple(guest.host_keys), 1)

    guest.publish_new_host_key()
    train.refresh()
    assert train.statuses == ["unreachable"]


def test_googles_agent_is_told_to_keep_the_first_host_keys(start_sandbox, train):
    sandbox, published = start_sandbox({"boot_seconds": 0.5}), set()

    def note_keys(call, moment):
        published.update(key for guest in cloud_guests(sandbox) for key in guest.published_host_keys)

    with sandbox.faults.watch(note_keys):
        train.up(**small("gcp", timeouts={"settle": 30}))
    assert published == set(train.record.nodes[0].host_keys) == set(guest_of(sandbox, train).host_keys)


def test_kernel_messages_within_console_lines_hide_nothing(sandbox, train):
    cut = []

    def interrupt(call, moment):
        if call.action == "GetConsoleOutput" and not cut:
            cut.extend(cloud_guests(sandbox))
            for text in ("BEGIN SSH HOST", "END SSH HOST", cut[0].host_keys[0], "pulumi-fleet-boot"):
                cut[0].interrupt_console(text)

    with sandbox.faults.watch(interrupt):
        train.up(**small("aws", timeouts={"settle": 30}))
    assert train.record.nodes[0].host_keys == tuple(cut[0].host_keys)


def test_a_node_that_missed_a_change_of_env_gets_it_at_its_start_or_reboot(sandbox):
    fleet = Fleet(AWS, nodes=1, updates="extended", env={"TOKEN": "revoked"})
    guest = guest_of(sandbox, fleet)
    fleet.stop()
    fleet.up(**fleet.fields | {"env": {"TOKEN": "new"}})
    fleet.start()
    fleet.refresh()
    assert over_ssh(fleet, "echo $TOKEN") == "new"

    guest.go_down()
    fleet.up(**fleet.fields | {"env": {"TOKEN": "newest"}})
    guest.come_back()
    # An exported file has only the names, which must not pass for an empty `env`.
    saved, fleet.outputs = (
        fleet.outputs,
        outputs_of(read_shared(shared_form(fleet.record, private_keys=True))),
    )
    fleet.do(reboot, 0, force=True)
    assert "former `env`" in str(fleet.log)
    assert over_ssh(fleet, "echo $TOKEN") == "new"
    fleet.outputs = saved
    fleet.do(reboot, 0, force=True)
    assert over_ssh(fleet, "echo $TOKEN") == "newest"


def test_the_images_cuda_libraries_come_after_a_wheels_own_and_the_users_path_stays(sandbox, train):
    fleet = {"backends": ["aws"], "nodes": 1, "resources": {"gpu": "L4"}, "updates": "extended"}
    train.up(**fleet)
    guest = guest_of(sandbox, train)
    guest.reboot()
    guest.wait_until_booted()
    launched(train.record, 'echo "$LD_LIBRARY_PATH" >new && mv new path')
    eventually((guest.home / "path").exists)
    kept = "/opt/amazon/efa/lib:/opt/amazon/openmpi/lib:/usr/local/lib"
    assert (guest.home / "path").read_text() == f"{kept}\n"
    (listed,) = guest.root.glob("etc/ld.so.conf.d/*.conf")
    assert "/usr/local/cuda-13.0/lib" in listed.read_text().split()
    assert guest.command_log.count("ldconfig") == 1

    train.up(**fleet, env={"LD_LIBRARY_PATH": "/usr/local/cuda/lib64"})
    again = f". {guest.root}/etc/profile.d/dlami.sh"
    shown = over_ssh(train, f"echo $LD_LIBRARY_PATH; {again}; echo $LD_LIBRARY_PATH")
    assert shown.split() == ["/usr/local/cuda/lib64", f"/usr/local/cuda/lib64:{kept}"]


def test_an_image_that_the_program_names_keeps_its_library_path():
    assert "LD_LIBRARY_PATH" not in user_data(
        spec_with(aws={"image": "ami-0123456789abcdef0"}), "k", "aws", [0]
    )
