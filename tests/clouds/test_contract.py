"""What the Cloud protocol promises, asked of every adapter through its real SDK."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

from fleet_provider.errors import LockLost
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Ownership, Progress
from tests.support.cloud_driver import (
    HOLDER,
    OTHER,
    OWNERSHIP,
    RIVAL,
    STARTED,
    backend,
    eventually,
    new_driver,
    refusal,
    spec_with,
)

__all__ = ["backend"]

NEIGHBOUR = Ownership("train-2", "1111111111111111", "eeeeeeeeeeeeeeee", "acme/ml/dev/train-2")
FINISHED = Progress(finished=True, beat=1_700_000_900, applied="ffffffffffffffff", login=STARTED.login)
ACCOUNTS = {"aws": "111111111111", "gcp": "team-a"}
RESERVED = {"aws": "cr-0aaaaaaaaaaaaaaa1", "gcp": "h100-plain"}
UNKNOWN_RESERVATION = {"aws": "cr-0fffffffffffffff0", "gcp": "no-such-reservation"}
MISSING_IMAGE = {"aws": "ami-0fffffffffffffff0", "gcp": "projects/team-a/global/images/no-such-image"}


@pytest.fixture
def driver(backend, sandbox):
    return new_driver(backend)


@pytest.fixture
def cloud(driver):
    return driver.cloud


@pytest.fixture
def simulated(backend, sandbox):
    return getattr(sandbox, backend)


def identity(ownership):
    """The owner's text may be lost where a cloud has no room for it."""
    return ownership.fleet, ownership.id, ownership.owner_key


def ownerships(resources):
    return {identity(held.ownership) for held in (*resources.machines, *resources.support_resources)}


def test_it_knows_its_credentials_and_region_without_a_call(driver, cloud, backend, sandbox):
    assert (cloud.backend, cloud.configured(), cloud.default_region()) == (backend, True, driver.region)
    assert sandbox.faults.calls == []
    assert cloud.account().id == ACCOUNTS[backend]
    assert driver.region in cloud.regions()


