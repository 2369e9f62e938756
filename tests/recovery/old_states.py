"""States that `pulumi` saved, each with what its fleets had made, and how to bring one back to life.

    python -m tests.recovery.old_states

records one for the current format. Once a release has written that format, its file must never change.
"""

import base64
import json
import os
import tempfile
from pathlib import Path

import requests

from fleet_provider.lifecycle.store.record_codec import STATE_FORMAT
from fleet_sandbox import Sandbox
from tests.recovery.grounds import ground_of
from tests.support.stack import Stack

FOLDER = Path(__file__).with_name("states")
_SHARED = {"updates": "extended", "placement": "cluster", "env": {"STAGE": "old"}, "tags": {"team": "ml"}}


def record():
    with Sandbox() as sandbox, tempfile.TemporaryDirectory() as folder:
        variables = sandbox.environment()
        os.environ.clear()
        os.environ.update(variables)
        fleets = {
            name: ground_of(name, sandbox).fields(f"old-{name}", 1, **_SHARED) for name in ("aws", "gcp")
        }
        fleets["ssh"] = ground_of("ssh", sandbox).fields("old-ssh", 2, **_SHARED | {"tags": None})
        to_gcp = _tap(sandbox.gcp)
        stack = Stack(folder)
        stack.declare(**fleets)
        stack.up()
        state = stack.export("--show-secrets")
        # These hold paths of the computer that ran it.
        state["deployment"]["manifest"].pop("plugins", None)
        for resource in state["deployment"]["resources"]:
            resource.pop("sourcePosition", None)
        to_aws = [call for call in sandbox.faults.calls if call.service == "aws" and call.mutating]
        stored = {
            "fleets": fleets,
            "aws": [[call.action, call.parameters] for call in to_aws],
            "gcp": to_gcp,
            "files": {name: _files_of(guest) for name, guest in _hosts(sandbox).items()},
            "facts": _facts(sandbox),
            "state": state,
        }
    text = json.dumps(stored, indent=1) + "\n"
    assert folder not in text and str(sandbox.directory) not in text and str(Path.cwd()) not in text
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"format-{STATE_FORMAT}.json").write_text(text)


def revive(file, sandbox, stack):
    """Sends the stored requests again, and imports the state. Returns the fleets' arguments."""
    stored, ec2 = json.loads(file.read_text()), ground_of("aws", sandbox).client()

    def renewed(value):
        """The sandbox makes up new ids, host keys and times, and the stored ones must follow."""
        text = json.dumps(value)
        for name, fact in _facts(sandbox).items():
            text = text.replace(stored["facts"][name], fact)
        return json.loads(text)

    for action, parameters in stored["aws"]:
        if "UserData" in parameters:
            parameters["UserData"] = base64.b64decode(parameters["UserData"]).decode()
        method = next(name for name, api in ec2.meta.method_to_api_mapping.items() if api == action)
        getattr(ec2, method)(**renewed(parameters))
    ec2.get_waiter("instance_running").wait(WaiterConfig={"Delay": 1})
    for method, path, body in stored["gcp"]:
        operation = _ask_gcp(sandbox, method, path, body)
        while operation["status"] != "DONE":
            operation = _ask_gcp(
                sandbox, "GET", "/compute/" + operation["selfLink"].partition("/compute/")[2]
            )
    for name, guest in _hosts(sandbox).items():
        guest.wait_until_booted()
        for path, text in stored["files"][name].items():
            file = guest.host_dir / path.replace("UID", str(os.getuid()))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
    (stack.directory / "old.json").write_text(json.dumps(renewed(stored["state"])))
    stack.pulumi("stack", "import", "--file", "old.json")
    return stored["fleets"]


def _tap(gcp):
    changes, handle = [], gcp.handle

    def tapped(request):
        if request.method != "GET" and not request.path.endswith("/wait"):
            changes.append([request.method, request.path, json.loads(request.body)])
        return handle(request)

    gcp.handle = tapped
    return changes


def _ask_gcp(sandbox, method, path, body=None):
    headers = {"Authorization": f"Bearer {os.environ['GOOGLE_OAUTH_ACCESS_TOKEN']}"}
    reply = requests.request(method, sandbox.urls["gcp"] + path, json=body, headers=headers, timeout=60)
    assert reply.ok and "error" not in reply.json(), reply.text
    return reply.json()


def _hosts(sandbox):
    (on_aws,), (on_gcp,) = sandbox.aws.instances(), sandbox.gcp.instances()
    return {
        "gpu1": sandbox.rack["gpu1"],
        "gpu2": sandbox.rack["gpu2"],
        "aws": on_aws.guest,
        "gcp": on_gcp.guest,
    }


def _files_of(guest):
    files = {
        str(file.relative_to(guest.host_dir)): file for file in guest.host_dir.rglob("*") if file.is_file()
    }
    return {path.replace(f"user-{os.getuid()}", "user-UID"): file.read_text() for path, file in files.items()}


def _facts(sandbox):
    facts = {}
    for group in sandbox.aws.security_groups():
        facts["group"] = group.id
    for instance in sandbox.aws.instances():
        facts |= {"instance": instance.id, "aws host key": instance.guest.host_keys[0]}
    for vm in sandbox.gcp.instances():
        facts |= {"gcp host key": vm.guest.host_keys[0], "gcp start": vm.started[: -len("+00:00")]}
    return facts


if __name__ == "__main__":
    record()
