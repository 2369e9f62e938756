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


def test_a_host_with_a_full_disk_is_passed_over_shown_and_cordoned(rack, journal):
    full, idle = rack.add("a", gpus=1), rack.add("b", gpus=1)
    source = "--from", share(rack.directory / "f.json", deployed(name="lab", **cluster(rack, full, idle)))
    full.put_tool("df", "echo 900 800 /dev/a 9000000 9000000 0 100% /")
    full.put_tool("sh", 'trap "" XFSZ; ulimit -f 0; exec /bin/sh "$@"')
    assert "started on lab-1" in invoke("run", *source, "--", "true").stderr
    assert "is full" in " ".join(invoke("status", *source, code=NOT_READY).stdout.split())
    invoke("cordon", "lab:0", "--reason=full", *source)
    assert cordon_shown(source) is not None


def test_a_stopped_cloud_node_takes_no_job_after_a_start(sandbox, journal, tmp_path):
    box = deployed(name="box", backends=["aws"], nodes=1, **PATIENT)
    source = "--from", share(tmp_path / "f.json", box)
    invoke("stop", "box", "--yes", *source)
    assert invoke("cordon", "box:0", "--json", *source).json["pending"]
    invoke("start", "box", *source)
    assert "1 cordoned" in invoke("select", *source, code=1).stderr
