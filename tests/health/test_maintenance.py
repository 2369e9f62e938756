from tests.operating.helpers import deployed, invoke
from tests.support.commands import share


def test_scheduled_maintenance_warns_and_a_refused_call_is_not_checked(sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = deployed("train", backends=["aws"], nodes=2)
    file = share(tmp_path / "f.json", train)

    def verdicts():
        nodes = invoke("doctor", "--json", "--from", file).json["fleets"][0]["nodes"]
        return [
            found["verdict"]
            for node in nodes
            for found in node["findings"]
            if found["check"] == "Maintenance"
        ]

    sandbox.aws.schedule_maintenance(train.record.nodes[1].instance_id)
    assert verdicts() == ["ok", "warning"]
    sandbox.faults.add(effect="deny", action="DescribeInstanceStatus")
    assert verdicts() == ["not checked"] * 2
