"""The commands that change a cloud fleet, each run by a person with a copy of the state."""

import asyncio
import os
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from fleet_provider.engine.saved import outputs_of
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.cloud.power import start, stop
from fleet_provider.lifecycle.cloud.power.control import PowerControl
from fleet_provider.lifecycle.jobs.start import JobRequest
from fleet_provider.lifecycle.jobs.submit import launch
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.planning.jobs.selection import Demand
from tests.support.deployment import Deployment

UPS = ("grow", "shrink", "replace", "adopt")
WRITERS = (*UPS, "destroy", "run", "start", "stop", "remove", "idle")


@dataclass
class Writer:
    """Everything but the idle watcher, which runs on a node. After `run`, it also says how that went."""

    kind: str
    fields: dict
    """The program of this person."""
    state: Deployment
    state_dir: str
    job_command: str
    error: str = ""
    crash: str = ""
    jobs: list[str] = field(default_factory=list)

    @property
    def succeeded(self):
        return not (self.error or self.crash)

    def run(self):
        try:
            with self.own_computer():
                self._act()
        except FleetError as error:
            self.error = str(error)
        except Exception:
            self.crash = traceback.format_exc()
        return self

    @contextmanager
    def own_computer(self):
        former = os.environ["PULUMI_FLEET_STATE_DIR"]
        os.environ["PULUMI_FLEET_STATE_DIR"] = self.state_dir
        try:
            yield
        finally:
            os.environ["PULUMI_FLEET_STATE_DIR"] = former

    def _act(self):
        if self.kind in UPS:
            self.state.up(**self.fields)
        elif self.kind == "destroy":
            self.state.destroy()
        elif self.kind == "run":
            self.jobs.append(start_job([self.state.record], self.job_command, may_grow=True))
        else:
            _switch(self.state.record, self.kind)


def _switch(record, verb):
    """As the commands do. `remove` takes the last node of the state."""
    power = asyncio.run(PowerControl.open(record, Silent()))
    if verb == "remove":
        (node,) = power.choose(record.nodes[-1].num)
        asyncio.run(stop.remove(power, node, force=False))
    elif verb == "stop":
        nodes = [node for node in power.choose(None) if node.status != "stopped"]
        asyncio.run(stop.stop(power, nodes, discard_local_ssd=True, force=False))
    elif nodes := [node for node in power.choose(None) if node.status == "stopped"]:
        asyncio.run(start.start(power, nodes))


def start_job(records, command, *, may_grow):
    """On one node. Returns the job's id."""
    request = JobRequest(Demand(1), (command,), "tester")
    started = asyncio.run(launch(records, request, Silent(), lambda _: None, wait=False, may_grow=may_grow))
    return started.job.submission.id


def copy_of(deployment, timeouts):
    """Commands take their time limits from the state."""
    record, copy = deployment.record, Deployment()
    spec = record.spec
    spec = spec.model_copy(update={"timeouts": spec.timeouts.model_copy(update=timeouts)})
    copy.outputs = outputs_of(replace(record, desired=replace(record.desired, spec=spec)))
    return copy
