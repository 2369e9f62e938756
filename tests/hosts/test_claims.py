import asyncio
import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from tests.support.hosts import claim, endpoint, failure, files, run

OURS, THEIRS = claim(1), claim(2)
ENV = {
    "QUOTES": 'it\'s "so"',
    "RUN": "$(touch ran) `touch ran`",
    "LINES": "a\n}\n\\n\n",
    "DASH": "-n é",
    "E": "",
}


@pytest.fixture
def target(host):
    return endpoint(host)


def sourced(file, name):
    return subprocess.check_output(
        ["sh", "-c", f". ./env; sh -c 'printf %s \"${name}\"'"], cwd=file.parent
    ).decode()


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_host_is_taken_settled_and_released_without_sudo_or_docker(host, target, shell):
    host.put_tool("sh", f'exec {shutil.which(shell)} "$@"')
    host.remove_tool("docker")
    finished = claim(1, finished=True, owner="$(touch ran)'\"é")
    assert run.take(target, OURS).claim == OURS
    assert run.settle(target, finished, ENV)
    assert run.look(target).claim == finished
    assert {name: sourced(host.env_file, name) for name in ENV} == ENV
    assert [path.stat().st_mode & 0o777 for path in (host.env_file, host.env_file.parent)] == [0o600, 0o700]
    assert run.release(target, OURS.ownership.id)
    assert run.release(target, OURS.ownership.id)
    assert (files(host.directory), host.sudo_calls(), list(host.root.rglob("ran"))) == ({}, [], [])


def test_another_id_changes_nothing(host, target):
    run.take(target, OURS)
    run.settle(target, OURS, ENV)
    before = [host.claim_file().stat(), host.env_file.stat()]
    assert run.take(target, THEIRS).claim == OURS
    assert run.take(target, THEIRS, replacing=claim(3).ownership.id).claim == OURS
    assert run.take(target, claim(1, finished=True)).claim == OURS
    assert run.touch(target, THEIRS.ownership.id).claim == OURS
    assert not run.settle(target, THEIRS, {})
    assert not run.release(target, THEIRS.ownership.id)
    after = [host.claim_file().stat(), host.env_file.stat()]
    assert [(stat.st_ino, stat.st_mtime_ns) for stat in after] == [
        (stat.st_ino, stat.st_mtime_ns) for stat in before
    ]


def test_looking_at_or_settling_a_free_host_writes_nothing(host, target):
    before = host.directory.stat().st_mtime_ns
    assert run.look(target).claim is None
    assert not run.settle(target, OURS, ENV)
    assert (files(host.directory), host.directory.stat().st_mtime_ns) == ({}, before)


def test_no_env_keeps_the_file_and_an_empty_one_removes_it(host, target):
    run.take(target, OURS)
    run.settle(target, OURS, {"A": "1"})
    run.settle(target, OURS, None)
    assert sourced(host.env_file, "A") == "1"
    run.settle(target, OURS, {})
    assert not host.env_file.exists()


@pytest.mark.parametrize("env", [{"A; touch ran": "1"}, {"-x": "1"}, {"A\n": "1"}, {"A": "nul\0"}])
def test_env_that_a_shell_cannot_hold_is_refused_before_connecting(host, target, env):
    failure("script", run.settle, target, OURS, env)
    assert host.logins() == 0


def test_no_data_reaches_a_command_line_or_a_childs_environment(rack):
    host = rack.add("a", rc="export env=x claim=x")
    for name in ("sh", "mv", "mkdir", "rm", "dd", "ls", "id", "chmod"):
        record = f'{{ echo "$*"; env; }} >>{host.root}/seen'
        host.put_tool(name, f'{record}; exec {shutil.which(name)} "$@"')
    marked = claim(1, owner="marker")
    run.take(endpoint(host), marked)
    assert run.settle(endpoint(host), marked, {"A": "marker"})
    seen = (host.root / "seen").read_text()
    assert "claim.json" in seen and "marker" not in seen


@pytest.mark.parametrize("dead", [None, claim(99)], ids=["free", "dead claim"])
def test_exactly_one_racer_wins(host, dead):
    targets = [endpoint(host, passphrase=str(number)) for number in range(6)]
    replacing = dead and dead.ownership.id

    async def race(hosts):
        for _ in range(4):
            if dead:
                await hosts.take(targets[0], dead)
            takes = (hosts.take(target, claim(number), replacing) for number, target in enumerate(targets))
            (winner,) = {probe.claim for probe in await asyncio.gather(*takes)}
            assert winner not in (None, dead)
            assert await hosts.release(targets[0], winner.ownership.id)

    run(race)
    assert (files(host.directory), host.logins()) == ({}, 6)


