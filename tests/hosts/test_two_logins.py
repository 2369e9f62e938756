"""Two Unix users on one host. OpenSSH changes user only with a system set-up, so asyncssh serves here."""

import asyncio
import os
import tempfile
from pathlib import Path

import asyncssh
import pytest

from fleet_provider.hosts.jobs import Refusal
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.model.probe_result import Cordon
from tests.support.host_jobs import drive, lease_request, submission
from tests.support.hosts import claim, run
from tests.support.sshd import end_detached

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can act as two users")

FIRST, SECOND = claim(1), claim(2)


@pytest.fixture
def folder():
    """A state folder with the modes of /var/tmp."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o1777)
        yield Path(name)
        end_detached(name)


@pytest.fixture
def with_logins(rack, folder):
    tools = rack.add("tools").root / "bin"
    with tempfile.TemporaryDirectory() as path:
        Path(path).chmod(0o755)
        for tool in filter(Path.is_symlink, tools.iterdir()):
            (Path(path) / tool.name).symlink_to(tool.readlink())

        async def shell(session):
            uid = int(session.get_extra_info("username"))
            process = await asyncio.create_subprocess_exec(
                "/bin/sh",
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env={"PATH": path, "HOME": "/", "PULUMI_FLEET_HOST_DIR": str(folder)},
                cwd="/",
                user=uid,
                group=uid,
                extra_groups=[],
            )
            session.stdout.write((await process.communicate(await session.stdin.read()))[0])
            session.exit(0)

        async def serve(hosts, work):
            async with asyncssh.listen(
                "127.0.0.1",
                server_host_keys=[rack.new_key("server")],
                authorized_client_keys=f"{rack.identity_file}.pub",
                process_factory=shell,
                encoding=None,
                gss_host=None,
            ) as server:
                key = str(rack.identity_file)
                await work(
                    hosts, *(Endpoint("127.0.0.1", server.get_port(), uid, key) for uid in ("4001", "4002"))
                )

        yield lambda work, runner=run: runner(lambda hosts: serve(hosts, work))


def test_another_login_sees_replaces_and_clears_a_claim_but_not_the_env(with_logins, folder):
    async def work(hosts, one, other):
        await hosts.take(one, FIRST)
        await hosts.settle(one, FIRST, {"A": "one"})
        assert (await hosts.take(other, SECOND)).claim == FIRST
        assert await hosts.settle(other, FIRST, None)
        assert (await hosts.take(other, SECOND, FIRST.ownership.id)).claim == SECOND
        assert await hosts.settle(other, SECOND, {"A": "other"})
        assert await hosts.release(one, SECOND.ownership.id)
        assert (await hosts.take(other, FIRST)).claim == FIRST

    with_logins(work)
    assert [(env.stat().st_uid, env.parent.name) for env in folder.glob("*/env")] == [(4002, "user-4002")]


def test_env_never_goes_into_a_folder_that_another_login_made(with_logins, folder):
    planted = folder / "user-4001"
    planted.mkdir()
    planted.chmod(0o777)
    os.chown(planted, 4002, 4002)

    async def work(hosts, one, _):
        with pytest.raises(HostError, match="own folder"):
            await hosts.write_env(one, {"A": "secret"})

    with_logins(work)
    assert list(planted.iterdir()) == []


def test_leases_records_and_the_cordon_work_between_logins_and_logs_stay_private(with_logins, folder):
    async def work(jobs, one, other):
        job = await jobs.launch(one, "echo private; sleep 100")
        assert [lease.job for lease in await jobs.leases(other)] == [job]
        assert isinstance(await jobs.lease(other, submission(), lease_request()), Refusal)
        seen = await jobs.read_log(other, job, 0)
        assert (seen.rank.phase, seen.rank.login, seen.end) == ("running", "4001", None)
        with pytest.raises(HostError, match="as 4001"):
            await jobs.stop(other, job, "cancelled")
        end_detached(folder)
        successor = await jobs.launch(other, "sleep 100")
        assert [path.name for path in folder.glob("shared/leases/*")] == [successor]
        assert {rank.login: rank.phase for rank in (await jobs.ranks(one))[0]} == {
            "4001": "lost",
            "4002": "running",
        }
        await jobs.hosts.set_cordon(one, Cordon("ada"))
        assert (await jobs.hosts.look(other)).cordon == Cordon("ada")
        assert (await jobs.hosts.set_cordon(other, None)).cordon is None

    with_logins(work, drive)
