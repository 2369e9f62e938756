"""Cordons of nodes that are down or full, through the commands and real SSH servers."""

import json

import pytest

from tests.operating.helpers import NOT_READY, invoke
from tests.support.commands import share
from tests.support.job_fleets import PATIENT, cluster, deployed


@pytest.fixture
def journal(tmp_path, monkeypatch):
    """Chooses the journal's folder, as different people have it."""

    def use(name):
        monkeypatch.setenv("PULUMI_FLEET_JOURNAL_DIR", str(tmp_path / name))
        return tmp_path / name

    use("team")
    return use


@pytest.fixture
def host(rack, journal):
    return rack.add("a", gpus=1)


@pytest.fixture
def source(rack, host):
    return "--from", share(rack.directory / "f.json", deployed(name="lab", **cluster(rack, host)))


def cordon_shown(source):
    shown = json.loads(invoke("status", "--json", *source, code=NOT_READY).stdout)
    return shown["fleets"][0]["instances"][0]["cordon"]


def test_a_host_that_was_down_takes_no_job_when_it_is_back(host, source, journal, monkeypatch):
    host.stop()
    monkeypatch.setenv("LOGNAME", "dev1")
    done = invoke("cordon", "lab:0", "--reason=fan", "--json", *source)
    assert json.loads(done.stdout)["pending"] and "PULUMI_FLEET_JOURNAL_DIR" in done.stderr
    monkeypatch.setenv("LOGNAME", "dev2")
    assert "takes no job when it is back" in invoke("cordon", "lab:0", *source).stdout
    host.start()
    assert "1 cordoned" in invoke("run", *source, "--", "true", code=1).stderr

    journal("elsewhere")
    assert cordon_shown(source) == {"by": "dev1", "reason": "fan"}
    invoke("uncordon", "lab:0", *source)
    journal("team")
    invoke("select", *source)


@pytest.mark.parametrize("is_back", [False, True])
def test_uncordon_drops_a_cordon_that_waits(host, source, is_back):
    host.stop()
    assert "Cannot reach" in invoke("uncordon", "lab:0", *source, code=1).stderr
    invoke("cordon", "lab:0", *source)
    if is_back:
        host.start()
    invoke("uncordon", "lab:0", *source)
    host.start()
    invoke("select", *source)


def test_a_waiting_cordon_counts_although_it_is_damaged_and_the_host_cannot_store_it(host, source, journal):
    host.stop()
    invoke("cordon", "lab:0", *source)
    next(journal("team").glob("cordons-1/*")).write_text("[")
    host.put_tool("mv", "exit 1")
    host.start()
    said = invoke("select", *source, code=1).stderr
    assert "1 cordoned" in said and "still waits" in said


def test_a_cordon_that_cannot_be_kept_fails(host, source, journal):
    host.stop()
    journal("file").touch()
    assert "Check PULUMI_FLEET_JOURNAL_DIR" in invoke("cordon", "lab:0", *source, code=1).stderr


def test_a_second_cordon_keeps_the_first_reason_unless_it_gives_one(source, monkeypatch):
    monkeypatch.setenv("LOGNAME", "dev1")
    invoke("cordon", "lab:0", "--reason=fan", *source)
    monkeypatch.setenv("LOGNAME", "dev2")
    invoke("cordon", "lab:0", *source)
    assert cordon_shown(source) == {"by": "dev1", "reason": "fan"}
    invoke("cordon", "lab:0", "--reason=cable", *source)
    assert cordon_shown(source) == {"by": "dev2", "reason": "cable"}


def test_a_host_is_cordoned_by_its_name(sandbox, tmp_path):
    lab = deployed(name="lab", ssh_config={"hosts": ["gpu1", "gpu3"]}, **PATIENT)
    source = "--from", share(tmp_path / "f.json", lab)
    assert invoke("cordon", "gpu3", *source).stdout == "lab-1 is cordoned.\n"
    assert invoke("uncordon", "lab-1", *source).stdout == "lab-1 is in service.\n"
    assert "lab:0" in invoke("cordon", "lab", *source, code=1).stderr
