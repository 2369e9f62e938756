import os
import shutil
from functools import partial
from types import SimpleNamespace

import pytest

from tests.operating.helpers import invoke
from tests.support.commands import share
from tests.support.job_fleets import cluster, deployed
from tests.support.sshd import SshRack, end_detached


@pytest.fixture
def rack(tmp_path):
    with SshRack(tmp_path / "rack") as started:
        yield started


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here"


def _deploy(rack, *hosts, **fields):
    """Makes the fleet `lab` of some hosts. Its `cp` runs the command in this process."""
    fleet = deployed(name="lab", **cluster(rack, *hosts) | fields)
    source = "--from", str(share(rack.directory / "f.json", fleet))

    def cp(*arguments, code=0):
        return invoke("cp", *source, "--", *arguments, code=code)

    return SimpleNamespace(hosts=hosts, host=hosts[0], home=hosts[0].home, source=source, cp=cp)


@pytest.fixture
def fleet_of(rack, here):
    return partial(_deploy, rack)


@pytest.fixture(scope="module")
def _one_host(tmp_path_factory):
    with SshRack(tmp_path_factory.mktemp("rack")) as rack:
        yield _deploy(rack, rack.add("a"))


@pytest.fixture
def lab(_one_host, here, tmp_path):
    """A fleet of one host, whose home and tools are put back after the test."""
    host = _one_host.host
    shutil.copytree(host.root / "bin", tmp_path / "bin", symlinks=True)
    yield _one_host
    end_detached(host.directory)
    for name in ("home", "bin"):
        (host.root / name).rename(tmp_path / f"used-{name}")
    (tmp_path / "bin").rename(host.root / "bin")
    host.home.mkdir()
    (tmp_path / "used-home/.ssh").rename(host.home / ".ssh")


@pytest.fixture(params=["upload", "download"])
def way(request, lab, here):
    """One direction: `cp` copies from paths in `origin` to one in `goal`."""
    is_upload = request.param == "upload"

    def arguments(*paths):
        *sources, target = paths
        return (*sources, f"lab:{target}") if is_upload else (*(f"lab:{path}" for path in sources), target)

    origin, goal = (here, lab.home) if is_upload else (lab.home, here)
    return SimpleNamespace(
        is_upload=is_upload,
        origin=origin,
        goal=goal,
        arguments=arguments,
        cp=lambda *paths, code=0: lab.cp(*arguments(*paths), code=code),
    )


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def texts(folder):
    """Returns the text of each file. A stage that is left counts as one."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".ssh"]
        for name in [*files, *(name for name in folders if name.startswith(".pulumi-fleet-cp."))]:
            path = folder / parent / name
            found[str(path.relative_to(folder))] = path.read_text() if path.is_file() else None
    return found