def test_missing_credentials_are_an_error_with_a_remedy(backend, sandbox, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_OAUTH_ACCESS_TOKEN"):
        monkeypatch.delenv(name)
    cloud = new_driver(backend).cloud
    error = refusal(cloud.account)
    assert not cloud.configured()
    assert error.kind == "credentials"
    assert "login" in error.message


def test_the_catalog_is_whole_despite_paging_and_then_comes_from_disk(driver, backend, sandbox):
    sandbox.faults.add(effect="page")
    machine = driver.offer().machine
    assert (machine.gpus.vendor, machine.gpus.name, machine.gpus.count) == ("nvidia", "L4", 1)
    assert (machine.gpus.memory_gb, machine.arch, machine.can_spot) == (24, "x86", True)
    assert driver.zone in machine.zones

    again = new_driver(backend)
    again.cloud.account()
    calls = len(sandbox.faults.calls)
    assert again.cloud.catalog(driver.region) == driver.cloud.catalog(driver.region)
    assert len(sandbox.faults.calls) == calls


def test_a_denied_price_is_unknown_until_it_can_be_had(driver, cloud, backend, sandbox):
    offers = (driver.offer(), driver.offer(market="spot"))
    sandbox.faults.add(effect="deny")
    assert cloud.quote(offers) == offers

    sandbox.faults.clear()
    on_demand, spot = new_driver(backend).cloud.quote(offers)
    assert 0 < spot.price < on_demand.price < 2
    assert (replace(on_demand, price=None), replace(spot, price=None)) == offers


def test_an_unknown_reservation_is_nothing_but_a_denied_one_is_an_error(driver, cloud, backend, sandbox):
    assert cloud.reservations(UNKNOWN_RESERVATION[backend], [driver.region]) == ()
    sandbox.faults.add(effect="deny")
    assert refusal(cloud.reservations, RESERVED[backend], [driver.region]).could_not_ask


def test_a_reserved_launch_shows_what_it_consumed_and_never_falls_back(driver, backend, simulated):
    reservation = driver.reservation(RESERVED[backend])
    assert (reservation.state, reservation.total, reservation.available) == ("active", 4, 4)
    machines = driver.run((0, 1), reservation=reservation)
    assert [machine.reservation for machine in machines] == [reservation.id] * 2
    assert driver.reservation(RESERVED[backend]).available == 2

    too_many = driver.request((2, 3, 4), reservation=reservation)
    assert refusal(driver.cloud.launch, too_many).kind == "reservation"
    assert len(simulated.instances()) == 2


def test_inspect_changes_nothing_and_can_pin_its_image(driver, cloud, sandbox):
    spec = spec_with(resources={"disk": "300GB..500GB"})
    site = cloud.check_launch(spec, driver.offer(), None, None)
    assert (site.disk_gb, site.address_room) == (300, None)
    assert not re.search("latest|family", site.image)
    assert cloud.check_launch(spec, driver.offer(), None, site.image).image == site.image
    assert not [call for call in sandbox.faults.calls if call.mutating]


def test_inspect_refuses_a_missing_image_and_a_disk_too_small_for_it(driver, cloud, backend):
    for fields in ({backend: {"image": MISSING_IMAGE[backend]}}, {"resources": {"disk": "1GB..2GB"}}):
        assert refusal(cloud.check_launch, spec_with(**fields), driver.offer(), None, None).kind == "request"


def test_progress_is_written_on_a_new_anchor_and_then_only_by_report(driver, cloud):
    anchor, *others = driver.open()
    assert (anchor.kind, anchor.progress, anchor.ownership) == ("firewall", STARTED, OWNERSHIP)
    assert not any(support_resource.progress for support_resource in others)
    assert driver.open(progress=FINISHED)[0].progress == STARTED

    cloud.write_progress(anchor, FINISHED)
    assert [(found.id, found.progress) for found in driver.held().anchors] == [(anchor.id, FINISHED)]


def most_tags():
    return spec_with(tags={f"tag{n}": "x" for n in range(40)})


def test_an_anchor_keeps_its_protection_until_a_restamp_changes_it(driver, cloud):
    protected = replace(OWNERSHIP, protected=True)
    anchor = driver.open(most_tags(), protected)[0]
    cloud.write_progress(anchor, FINISHED)
    assert (anchor.ownership, driver.held().ownerships) == (protected, (protected,))
    for ownership in (OWNERSHIP, protected, OTHER):
        cloud.set_ownership(driver.held(), ownership)
        assert [(found.ownership, found.progress) for found in driver.held().anchors] == [
            (ownership, FINISHED)
        ]


def test_an_anchor_holds_the_launches_that_were_last_reported(driver, cloud):
    full = replace(STARTED, secondary=True, launches=tuple((f"{n:08x}", 2000 * n) for n in range(8)))
    anchor = driver.open(most_tags(), replace(OWNERSHIP, owner="😀" * 2000), full)[0]
    assert anchor.progress == driver.held().anchors[0].progress == full
    for progress in (STARTED, replace(full, applied="", secondary=False), replace(full, launches=())):
        cloud.write_progress(anchor, progress)
        assert driver.held().anchors[0].progress == progress


def test_of_two_creates_that_race_for_a_name_one_gets_a_conflict(backend, sandbox):
    def open_as(ownership):
        try:
            return new_driver(backend).open(ownership=ownership)[0].ownership.id
        except CloudError as error:
            return error.kind

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(open_as, (OWNERSHIP, OTHER)))
    assert results in ([OWNERSHIP.id, "conflict"], ["conflict", OTHER.id])
    assert len(new_driver(backend).held().ownerships) == 1


def test_a_fleet_is_launched_found_and_removed_without_a_trace(driver, cloud, backend, sandbox):
    machines = driver.run((1, 2, 7))
    assert [machine.num for machine in machines] == [1, 2, 7]
    for machine in machines:
        assert (machine.backend, machine.region, machine.zone) == (backend, driver.region, driver.zone)
        assert (machine.machine_type, machine.spot) == (driver.machine_type, False)
        assert machine.public_ip and machine.private_ip and machine.launched_at.tzinfo
    assert ownerships(driver.held()) == {identity(OWNERSHIP)}
    assert cloud.assign_public_ip(machines[0], spec_with()) is None

    support_resources = driver.held().support_resources
    driver.destroy()
    assert not driver.held()
    assert sandbox.leftovers() == []

    assert cloud.terminate(machines) == {}
    for support_resource in support_resources:
        cloud.remove(support_resource)


