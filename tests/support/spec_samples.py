"""Specs and helpers that the spec tests share."""

import base64
import json
from pathlib import Path

import pytest

from fleet_provider.spec import SpecError, load_spec

SECRET = "hunter2"
ROLE = "arn:aws:iam::123456789012:role/fleet"


def public_key(filler):
    return "ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + filler * 32).decode()


KEY, OTHER_KEY = public_key(b"a"), public_key(b"b")
JUMP = {"hostname": "gate.test", "port": 2022, "user": "hop", "private_key": SECRET, "host_key": KEY}
FULL_SSH = {
    "type": "fleet",
    "name": "lab",
    "placement": "cluster",
    "blocks": "auto",
    "env": {"TOKEN": SECRET, "BARE": None},
    "timeouts": {"connect": "5s"},
    "ssh_config": {
        "user": "ml",
        "port": 2200,
        "private_key": SECRET,
        "passphrase": SECRET,
        "proxy_jump": JUMP,
        "network": "10.0.0.0/16",
        "hosts": ["a.test", "ops@[fd00::1]:22", {"hostname": "b.test", "blocks": 2, "proxy_jump": JUMP}],
    },
}
FULL_CLOUD = {
    "nodes": {"min": 1, "target": 2, "max": 4},
    "env": [f"TOKEN={SECRET}", "BARE"],
    "resources": {
        "gpu": {"name": ["H100"], "count": 8, "total_memory": "600GB..", "compute_capability": 9.0},
        "cpu": "x86:8..",
        "memory": {"min": "64GB"},
        "disk": "1TB",
        "shm_size": "16GB",
    },
    "reservation": "cr-0123456789abcdef0",
    "backends": ["aws", "gcp", "azure"],
    "regions": ["us-*"],
    "availability_zones": "us-east-1a",
    "instance_types": ["p5.48xlarge"],
    "spot_policy": "auto",
    "max_price": 99.5,
    "retry": {"on_events": ["no-capacity"], "duration": "2h"},
    "idle_duration": "off",
    "autostop": {"idle": "1h", "wait_for": "jobs", "down": False, "discard_local_ssd": True},
    "nccl": {"socket_ifname": "eth0", "FI_PROVIDER": "efa"},
    "tags": {"team": "ml"},
    "ports": [8888, "6000-6010"],
    "source_ranges": ["203.0.113.0/24"],
    "setup": ["set -e", f"echo {SECRET}"],
    "login": {"private_key": SECRET, "passphrase": SECRET, "proxy_jump": JUMP},
    "authorized_keys": [KEY],
    "aws": {"subnet_ids": ["subnet-1"], "assume_role": {"role_arn": ROLE, "external_id": SECRET}},
    "gcp": {"project": "lab", "public_ips": False, "extra_networks": ["one", "two"]},
    "if_not_started": "defer",
    "prices": {"p5.48xlarge": 98.32, "a3-highgpu-8g": {"spot": 20}},
}


def cases(name):
    lines = (Path(__file__).parents[1] / "spec/cases" / f"{name}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def ssh(*hosts, **config):
    return {"ssh_config": {"hosts": list(hosts or ["a"]), **config}}


def cloud(**fields):
    return {"nodes": 2, **fields}


def refusal(source, overrides=None):
    with pytest.raises(SpecError) as caught:
        load_spec(source, overrides)
    return caught.value


def locations(value, at=()):
    """Yields every location in a raw value, below its top."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*at, key)
        yield from locations(item, (*at, key))


def with_value(value, at, item):
    if not at:
        return item
    copy = value.copy()
    copy[at[0]] = with_value(value[at[0]], at[1:], item)
    return copy
