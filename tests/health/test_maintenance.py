from datetime import UTC, datetime

import pytest

from tests.operating.helpers import deployed, invoke
from tests.support.commands import share


@pytest.mark.parametrize(("backend", "call"), [("aws", "DescribeInstanceStatus"), ("gcp", "instances.get")])
def test_scheduled_maintenance_warns_and_a_refused_call_is_not_checked(
    sandbox, tmp_path, monkeypatch, backend, call
):
    monkeypatch.chdir(tmp_path)
    train = deployed("train", backends=[backend], nodes=2)
    file = share(tmp_path / "f.json", train)

    def findings():
        nodes = invoke("doctor", "--json", "--from", file).json["fleets"][0]["nodes"]
        return [found for node in nodes for found in node["findings"] if found["check"] == "Maintenance"]

    start = datetime(2099, 3, 4, tzinfo=UTC)
    getattr(sandbox, backend).schedule_maintenance(train.record.nodes[1].instance_id, start=start)
    sound, due = findings()
    assert (sound["verdict"], due["verdict"]) == ("ok", "warning") and "2099-03-04" in due["detail"]
    sandbox.faults.add(effect="deny", action=call)
    assert [found["verdict"] for found in findings()] == ["not checked"] * 2