def test_spot_and_private_machines_say_so(driver, backend):
    spec = spec_with(**{backend: {"public_ips": False}})
    (machine,) = driver.run(spec=spec, offer=driver.offer(market="spot"))
    assert (machine.spot, machine.public_ip) == (True, None)


def test_sending_a_launch_again_launches_nothing_more(driver, cloud, simulated):
    request = driver.request((0, 1))
    first, second = cloud.launch(request), cloud.launch(request)
    assert {(machine.num, machine.id) for machine in first} == {(m.num, m.id) for m in second}
    assert len(first) == len(simulated.instances()) == 2


@pytest.mark.parametrize("effect", ["lose-reply", "error-after", "throttle"])
def test_a_write_with_no_clear_answer_is_done_once(driver, cloud, simulated, sandbox, effect):
    def once(write, *arguments):
        sandbox.faults.add(effect=effect, mutating=True, times=1)
        result = write(*arguments)
        assert sandbox.faults.armed == []
        return result

    once(driver.open)
    group = once(cloud.make_group, OWNERSHIP, spec_with(), driver.offer())
    machines = once(cloud.launch, driver.request((0, 1)))
    assert sorted(machine.num for machine in machines) == [0, 1]
    assert (len(simulated.instances()), len(driver.held().anchors)) == (2, 1)
    assert once(cloud.terminate, machines) == {}
    once(cloud.remove, group)
    driver.destroy()
    assert sandbox.leftovers() == []


def test_a_launch_gets_at_least_its_minimum_or_nothing(driver, cloud, backend, simulated):
    if backend == "aws":
        simulated.set_capacity(driver.zone, driver.machine_type, 2)
    else:
        simulated.remove_reservation("l4-auto")  # Any launch of this type could use it.
        simulated.set_capacity(driver.zone, 2)
    assert refusal(cloud.launch, driver.request((4, 5, 6))).kind == "capacity"
    assert simulated.instances() == []

    machines = cloud.launch(driver.request((4, 5, 6), at_least=1))
    assert len({machine.num for machine in machines} & {4, 5, 6}) == len(simulated.instances()) == 2


@pytest.mark.parametrize(
    ("effect", "kinds"),
    [("no-capacity", {"capacity"}), ("no-quota", {"quota"}), ("deny", {"permission", "credentials"})],
)
def test_a_refused_launch_says_what_to_do_next_in_the_clouds_own_words(driver, sandbox, effect, kinds):
    request = driver.request()
    sandbox.faults.add(effect=effect, mutating=True, times=1)
    error = refusal(driver.cloud.launch, request)
    assert error.kind in kinds
    assert error.code and error.message


def test_a_group_is_made_once_and_is_in_use_until_its_machines_have_ended(driver, cloud):
    spec = spec_with(placement="cluster")
    group = cloud.make_group(OWNERSHIP, spec, driver.offer())
    assert (group.kind, cloud.make_group(OWNERSHIP, spec, driver.offer()).id) == ("placement", group.id)
    (machine,) = driver.run(spec=spec, placement_group=group.id)
    assert machine.placement_group == group.id
    assert refusal(cloud.remove, group).kind == "in-use"

    driver.end_machines()
    cloud.remove(group)
    assert "placement" not in {support_resource.kind for support_resource in driver.held().support_resources}


def test_holdings_are_of_exactly_that_name_or_of_any(driver, sandbox):
    driver.run((0, 1))
    driver.run(ownership=NEIGHBOUR)
    sandbox.faults.add(effect="page")
    assert (len(driver.held().machines), ownerships(driver.held())) == (2, {identity(OWNERSHIP)})
    assert ownerships(driver.held(None)) == {identity(OWNERSHIP), identity(NEIGHBOUR)}
    assert not driver.held("trai")


def test_a_whole_life_follows_every_page(driver, cloud, backend, sandbox):
    sandbox.faults.add(effect="page")
    machines = driver.run((0, 1))
    heir = new_driver(backend)
    heir.cloud.attach_firewalls(machines, spec_with())
    assert heir.open()[0].id == driver.held().anchors[0].id
    assert len(cloud.with_local_ssd(machines)) == (2 if backend == "aws" else 0)
    driver.destroy()
    assert sandbox.leftovers() == []


