import json

from fleet_provider.hosts.ssh.keys import generate_private_key, public_key
from tests.plugin.samples import SMALL, hosts, mutations
from tests.support.deployment import Deployment

ON_GCP = {"name": "eval", "nodes": 1, "backends": ["gcp"], "regions": ["us-central1"], "ports": [8080]}


def machines(sandbox):
    return [machine.id for machine in sandbox.aws.instances()], [
        machine.name for machine in sandbox.gcp.instances()
    ]


def test_an_import_changes_nothing_and_adopt_then_takes_the_fleet_from_its_former_owner(stack, sandbox):
    formers = {name: Deployment(name, "old") for name in ("lab", "train", "eval")}
    formers["lab"].up(**hosts("gpu1", "gpu2"))
    formers["train"].up(**SMALL | {"nodes": 2})
    formers["eval"].up(**ON_GCP, readiness="cloud")
    (stack.directory / "eval.yml").write_text(json.dumps(ON_GCP | {"readiness": "cloud"}))
    ids = {"lab": "ssh:gpu2,gpu1", "train": formers["train"].outputs["name"], "eval": "eval.yml"}
    listed = [{"type": "fleet:index:Fleet", "name": name, "id": reference} for name, reference in ids.items()]
    (stack.directory / "import.json").write_text(json.dumps({"resources": listed}))
    running, calls = machines(sandbox), len(sandbox.faults.calls)

    options = ("--yes", "--skip-preview", "--protect=false", "--file=import.json", "--out=__main__.py")
    assert "still belongs to organization/tests/old/train" in stack.pulumi("import", *options)
    stack.preview("--expect-no-changes")
    assert mutations(sandbox, calls) == []
    for name, fleet in stack.fleets().items():
        found, known = fleet["outputs"]["instances"], formers[name].instances
        assert [(node["name"], node["hostname"]) for node in found] == [
            (node["name"], node["hostname"]) for node in known
        ]

    program = stack.directory / "__main__.py"
    program.write_text(program.read_text().replace(" name=", " adopt=True, force_destroy=True, name="))
    assert "3 updated" in stack.up()
    for former in formers.values():
        former.destroy()
    assert machines(sandbox) == running
    assert json.loads(stack.command("orphans", "--json").stdout)["orphans"] == []
    assert "Drift" not in stack.refresh()

    stack.destroy()
    assert sandbox.leftovers() == []


def test_hosts_that_are_imported_without_their_users_are_adopted_with_those_of_the_program(stack, sandbox):
    users = {"dev1": [public_key(generate_private_key(), None, None)]}
    Deployment("lab", "old").up(**hosts("gpu1"), users=users)
    options = ("--yes", "--skip-preview", "--protect=false", "--out=__main__.py")
    assert "They may lack" in stack.pulumi("import", *options, "fleet:index:Fleet", "lab", "ssh:gpu1")
    program = stack.directory / "__main__.py"
    program.write_text(program.read_text().replace(" name=", f" adopt=True, users={users}, name="))
    assert "1 updated" in stack.up("--skip-preview")
    assert not [line for line in sandbox.rack["gpu1"].command_log if line.startswith("usermod -e 1")]


def test_an_import_of_what_is_not_one_fleet_says_why(stack):
    Deployment("lab", "old").up(**hosts("gpu1"))
    output = stack.pulumi("import", "--yes", "fleet:index:Fleet", "lab", "ssh:gpu1,gpu2", fails=True)
    assert "gpu2 belongs to no fleet" in output
    assert stack.fleets() == {}


def test_the_options_import_and_id_end_no_machine_however_often_they_run(stack, sandbox):
    fields = SMALL | {"readiness": "cloud"}
    for name in ("train", "eval"):
        Deployment(name, "old").up(name=name, **fields)
    running = machines(sandbox)

    def up(reference, *options):
        (stack.directory / reference).write_text(json.dumps(fields | {"name": "train"}))
        stack.program(f"""
            Fleet.from_yaml("train", {reference!r}, pulumi.ResourceOptions(import_={reference!r}))
            pulumi.export("nodes", Fleet("eval", pulumi.ResourceOptions(id="eval")).instances)
        """)
        stack.up(*options)
        assert machines(sandbox) == running

    up("train.yml")
    up("train.yml", "--expect-no-changes")
    up("train.yml", "--expect-no-changes")
    # To the engine this is another fleet, which replaces the first.
    up("renamed.yml")

    (node,) = stack.exported()["nodes"]
    stack.destroy()
    assert machines(sandbox) == ([node["instance_id"]], [])
