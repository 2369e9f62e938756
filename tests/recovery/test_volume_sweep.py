"""Interrupts the create, growth and delete of a Volume at each step that changes something."""

import random

import pytest

from tests.recovery.interrupts import blows_at, steps_in, strike
from tests.recovery.sweeping import SWEEP, asked_for, sweep
from tests.recovery.volume_data import assert_no_data_was_lost, files_of, write_to
from tests.support.volume_deployment import VolumeDeployment

# The fields before and after. None is no volume.
STORIES = {
    "create": (None, {"size": 20}),
    "grow": ({"size": 20, "tags": {"old": "x"}}, {"size": 30, "tags": {"team": "ml"}}),
    "delete": ({"size": 20}, None),
}


class VolumeSite:
    def __init__(self, sandbox, backend, operation):
        self.sandbox, self.cloud = sandbox, getattr(sandbox, backend)
        self.volume, (self.before, self.after) = VolumeDeployment(backend), STORIES[operation]

    def play(self, blow):
        """Returns the steps that the operation took."""
        volume, calls = self.volume, self.sandbox.faults
        earlier = self._snapshots()
        if self.before:
            volume.up(**self.before)
            self._write("before")
        start = len(calls.calls)
        command, fields = ("up", self.after) if self.after else ("destroy", {})
        if blow:
            assert strike(self.sandbox, blow, volume, command, fields), "it did not get to that step"
        else:
            getattr(volume, command)(**fields)
        steps = steps_in(calls.calls[start:])
        if blow and blow.how == "fail" and not volume.outputs:
            assert self.cloud.volumes() == [], "the create did not roll back"
        if self.after:
            self._converge()
        # The volume may be written to between two tries, so the snapshot of the first cannot serve.
        is_retaken = bool(volume.outputs and self.cloud.volumes() and self._snapshots() - earlier)
        if volume.outputs:
            self._write("before the last try")
            volume.destroy()
        assert_no_data_was_lost(self.sandbox)
        assert self.cloud.volumes() == []
        assert len(self._snapshots() - earlier) == 1 + is_retaken
        assert {name for name in self._snapshots() if name in str(volume.log)} == self._snapshots() - earlier
        return steps

    def _snapshots(self):
        return {snapshot.id for snapshot in self.cloud.snapshots()}

    def _converge(self):
        written = self._write("after the blow")
        self.volume.up(**self.after)
        (made,) = self.cloud.volumes()
        assert (made.id, made.size_gb) == (self.volume.id, self.after["size"])
        assert written in ({}, {made.id: files_of(made)})
        assert {key: made.tags[key] for key in made.tags.keys() & {"old", "team"}} == self.after.get(
            "tags", {}
        )
        self.volume.refresh()
        assert self.volume.preview(**self.after) == "none"

    def _write(self, line):
        for volume in self.cloud.volumes():
            volume.data.format()
            write_to(volume, line)
        return {volume.id: files_of(volume) for volume in self.cloud.volumes()}


@pytest.mark.timeout(3600 if SWEEP else 300)
@pytest.mark.parametrize("backend", ["aws", "gcp"])
@pytest.mark.parametrize("operation", STORIES)
def test_a_rerun_makes_no_second_volume_and_names_every_snapshot(start_sandbox, backend, operation):
    def chosen(steps):
        blows = blows_at(steps)
        return asked_for(blows) if SWEEP else [random.Random(backend + operation).choice(blows)]

    sweep(f"{backend} volume {operation}", lambda: VolumeSite(start_sandbox(), backend, operation), chosen)
