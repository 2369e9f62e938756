import json

SMALL = {
    "nodes": 1,
    "backends": ["aws"],
    "instance_types": ["t3.large"],
    "regions": ["us-east-1"],
    "timeouts": {"settle": 0.5, "takeover": 0.5},
}


def hosts(*names):
    return {"ssh_config": {"hosts": list(names)}}


def mutations(sandbox, since=0):
    return [call.action for call in list(sandbox.faults.calls)[since:] if call.mutating]


def steps(stack, *options):
    """Returns the steps of a preview, by resource name."""
    output = stack.preview("--json", "--show-sames", *options)
    return {step["urn"].split("::", 3)[3]: step for step in json.loads(output)["steps"]}
