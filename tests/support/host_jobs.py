import asyncio
import secrets
from dataclasses import replace

from fleet_provider.hosts.jobs import HostJobs, LeaseRequest, RankCommand
from fleet_provider.hosts.operations import Hosts
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.planning.jobs.job import Submission
from tests.support.hosts import PATIENCE
from tests.support.polling import until


def submission(size=1, user="ada"):
    return Submission(secrets.token_hex(4), user, "train", size, 1_000)


def lease_request(**fields):
    return replace(LeaseRequest(0, 1, (0,), 1, None, "127.0.0.1", "127.0.0.1", "token"), **fields)


class Driver(HostJobs):
    def __init__(self, connections, patience=PATIENCE):
        super().__init__(connections, PATIENCE, patience, grace=1)
        self.hosts = Hosts(connections, PATIENCE)

    async def launch(self, place, script, env=None, **fields):
        job = submission()
        assert (await self.lease(place, job, lease_request(**fields))).blocks
        await self.start(place, job.id, RankCommand(("sh", "-c", script), {}, env or {}))
        return job.id

    async def log(self, place, job, tail=None):
        return (await self.read_log(place, job, 0, tail)).data

    async def printed(self, place, job, text):
        async def look():
            return text in (log := await self.log(place, job)) and log

        return await until(look)

    async def ended(self, place, job):
        async def look():
            rank = (await self.read_log(place, job, 0)).rank
            return rank and not rank.is_alive and rank

        return await until(look)

    async def leases(self, place):
        return (await self.hosts.look(place)).leases

    async def vacated(self, place):
        async def look():
            return not await self.leases(place)

        await until(look)


def drive(work, **settings):
    async def main():
        async with Connections(PATIENCE) as connections:
            return await work(Driver(connections, **settings))

    return asyncio.run(main())