def test_holdings_are_all_or_an_error(driver, sandbox):
    driver.run()
    before = len(sandbox.faults.calls)
    driver.held()
    for skip in range(len(sandbox.faults.calls) - before):
        sandbox.faults.add(effect="deny", skip=skip, times=1)
        assert refusal(driver.held).could_not_ask


def test_a_stopped_machine_is_still_held(driver, simulated):
    (machine,) = driver.run()
    simulated.stop_instance(machine.id)
    assert [found.state for found in driver.held().alive] == ["stopped"]


def in_state(driver, state):
    def settled():
        machines = driver.held().machines
        return all(m.state == state and not m.is_stopping for m in machines) and machines

    return eventually(settled)


def test_stop_and_start_keep_the_machines_and_tell_their_times(driver, cloud):
    launched = driver.run((0, 2))
    assert [(bool(m.started_at), m.stopped_at) for m in launched] == [(True, None)] * 2
    for _ in range(2):
        assert cloud.stop(launched, discard_local_ssd=False) == {}
    stopped = in_state(driver, "stopped")
    assert all(m.stopped_at >= m.started_at.replace(microsecond=0) and not m.public_ip for m in stopped)
    for _ in range(2):
        assert cloud.start(stopped) == {}
    running = in_state(driver, "running")
    assert [(m.id, m.num, m.private_ip) for m in running] == [(m.id, m.num, m.private_ip) for m in launched]
    assert all(now.started_at > then.started_at for now, then in zip(running, launched, strict=True))


def test_stop_names_the_one_that_it_could_not_stop_and_stops_the_rest(driver, cloud):
    gone, other = driver.run((0, 1))
    cloud.terminate([gone])
    eventually(lambda: len(driver.held().alive) == 1)
    eventually(lambda: all(machine.state != "ending" for machine in driver.held().machines))
    assert list(cloud.stop([gone, other], discard_local_ssd=False)) == [gone.id]
    assert [machine.state for machine in driver.held().alive] == ["stopped"]


def test_a_start_without_capacity_says_so_in_the_clouds_own_words(driver, cloud, simulated, sandbox):
    (machine,) = driver.run()
    simulated.stop_instance(machine.id)
    sandbox.faults.add(effect="no-capacity", mutating=True)
    assert re.search("InsufficientInstanceCapacity|POOL_EXHAUSTED", str(cloud.start([machine])[machine.id]))


def test_a_reboot_ends_the_work_and_keeps_the_address(driver, cloud, sandbox):
    (machine,) = driver.run()
    guest = sandbox.guests[machine.id]
    guest.start_container("old")
    cloud.reboot(machine)
    guest.start_container("old")  # Refused while one of that name runs.
    assert [(m.state, m.public_ip) for m in driver.held().machines] == [("running", machine.public_ip)]


def test_it_knows_which_machines_have_local_ssds(driver, cloud, backend):
    types = {"aws": ("m7i.large", "g6.xlarge"), "gcp": ("g2-standard-4", "a3-highgpu-8g")}[backend]
    plain, scratch = (driver.run((num,), offer=driver.offer(name))[0] for num, name in enumerate(types))
    assert cloud.with_local_ssd([plain, scratch]) == (scratch,)


def test_host_keys_come_from_the_cloud(driver, cloud):
    (machine,) = driver.run()
    keys = eventually(lambda: cloud.host_keys(machine))
    assert all(re.fullmatch(r"(ssh|ecdsa)-\S+ AAAA\S+", key) for key in keys)
    assert keys[0].split()[1] in eventually(lambda: cloud.console(machine))


def test_restamp_moves_everything_and_the_fleet_can_go_on_under_its_new_id(driver, cloud, backend, sandbox):
    spec = spec_with(placement="cluster")
    group = cloud.make_group(OWNERSHIP, spec, driver.offer())
    driver.run((3,), spec=spec, placement_group=group.id)
    cloud.set_ownership(driver.held(), OTHER)

    heir = new_driver(backend)
    assert ownerships(heir.held()) == {identity(OTHER)}
    assert [(anchor.ownership, anchor.progress) for anchor in heir.held().anchors] == [(OTHER, STARTED)]
    assert heir.cloud.make_group(OTHER, spec, heir.offer()).id == group.id
    heir.run((4,), spec=spec, ownership=OTHER, placement_group=group.id)
    assert sorted(machine.num for machine in heir.held().alive) == [3, 4]
    heir.destroy()
    assert sandbox.leftovers() == []


