"""Two writers on one fleet, the first paused while the second runs, and what must hold afterwards."""

import asyncio
import fcntl
import itertools
import shlex
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.observe import locate
from fleet_provider.lifecycle.reporter import Silent
from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.spec import load_spec
from tests.recovery.grounds import CALM, ground_of
from tests.recovery.idle_watchers import IDLE_DURATION, IdleWatchers
from tests.recovery.pausing import PATIENCE, Pause, paused, pauses_in
from tests.recovery.traces import closings, locks, running_jobs
from tests.recovery.writers import UPS, Writer, copy_of, start_job
from tests.support.deployment import Deployment

WORLD = {
    "rack": {"hosts": []},
    "aws": {"pending_polls": 0, "shutdown_polls": 0},
    "gcp": {"operation_polls": 0},
}
_REGIONS = {"aws": "us-east-1", "gcp": "us-central1"}
_ACCOUNT = {"service_account": "node@team-a.iam.gserviceaccount.com"}
# A shorter `takeover` would cost more in renewals than it saves in waiting.
_IMPATIENT = CALM | {"takeover": 2, "ready": 60, "delete": 60}


@dataclass(frozen=True)
class Scene:
    """The smallest fleet that gives both writers something to do."""

    size: int
    has_stopped_node: bool
    is_full: bool
    """Its nodes are cordoned, so that `run` grows it although they are idle."""
    idles: bool

    @classmethod
    def of(cls, *kinds):
        size = 2 if "start" in kinds or set(kinds) == {"idle"} else 1
        return cls(size, "start" in kinds, "run" in kinds, "idle" in kinds)


@dataclass(frozen=True)
class Point:
    pause: Pause
    early_jobs: bool = False
    """Jobs start before the second writer. Otherwise they start after it, while the first is still paused."""

    def __str__(self):
        return f"{self.pause}, jobs {'early' if self.early_jobs else 'late'}"


