"""Interrupts each operation of a fleet that has a volume for each node, at each step that changes something.

Two volumes are blank and one holds data. Each that has a file system is written to between the commands.
"""

import random
from dataclasses import dataclass, replace

import pytest

from fleet_provider.engine.saved import outputs_of
from fleet_provider.errors import FleetError
from tests.mounts.sites import Site
from tests.recovery.grounds import CALM, HASTY, ground_of
from tests.recovery.interrupts import blows_at, steps_in, strike
from tests.recovery.sweeping import SWEEP, asked_for, sweep
from tests.recovery.volume_data import assert_no_data_was_lost, files_of, write_to


@dataclass(frozen=True)
class Story:
    """A fleet is a word with a letter for each node's volume, and "" is no fleet."""

    before: str
    during: str
    then: str
    """What the user asks for after the blow."""
    updates: str = "extended"
    readiness: str = "ssh"
    loses_a_node: bool = False


STORIES = {
    "create": Story("", "ab", "ab"),
    "create-without-login": Story("", "ab", "ab", readiness="cloud"),
    "grow": Story("a", "ab", "ab"),
    "shrink": Story("ab", "a", "a"),
    "heal": Story("ab", "ab", "ab", loses_a_node=True),
    "replace": Story("ab", "ba", "ba", updates="strict"),
    "remount": Story("ab", "bc", "bc"),
    "remount-then-revert": Story("ab", "bc", "ab"),
    "destroy": Story("ab", "", ""),
    "destroy-then-up": Story("ab", "", "ab"),
}
POINTS = [(backend, name) for name in STORIES for backend in ("aws", "gcp")]
SAMPLE = [("aws", "heal"), ("gcp", "remount")]


class MountSite:
    def __init__(self, sandbox, backend, story):
        self.sandbox, self.story = sandbox, story
        self.site, self.ground = Site(sandbox, backend), ground_of(backend, sandbox)
        self.fleet, self.volumes, self.written = self.site.fleet, {}, {}

    def play(self, blow):
        """Returns the steps that the operation took."""
        story, calls = self.story, self.sandbox.faults
        self.volumes = {"a": self._with_data(), "b": self.site.blank(), "c": self.site.blank()}
        self.written = {}
        self._write("at first")
        at_first = self.sandbox.leftovers()
        if story.before:
            self.fleet.up(**self._fields(story.before))
            self._write("before")
        if story.loses_a_node:
            self.site.lose(0)
            self.fleet.refresh()
        start = len(calls.calls)
        command, fields = ("up", self._fields(story.during)) if story.during else ("destroy", {})
        if blow:
            assert strike(self.sandbox, blow, self.fleet, command, fields), "it did not get to that step"
        else:
            getattr(self.fleet, command)(**fields)
        steps = steps_in(calls.calls[start:])
        self._assert_data_is_whole()
        if blow and blow.how != "kill" and not self.fleet.outputs:
            self._assert_holders_are([])
        self._write("after the blow")
        if story.then:
            self._recover(blow)
        elif self.fleet.outputs:
            self._shorten_the_wait_for_a_lock()
        self.fleet.destroy()
        self._assert_data_is_whole()
        self._assert_holders_are([])
        assert self.sandbox.leftovers() == at_first
        return steps

    def _recover(self, blow):
        fields = self._fields(self.story.then) | {"timeouts": HASTY}
        try:
            self.fleet.up(**fields)
        except FleetError as error:
            # The one exception: the create had finished, and Pulumi had not saved it.
            if not (blow and blow.how == "kill" and "adopt=True" in str(error)):
                raise
            assert self.ground.is_finished("train")
            fields |= {"adopt": True}
            self.fleet.up(**fields)
        self._assert_data_is_whole()
        self._assert_holders_are([self.site.machine(num) for num in range(len(self.story.then))])
        for num, letter in enumerate(self.story.then):
            volume = self.volumes[letter]
            assert self.site.folder("/data", num).resolve() == self.site.volume(volume).data.data.resolve()
            assert not self.site.driver.read(volume).is_blank, f"{volume} may still be formatted"
        self.ground.assert_is(self.fleet, fields)
        assert self.fleet.preview(**fields) == "none"

    def _shorten_the_wait_for_a_lock(self):
        """A destroy takes its timeouts from the state."""
        record = self.fleet.record
        timeouts = record.spec.timeouts.model_copy(update={"takeover": HASTY["takeover"]})
        desired = replace(record.desired, spec=record.spec.model_copy(update={"timeouts": timeouts}))
        self.fleet.outputs = outputs_of(replace(record, desired=desired))

    def _fields(self, letters):
        return self.site.fields(
            {"/data": [self.volumes[letter] for letter in letters]},
            name="train",
            nodes=len(letters),
            updates=self.story.updates,
            readiness=self.story.readiness,
            login={"identity_file": str(self.sandbox.identity_file)},
            timeouts=CALM,
        )

    def _with_data(self):
        name = self.site.blank()
        self.site.volume(name).data.format()
        self.site.driver.api.mark_formatted(self.site.driver.read(name))
        return name

    def _write(self, line):
        for volume in map(self.site.volume, self.volumes.values()):
            if volume.data.signature:
                write_to(volume, line)
                self.written[volume.id] = files_of(volume)

    def _assert_data_is_whole(self):
        assert_no_data_was_lost(self.sandbox)
        assert self.site.cloud.deleted_volumes() == []
        assert {name: files_of(self.site.volume(name)) for name in self.written} == self.written

    def _assert_holders_are(self, machines):
        wanted = dict.fromkeys(self.volumes) | dict(zip(self.story.then, machines, strict=False))
        assert {letter: self.site.volume(name).machine for letter, name in self.volumes.items()} == wanted


def chosen(steps, name):
    if SWEEP:
        return asked_for(blows_at(steps))
    return [random.Random(name).choice(blows_at(step for step in steps if "ttach" in step.action))]


@pytest.mark.timeout(3600 if SWEEP else 300)
@pytest.mark.parametrize(("backend", "name"), POINTS if SWEEP else SAMPLE)
def test_each_volume_ends_whole_on_the_node_of_its_number(start_sandbox, backend, name):
    sweep(
        f"{backend} mounts {name}",
        lambda: MountSite(start_sandbox(), backend, STORIES[name]),
        lambda steps: chosen(steps, name),
    )