def test_a_restamp_that_fails_leaves_the_anchor_as_it_was(driver, cloud, sandbox):
    driver.run()
    sandbox.faults.add(effect="deny", mutating=True, times=1)
    refusal(cloud.set_ownership, driver.held(), OTHER)
    assert [anchor.ownership for anchor in driver.held().anchors] == [OWNERSHIP]


def test_retag_changes_the_users_tags_and_keeps_ours(driver, cloud, backend, simulated):
    driver.run((5,), spec=spec_with(tags={"team": "vision", "old": "yes", "kept": "yes"}))
    cloud.retag(driver.held(), {"team": "speech", "kept": "yes"}, ["old"])
    (instance,) = simulated.instances()
    tags = instance.tags if backend == "aws" else instance.labels
    assert (tags["team"], tags["kept"], "old" in tags) == ("speech", "yes", False)
    assert (ownerships(driver.held()), driver.held().machines[0].num) == ({identity(OWNERSHIP)}, 5)


def test_any_owner_text_can_be_launched(driver):
    ownership = replace(OWNERSHIP, owner='a*?\\ "$(x)" \'<&>\n\x00é' + "😀" * 300)
    driver.run(ownership=ownership)
    assert ownerships(driver.held()) == {identity(OWNERSHIP)}
    assert driver.held().anchors[0].ownership.owner.startswith('a*?\\ "$(x)" \'<&>')


def test_any_tag_text_is_launched_or_refused_beforehand(driver, cloud, backend):
    spec = spec_with(tags={"Cost Centre": "R&D * ?\n😀"})
    if backend == "gcp":
        error = refusal(cloud.check_launch, spec, driver.offer(), None, None)
        assert (error.kind, "Cost Centre" in error.message) == ("request", True)
    else:
        driver.run(spec=spec)
        assert ownerships(driver.held()) == {identity(OWNERSHIP)}


def test_sixty_four_machines_take_one_request(driver, cloud, sandbox):
    request = driver.request(range(64))
    before = len(sandbox.faults.calls)
    assert sorted(machine.num for machine in cloud.launch(request)) == list(range(64))
    assert sum(call.mutating for call in sandbox.faults.calls[before:]) == 1


def test_terminate_names_the_one_that_it_could_not_end_and_ends_the_rest(driver, cloud, simulated):
    first, stubborn, last = driver.run((0, 1, 2))
    simulated.protect_instance(stubborn.id)
    failures = cloud.terminate([first, stubborn, last])
    assert list(failures) == [stubborn.id]
    assert failures[stubborn.id]
    eventually(lambda: [machine.id for machine in driver.held().alive] == [stubborn.id])


def test_a_machine_keeps_the_marks_of_its_launch_and_of_being_prepared(driver, cloud):
    first, second = (driver.request(nums, spec=most_tags()) for nums in ((0, 1), (2,)))
    machines = (*cloud.launch(first), *cloud.launch(second))
    assert [(m.launch, m.prepared) for m in machines] == [(first.token, False)] * 2 + [(second.token, False)]
    cloud.mark_prepared(machines[1:])
    cloud.retag(driver.held(), {"team": "speech"}, ["tag0"])
    cloud.set_ownership(driver.held(), OTHER)
    marks = [(machine.launch, machine.prepared) for machine in driver.held().machines]
    assert marks == [(first.token, False), (first.token, True), (second.token, True)]


def test_a_machine_that_is_gone_does_not_keep_others_from_being_marked(driver, cloud):
    gone, other = driver.run((0, 1))
    cloud.terminate([gone])
    eventually(lambda: all(m.state == "ended" for m in driver.held().machines if m.id == gone.id))
    cloud.mark_prepared([gone, other])
    assert [machine.prepared for machine in driver.held().alive] == [True]