class Site:
    """A sandbox in which one pair plays again and again. After a failure it is of no more use."""

    def __init__(self, sandbox, backend, first, second, computer):
        self._sandbox, self._ground, self._computer = sandbox, ground_of(backend, sandbox), computer
        self._kinds, self._scene = (first, second), Scene.of(first, second)
        self._watchers = IdleWatchers(sandbox) if self._scene.idles else None
        self._work, self._people = sandbox.directory / "work", itertools.count()
        self._job_command = f"exec flock -s {shlex.quote(str(self._work))} true"

    def close(self):
        if self._watchers:
            self._watchers.close()

    def rehearse(self):
        """Returns the pauses of the first writer, which runs alone."""
        first, _ = self._prepare()
        start = len(self._sandbox.faults.calls)
        with self._jobs_last():
            self._run_first(first)
            pauses = pauses_in(self._sandbox.faults.calls[start:])
        assert first.succeeded and len(pauses) > 1, f"alone, it does nothing: {first.error}{first.crash}"
        self._destroy([first])
        return pauses

    def play(self, point):
        first, second = writers = self._prepare()
        freeze = self._computer.freeze if first.kind != "idle" else lambda _: None
        try:
            with self._jobs_last():
                with paused(
                    self._sandbox.faults, point.pause, lambda: self._run_first(first), freeze
                ) as is_on:
                    assert is_on, "the first writer did not get to that call"
                    jobs = self._occupy(writers) if point.early_jobs else []
                    self._run_second(second)
                    jobs += [] if point.early_jobs else self._occupy(writers)
                self._judge(writers, [*jobs, *first.jobs, *second.jobs])
            self._destroy(writers)
        except (AssertionError, FleetError) as error:
            for writer in writers:
                error.add_note(f"{writer.kind}: {writer.error or writer.crash or 'no error'}")
            raise

    def _fields(self, kind=None):
        ground, size = self._ground, self._scene.size
        nodes = {"min": 0 if self._scene.idles else size, "target": size, "max": size + 1}
        fields = ground.fields(
            "train",
            nodes,
            updates="extended",
            preflight="off",
            regions=[_REGIONS[ground.backend]],
            login={"identity_file": str(self._sandbox.identity_file)},
            idle_duration=IDLE_DURATION if self._scene.idles else "off",
            **{"gcp": _ACCOUNT} if ground.backend == "gcp" else {},
        )
        changes = {
            "grow": {"nodes": size + 1},
            "shrink": {"nodes": size - 1},
            "replace": {"blocks": "auto", "updates": "strict"},
            "adopt": {"adopt": True},
        }
        return fields | changes.get(kind, {})

    def _prepare(self):
        fleet = self._fleet = Deployment()
        fleet.up(**self._fields())
        self._elders = list(self._sandbox.guests)
        self._first_guest = self._ground.guest(fleet.record.nodes[0].instance_id)
        if self._scene.has_stopped_node:
            self._ground.stop(fleet.record.nodes[-1].instance_id)
        self._cordon(True)
        return [
            Writer(
                kind,
                self._fields(kind) | {"timeouts": timeouts},
                Deployment(stack="other") if kind == "adopt" else copy_of(fleet, timeouts),
                str(self._sandbox.directory / f"person-{next(self._people)}"),
                self._job_command,
            )
            for kind, timeouts in zip(self._kinds, (CALM, _IMPATIENT), strict=True)
        ]

    def _cordon(self, cordoned):
        for guest in self._elders if self._scene.is_full else ():
            mark = guest.host_dir / "shared/cordon"
            if cordoned:
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.write_text("{}\n")
            else:
                mark.unlink(missing_ok=True)

    def _run_first(self, writer):
        if writer.kind == "idle":
            self._idle([self._first_guest])
        else:
            self._computer.run(writer)

    def _run_second(self, writer):
        if writer.kind == "idle":
            taken = self._first_guest if self._kinds[0] == "idle" else None
            self._idle([guest for guest in self._sandbox.guests if guest is not taken])
        else:
            writer.run()

    def _idle(self, guests):
        for guest in guests:
            self._watchers.look(guest)
        if self._ground.backend == "gcp":
            # The sandbox finishes an operation at the next call.
            asyncio.run(locate(self._fleet.record, Silent()))

    @contextmanager
    def _jobs_last(self):
        """Every job runs until the end of this block."""
        with self._work.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        deadline = time.monotonic() + PATIENCE
        while running_jobs(self._sandbox):
            assert time.monotonic() < deadline, "a job does not end"
            time.sleep(0.05)

    def _occupy(self, writers):
        """Starts a job on every node that will take one."""
        self._cordon(False)
        records = {record.id: record for record in (self._fleet.record, *_records(writers))}
        ids = {held.id for held in self._ground.held("train")}
        records, jobs = [records[each] for each in ids & records.keys()], []
        free = sum(guest.sshd.answering for guest in self._sandbox.guests) - len(running_jobs(self._sandbox))
        with suppress(FleetError):
            while records and len(jobs) < free:
                jobs.append(start_job(records, self._job_command, may_grow=False))
        return jobs

    def _judge(self, writers, jobs):
        assert not any(writer.crash for writer in writers), "a writer crashed"
        assert set(jobs) <= running_jobs(self._sandbox), "a job was ended"
        assert not locks(self._sandbox), "the lock was left behind"
        # A `start` closes its nodes on purpose if the frozen writer could still end or stop them.
        first, second = self._kinds
        is_on_purpose = second == "start" and first in ("shrink", "replace", "destroy", "stop", "remove")
        # A growth to a fixed size removes the idle watcher, whose request may be on its way.
        if not is_on_purpose and (first, second) != ("idle", "grow"):
            assert not closings(self._sandbox), "a node was left closed to jobs"
        held = self._ground.held("train")
        assert len({machine.id for machine in held}) <= 1, "two fleets have one name"
        owners = [writer for writer in writers if writer.kind in UPS and writer.succeeded]
        if any(writer.kind == "destroy" and writer.succeeded for writer in writers):
            saved = {node.instance_id for record in _records(owners) for node in record.present}
            assert {machine.name for machine in held} <= saved, "a machine outlived the destroy"
            assert owners or not self._sandbox.leftovers(), "something outlived the destroy"
        self._judge_size(writers, len(held))

    def _judge_size(self, writers, size):
        ups = [writer for writer in writers if writer.kind in UPS]
        programs = [writer.fields for writer in ups]
        if not ups or not all(writer.succeeded for writer in ups):
            programs.append(self._fields())
        bounds = {fingerprint(spec): spec.nodes for spec in map(load_spec, programs)}
        first, second = writers
        if not first.succeeded:
            # Its one late call can write its digest over the second's. The size must still suit the second.
            standing = second.fields if second in ups and second.succeeded else self._fields()
            bounds[fingerprint(load_spec(first.fields))] = load_spec(standing).nodes
        applied = self._ground.applied("train")
        assert applied or not size, "machines are left without their firewall"
        may_be_short = any(w.kind in ("remove", "idle", "destroy") or not w.succeeded for w in writers)
        assert applied or may_be_short, "the fleet is gone"
        for digest in applied:
            assert digest in bounds, "an `up` succeeded, and its spec is not the one that is applied"
            assert size <= bounds[digest].max, "the fleet is above its maximum"
            assert size >= bounds[digest].min or may_be_short, "the fleet is below its minimum"

    def _destroy(self, writers):
        for writer in sorted(writers, key=lambda writer: writer.kind not in ("adopt", "replace")):
            if writer.state.outputs and self._sandbox.leftovers():
                with writer.own_computer():
                    copy_of(writer.state, CALM).destroy()
        # Neither of two adopters has the first owner's state.
        if self._sandbox.leftovers() and self._kinds == ("adopt", "adopt"):
            self._fleet.destroy()
        assert not self._sandbox.leftovers(), "something outlived a destroy from every state"


def _records(writers):
    return [writer.state.record for writer in writers if writer.state.outputs]
