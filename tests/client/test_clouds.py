"""A `Client` on a cloud fleet in the sandbox."""

import pickle

import pytest

from pulumi_fleet import Client, FleetError
from tests.operating.helpers import deployed, invoke
from tests.support.commands import share


def test_the_methods_agree_with_the_commands_and_return_no_secret(sandbox, tmp_path, caplog, capfd):
    train = deployed(
        "train", backends=["aws"], nodes=2, instance_types=["g6.xlarge"], ports=[8888], env={"TOKEN": "hush"}
    )
    file = share(tmp_path / "f.json", train)
    with Client(from_file=file) as client:
        offers = client.offers(gpu="L4:1", backend="aws", region=["us-east-1"], spot=False)
        printed = invoke("offers", "--gpu=L4:1", "-b", "aws", "-r", "us-east-1", "--on-demand", "--json").json
        assert list(map(vars, offers)) == printed["offers"] != []
        with pytest.raises(FleetError, match="No offer in"):
            client.offers(gpu="L4:1", backend="aws", max_price=0.01)

        job = client.run("sleep 600", on="train:0")
        with pytest.raises(FleetError, match="Nothing was changed"):
            client.stop("train-0", yes=True)
        with pytest.raises(FleetError, match=r"(?s)disk.*pass yes=True"):
            client.remove("train-1")
        assert [(node.name, node.state) for node in client.stop("train-1", yes=True)] == [
            ("train-1", "stopped")
        ]
        status = client.status()
        assert repr(status.fleets[0]).startswith("<FleetStatus train (1 busy, 1 stopped) not ready: ")
        ports = client.endpoints("train")
        assert [(port.name, port.port) for port in ports] == [("train-0", 8888)]
        assert "train-1 is left out. It is stopped" in caplog.text
        assert [node.changed for node in client.start("train")] == [False, True]
        assert client.exec("train-1", "echo $TOKEN | wc -c")[0].stdout.strip() == "5"
        with pytest.raises(FleetError, match="Nothing was changed"):
            client.reboot("train-0")
        assert client.reboot("train-1").state == "rebooted"
        findings = client.doctor()
        assert {finding.node for finding in findings} == {"train-0", "train-1"}
        assert client.remove("train-1", yes=True).state == "removed"

        events, (cost,) = client.events("train-1"), client.cost().fleets
        printed = invoke("events", "train:1", "--json", "--from", file).json
        assert [event.event for event in events] == [event["event"] for event in printed]
        assert {"stopped", "rebooted", "ended"} < {event.event for event in events}
        assert (cost.fleet, cost.deleted, cost.compute > 0) == ("train", False, True)
        everything = pickle.dumps(
            [offers, status, ports, findings, events, cost, job.cancel(), client.gpus()]
        )
    assert [text for text in (b"hush", b"PRIVATE KEY", b"fleet_provider") if text in everything] == []
    assert capfd.readouterr() == ("", "")
