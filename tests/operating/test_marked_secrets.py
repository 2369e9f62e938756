"""Text that the program marked secret is in neither an export nor the journal."""

from dataclasses import replace

from fleet_provider.lifecycle.concurrency import now
from fleet_provider.lifecycle.store import journal
from fleet_provider.planning.redaction import texts_in
from tests.operating.helpers import invoke
from tests.support.cloud_driver import eventually
from tests.support.commands import share
from tests.support.deployment import QUICK, Deployment

GCP = {"backends": ["gcp"], "nodes": 2, "instance_types": ["g2-standard-4"]}


class Marked(Deployment):
    """Each text that begins with `marker` is a secret."""

    def _request(self, fields):
        request = super()._request(fields)
        return replace(request, secrets=tuple(text for text in texts_in(fields) if text.startswith("marker")))


def test_an_export_leaves_out_the_secrets_that_it_can_do_without(sandbox, tmp_path):
    fleet = Marked()
    nccl = {"debug_file": "marker-1", "debug": "INFO"}
    fleet.up(**GCP, nccl=nccl, tags={"payer": "marker-2"}, gcp={"network_tags": ["marker-3"]})
    file = share(tmp_path / "f.json", fleet)
    assert "marker" not in file.read_text()
    assert invoke("export", "--from", file).json["fleets"][0]["nccl"]["NCCL_DEBUG"] == "INFO"


def test_a_secret_name_is_exported_only_on_request_and_the_journal_works_without_it(sandbox, tmp_path):
    fleet = Marked()
    fleet.up(**GCP, name="marker-name")
    file = share(tmp_path / "f.json", fleet)
    for form in ("json", "ssh-config", "ansible", "dstack", "skypilot"):
        refused = invoke("export", "--cached", "-f", form, "--from", file, code=1)
        assert "--show-secrets" in refused.stderr and "marker" not in str(refused)
    assert "marker" not in invoke("export", "--cached", "-f", "hostfile", "--from", file).stdout
    assert "marker-name-1" in invoke("export", "-f", "ssh-config", "--show-secrets", "--from", file).stdout

    eventually(lambda: (now() - fleet.record.nodes[1].started_at).total_seconds() > QUICK["settle"])
    sandbox.gcp.delete_instance("marker-name-1")
    for name in ("marker-name", "train"):
        events = [
            (row["node"], row["event"]) for row in invoke("events", name, "--json", "--from", file).json
        ]
        assert sorted(events, key=str) == [(0, "started"), (1, "ended"), (1, "started"), (None, "created")]
    fleet.destroy()
    (cost,) = invoke("cost", "--all-projects", "--json").json["fleets"]
    assert (cost["fleet"], cost["deleted"]) == ("train", True)
    assert "marker" not in "".join(path.read_text() for path in journal.folder().iterdir())


def test_a_secret_in_nccl_reaches_neither_the_plain_state_nor_an_export(stack):
    stack.program(
        'Fleet("lab", ssh_config={"hosts": ["gpu1"]}, nccl={"debug_file": pulumi.Output.secret("marker")})'
    )
    assert "marker" not in stack.up() + stack.state_file.read_text()
    done = stack.command("export")
    assert (done.returncode, "marker" in done.stdout, "left out" in done.stderr) == (0, False, True)