@pytest.mark.parametrize("operation", ["take", "settle", "release"])
def test_a_kill_at_any_step_leaves_a_whole_claim_or_none(host, target, operation):
    countdown = host.root / "countdown"
    host.put_tool("sh", 'export SCRIPT_PID=$$; exec /bin/sh "$@"')
    for name in ("mkdir", "mv", "rm", "rmdir"):
        host.put_tool(
            name,
            f'{shutil.which(name)} "$@"; code=$?\n'
            f"read -r left <{countdown}; echo $((left - 1)) >{countdown}\n"
            '[ "$left" != 0 ] || kill -9 "$SCRIPT_PID" "$PPID"; exit $code',
        )
    changed = claim(1, finished=True)
    arguments = {
        "take": (THEIRS, OURS.ownership.id),
        "settle": (changed, ENV),
        "release": (OURS.ownership.id,),
    }

    async def sweep(hosts):
        for steps in range(50):
            countdown.write_text("-1\n")
            assert (await hosts.take(target, OURS)).claim == OURS
            countdown.write_text(f"{steps}\n")
            attempt = getattr(hosts, operation)(target, *arguments[operation])
            (outcome,) = await asyncio.gather(attempt, return_exceptions=True)
            countdown.write_text("-1\n")
            assert (await hosts.look(target)).claim in (None, OURS, THEIRS, changed)
            for holder in (OURS, THEIRS, OURS):
                await hosts.release(target, holder.ownership.id)
            assert files(host.directory) == {}
            if not isinstance(outcome, Exception):
                return steps
        return None

    assert run(sweep) >= 5


def test_touch_freshens_the_claim_and_the_env(host, target):
    run.take(target, OURS)
    run.settle(target, OURS, ENV)
    paths = list(host.directory.rglob("*"))
    for path in paths:
        os.utime(path, (1, 1))
    assert run.touch(target, OURS.ownership.id).claim == OURS
    assert [path for path in paths if path.stat().st_mtime == 1] == []


def test_a_claim_that_aged_out_leaves_the_host_free(host, target):
    run.take(target, OURS)
    host.claim_file().unlink()
    assert run.look(target).claim is None
    assert run.take(target, THEIRS).claim == THEIRS


def test_releasing_a_lost_claim_still_removes_its_env(host, target):
    run.take(target, OURS)
    run.settle(target, OURS, ENV)
    shutil.rmtree(host.directory / "shared")
    assert run.release(target, THEIRS.ownership.id) and host.env_file.exists()
    assert run.release(target, OURS.ownership.id) and not host.env_file.exists()


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda text: text.replace('"format":1', '"format":2'), "Upgrade"),
        (lambda text: text[:60], "cannot be read"),
        (lambda text: text + text, "cannot be read"),
        (lambda text: "", "cannot be read"),
        (lambda text: text.replace("lab", "x" * 2_000_000, 1), "cannot be read"),
    ],
    ids=["newer", "torn", "two lines", "empty", "huge"],
)
def test_a_claim_that_we_cannot_read_is_refused_untouched(host, target, damage, words):
    run.take(target, OURS)
    file = host.claim_file()
    file.write_text(text := damage(file.read_text()))
    assert words in failure("format", run.look, target)
    failure("format", run.take, target, THEIRS, OURS.ownership.id)
    failure("format", run.settle, target, OURS, ENV)
    failure("format", run.release, target, OURS.ownership.id)
    assert file.read_text() == text and not host.env_file.exists()


def test_control_characters_in_a_claim_are_disarmed(target):
    assert run.take(target, claim(1, owner="a\x1b[2J\n\u202eb")).claim.ownership.owner == "a?[2J??b"


def test_an_id_cannot_name_another_folder(target):
    failure("format", run.release, target, "../..")
    failure("format", run.take, target, replace(OURS, ownership=replace(OURS.ownership, id="a/b")))


@pytest.mark.parametrize("depth", range(4))
def test_no_link_is_followed_to_a_claim(host, target, depth):
    run.take(target, OURS)
    path = [host.claim_file(), *host.claim_file().parents][depth]
    elsewhere = host.root / "elsewhere"
    elsewhere.mkdir()
    path.symlink_to(path.rename(elsewhere / "moved"))
    before = files(elsewhere)
    failure("format", run.take, target, THEIRS, OURS.ownership.id)
    failure("format", run.settle, target, OURS, None)
    failure("format", run.touch, target, OURS.ownership.id)
    failure("format", run.release, target, OURS.ownership.id)
    assert files(elsewhere) == before


def test_env_is_not_written_through_a_link(host, target):
    host.env_file.parent.symlink_to(host.home / ".ssh")
    run.take(target, OURS)
    assert "own folder" in failure("script", run.settle, target, OURS, ENV)
    assert not (host.home / ".ssh/env").exists()


def test_a_host_that_its_holder_frees_in_the_middle_of_a_take_is_taken(host, target):
    run.take(target, THEIRS)
    # `rm` runs after the take has lost to the holder, and before it reads who that is.
    rm = shutil.which("rm")
    host.put_tool("rm", f'{rm} -rf {host.claim_file().parent}; exec {rm} "$@"')
    assert run.take(target, OURS).claim == OURS