def locks(driver):
    return [(found.id, found.holder) for found in driver.held().support_resources if found.kind == "lock"]


def test_a_lock_is_taken_seen_renewed_and_released_without_a_trace(driver, cloud, backend, sandbox):
    lock = driver.lock(spec=most_tags())
    assert (lock.kind, lock.ownership, lock.holder, lock.progress) == ("lock", OWNERSHIP, HOLDER, None)
    assert len(sandbox.leftovers()) == 1 and "lock" in sandbox.leftovers()[0]

    renewed = replace(HOLDER, beat=HOLDER.beat + 1)
    assert cloud.renew_lock(lock, renewed)
    seen = new_driver(backend).lock(RIVAL, OTHER)
    assert replace(seen, created_at=None) == replace(lock, holder=renewed)
    assert driver.held().support_resources == (seen,)

    cloud.remove(lock)
    assert sandbox.leftovers() == []


def test_of_writers_that_race_for_a_lock_all_see_the_same_holder(backend, sandbox):
    holders = [replace(HOLDER, token=f"{n:016x}") for n in range(3)]
    with ThreadPoolExecutor() as pool:
        seen = {(lock.id, lock.holder) for lock in pool.map(new_driver(backend).lock, holders)}
    assert list(seen) == locks(new_driver(backend))


def test_a_broken_locks_holder_cannot_touch_its_successors(driver, cloud, backend):
    broken, rival = driver.lock(), new_driver(backend)
    assert cloud.renew_lock(broken, HOLDER)
    rival.cloud.remove(rival.lock(RIVAL))
    successor = rival.lock(RIVAL)
    assert not cloud.renew_lock(broken, replace(HOLDER, beat=HOLDER.beat + 60))
    cloud.remove(broken)
    assert locks(driver) == [(successor.id, RIVAL)]


@pytest.mark.parametrize("effect", ["lose-reply", "error-after", "throttle"])
def test_a_lock_with_no_clear_answer_is_still_ours(driver, cloud, sandbox, effect):
    def once(write, *arguments):
        sandbox.faults.add(effect=effect, mutating=True, times=1)
        return write(*arguments)

    lock = once(driver.lock)
    assert locks(driver) == [(lock.id, lock.holder)] == [(lock.id, HOLDER)]
    assert once(cloud.renew_lock, lock, HOLDER)
    once(cloud.remove, lock)
    assert sandbox.leftovers() == []


def test_a_lock_that_cannot_be_read_is_nobodys_yet_and_a_denial_is_not_a_loss(driver, cloud, sandbox):
    lock = driver.lock()
    sandbox.faults.add(service="aws", effect="lag")
    sandbox.faults.add(action="firewalls.get", code="notFound")
    assert driver.lock(RIVAL) is None
    sandbox.faults.add(effect="deny")
    assert refusal(cloud.renew_lock, lock, HOLDER).could_not_ask


def test_any_holder_text_fits_a_lock(driver):
    holder = replace(HOLDER, who='"$(x)" <&>' + "😀" * 70)
    lock = driver.lock(holder, replace(OWNERSHIP, fleet="t" * 41, owner="😀" * 2000))
    assert [found.holder for found in driver.held(lock.ownership.fleet).support_resources] == [holder]


def test_a_lock_is_no_firewall_of_its_own_fleet_or_another(driver, cloud, backend, simulated):
    lock = driver.lock()
    driver.open(ownership=replace(NEIGHBOUR, fleet="train-lock"))
    request = driver.request()
    heir = new_driver(backend).cloud
    heir.attach_firewalls(heir.launch(request), spec_with())
    if backend == "aws":
        assert simulated.instances()[0].security_groups == (driver.held().anchors[0].id,)
    else:
        assert [rule.disabled for rule in simulated.firewalls() if str(rule.id) == lock.id] == [True]

    held = driver.held()
    cloud.set_ownership(held, OTHER)
    assert [found.ownership for found in driver.held().support_resources if found.holder] == [OWNERSHIP]
    cloud.remove(lock)
    cloud.retag(replace(held, machines=()), {"team": "speech"}, [])


