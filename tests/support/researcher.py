"""The job commands' actions, called in this process on fleets from an export."""

import asyncio
from collections import defaultdict

from fleet_provider.actions import jobs
from fleet_provider.actions.clean import clear_folders
from fleet_provider.actions.run import run_job
from fleet_provider.actions.source import FleetSource
from fleet_provider.lifecycle.jobs.start import JobRequest
from tests.support.commands import share
from tests.support.deployment import Transcript
from tests.support.polling import eventually
from tests.support.snapshots import demand


class Logs:
    def __init__(self):
        self.by_node = defaultdict(str)

    def begin(self, job_id, ranks):
        pass

    def write(self, node, data):
        self.by_node[node] += data.decode()


class Researcher:
    """`log` has the messages of the last call."""

    def __init__(self, folder, *deployments):
        self.export = share(folder / "fleets.json", *deployments)
        self.source = FleetSource(from_file=self.export)

    def _call(self, action, *arguments, **options):
        self.log = Transcript()
        return asyncio.run(action(self.source, *arguments, self.log, **options))

    def running(self, script, nodes=1, gpu=None, *, wait=False, sink=None, user=None, **fields):
        self.log = Transcript()
        request = JobRequest(demand(nodes, gpu), (script,), user or self.source.person, **fields)
        return run_job(
            self.source, None, request, self.log, self.log.info, workdir=None, wait=wait, sink=sink
        )

    def start(self, *arguments, **options):
        return asyncio.run(self.running(*arguments, **options)).job

    def run(self, *arguments, **options):
        """Returns the output of each node, once the job has ended."""
        self.start(*arguments, sink=(sink := Logs()), **options)
        return sink.by_node

    def queue(self, active=False):
        return self._call(jobs.list_jobs, None, all_users=True, active=active).rows

    def find(self, job):
        return self._call(jobs.find_job, job)

    def ended(self, job):
        eventually(lambda: not self.find(job).may_run)
        return self.find(job)

    def logs(self, job, follow=False):
        self.log, sink = Transcript(), Logs()
        asyncio.run(jobs.read_logs(self.source, job, self.log, sink, tail=None, follow=follow))
        return sink.by_node

    def cancel(self, *names):
        return self._call(jobs.cancel_jobs, names, all_users=False)

    def clean(self, confirm=None, **options):
        return asyncio.run(clear_folders(self.source, None, Transcript(), confirm, **options))
