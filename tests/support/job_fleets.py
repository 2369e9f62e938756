import asyncio

from fleet_provider.lifecycle.jobs import queue
from fleet_provider.lifecycle.jobs.connection import open_connections
from fleet_provider.lifecycle.jobs.start import JobRequest
from fleet_provider.lifecycle.jobs.submit import launch
from tests.support.deployment import Deployment, Transcript
from tests.support.hosts import PATIENCE
from tests.support.snapshots import demand

PATIENT = {"timeouts": {"connect": PATIENCE, "probe": PATIENCE}}


def cluster(rack, *hosts, **fields):
    listed = [{"hostname": host.hostname, "port": host.port} for host in hosts]
    login = {"user": hosts[0].user, "identity_file": str(rack.identity_file), "hosts": listed}
    return {"placement": "cluster", "ssh_config": login, **PATIENT, **fields}


def deployed(**fields):
    deployment = Deployment()
    deployment.up(**fields)
    return deployment


async def launching(record, script, nodes=1, gpu=None, wait=False, log=None):
    log = log or Transcript()
    request = JobRequest(demand(nodes, gpu), (script,), "ada")
    return await launch([record], request, log, log.info, wait=wait, may_grow=True)


def launched(*arguments, **options):
    return asyncio.run(launching(*arguments, **options))


def cancelled(record, job):
    async def cancelling():
        async with open_connections([record], Transcript()) as connections:
            listing = await queue.list_jobs(connections)
            (found,) = (found for found in listing.jobs if found.job.submission.id == job)
            return await queue.cancel(listing, found, "ada")

    return asyncio.run(cancelling())


def leases(*directories):
    return sorted(path.name for directory in directories for path in directory.glob("shared/leases/*"))