def test_a_lock_lies_in_the_network_that_is_named_or_else_in_the_specs(driver, cloud, backend):
    subnets = {
        "aws": {"subnet_ids": ["subnet-0bbbbbbbbbbbbbbb1"]},
        "gcp": {"subnetworks": ["private-us-central1"]},
    }
    spec = spec_with(**{backend: subnets[backend]})
    network = {"aws": "vpc-0aaaaaaaaaaaaaaa1", "gcp": "projects/team-a/global/networks/private"}[backend]
    opened = driver.open(spec)
    lock = cloud.take_lock(OWNERSHIP, HOLDER, spec, opened[0].region, "")
    assert driver.lock(RIVAL, network=network).id == lock.id
    assert {found.network for found in (*opened, lock, *driver.held().support_resources)} == {network}


def writes(sandbox):
    return sum(call.mutating for call in sandbox.faults.calls)


@pytest.mark.parametrize("method", ["launch", "terminate", "stop", "start", "reboot"])
def test_every_repeat_of_a_change_is_fenced_and_a_lost_lock_ends_it(driver, cloud, sandbox, method):
    (machine,) = driver.run()
    subject = {"launch": driver.request((1,)), "reboot": machine}.get(method, [machine])
    change = partial(
        getattr(cloud, method), subject, **({"discard_local_ssd": False} if method == "stop" else {})
    )
    for effect in ("throttle", "error", "lose-reply"):
        sandbox.faults.add(effect=effect, mutating=True, times=1)
    before, sent_at_fence = writes(sandbox), []

    def fence():
        if sent := writes(sandbox) - before:  # An adapter may fence the first attempt too.
            sent_at_fence.append(sent)
        if len(sent_at_fence) == 3:
            raise LockLost("broken")

    with pytest.raises(LockLost):
        change(fence=fence)
    assert (sent_at_fence, writes(sandbox) - before) == ([1, 2, 3], 3)


def test_a_fence_that_is_refused_leaves_a_lost_launch_in_doubt(driver, cloud, sandbox):
    request, lock = driver.request(), driver.lock()
    sandbox.faults.add(effect="lose-reply", mutating=True, times=1)
    sandbox.faults.add(effect="deny", mutating=True)
    assert refusal(cloud.launch, request, fence=lambda: cloud.renew_lock(lock, HOLDER)).kind == "transient"


def test_a_launch_that_has_answered_is_over(driver, cloud, backend, sandbox):
    driver.run()
    assert not cloud.is_launching(OWNERSHIP.fleet, [driver.region])
    sandbox.faults.add(effect="deny")
    if backend == "aws":
        assert not cloud.is_launching(OWNERSHIP.fleet, [driver.region])
    else:
        assert refusal(cloud.is_launching, OWNERSHIP.fleet, [driver.region]).kind == "permission"


def test_nothing_of_a_fleets_own_blocks_its_delete_not_even_a_late_machine(driver, cloud, sandbox):
    spec = spec_with(placement="cluster")
    group = cloud.make_group(OWNERSHIP, spec, driver.offer())
    driver.run((0, 1), spec=spec, placement_group=group.id)
    driver.lock()
    held = driver.held()
    driver.run((2,), spec=spec, placement_group=group.id)
    before = writes(sandbox)
    assert cloud.delete_blockers(held) == ()
    assert (writes(sandbox), len(driver.held().alive)) == (before, 3)


def test_protection_and_a_stranger_in_the_group_block_a_delete(driver, cloud, simulated, sandbox):
    spec = spec_with(placement="cluster")
    group = cloud.make_group(OWNERSHIP, spec, driver.offer())
    _, stubborn = driver.run((0, 1), spec=spec, placement_group=group.id)
    (stranger,) = driver.run(spec=spec, ownership=NEIGHBOUR, placement_group=group.id)
    simulated.protect_instance(stubborn.id)
    simulated.protect_instance(stranger.id)
    held = driver.held()
    sandbox.faults.add(effect="page")
    member, protection = sorted(cloud.delete_blockers(held), key=lambda sentence: "protection" in sentence)
    assert stubborn.id in protection and "protection" in protection
    assert stranger.id in member and group.id in member

    sandbox.faults.clear()
    sandbox.faults.add(effect="deny", service="gcp")
    sandbox.faults.add(effect="deny", action="Describe*")
    assert cloud.delete_blockers(held) == ()
