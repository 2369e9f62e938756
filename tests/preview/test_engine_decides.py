"""Changes that the engine makes without a plan from the provider."""

import json

LAB = 'Fleet("lab", ssh_config={"hosts": ["gpu1"]})\n'
GONE = """
Fleet("busy", ssh_config={"hosts": ["gpu2"]})
Fleet("kept", pulumi.ResourceOptions(retain_on_delete=True), ssh_config={"hosts": ["gpu3"]})
"""


def test_a_forced_replace_and_a_delete_that_would_be_refused_are_reported(stack, sandbox):
    stack.program(LAB + GONE)
    stack.up()
    saved = stack.fleets()
    sandbox.rack["gpu2"].start_container("job", {"pulumi-fleet": saved["busy"]["outputs"]["name"]})
    stack.program(LAB + 'print("printed-secret")')
    done = stack.command("preview", "--json", "--fail-on=replace", "--", "--replace", saved["lab"]["urn"])
    report = json.loads(done.stdout)
    busy, kept, lab = report["fleets"]
    assert (done.returncode, report["outcome"], report["errors"]) == (1, "error", [])
    assert report["failed_gates"] == ["--fail-on replace: this would replace lab"]
    assert (lab["action"], lab["hosts_removed"], lab["hosts_added"]) == ("replace", ["gpu1"], ["gpu1"])
    assert (busy["action"], "in use" in busy["problems"][0]) == ("delete", True)
    assert (kept["action"], kept["hosts_removed"], kept["nodes_kept"]) == ("delete", [], 1)
    assert "printed-secret" not in done.stdout + done.stderr
