"""Each export, read by the tool that it is for. `make test-exports` installs the tools and runs this file."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.operating.helpers import address_of, deployed, ssh_config_of
from tests.support.commands import pulumi_fleet, share

DSTACK = """
import sys
from dstack._internal.cli.services.configurators import load_apply_configuration
from dstack._internal.utils.ssh import resolve_ssh_key
_, fleet = load_apply_configuration(sys.argv[1])
for host in fleet.ssh_config.hosts:
    for login in filter(None, [host, host.proxy_jump]):
        assert resolve_ssh_key(login.identity_file)[2]
print(fleet.model_dump_json())
"""
SKYPILOT = """
import json, sys
from sky.ssh_node_pools import utils
pools = utils.get_cluster_config(utils.load_ssh_targets(sys.argv[1]))
print(json.dumps({name: utils.prepare_hosts_info(name, pool) for name, pool in pools.items()}))
"""
# The tools also inherit the guard that fails a test if they reach beyond loopback.
QUIET = {"SKYPILOT_DISABLE_USAGE_COLLECTION": "1", "DO_NOT_TRACK": "1", "LC_ALL": "C.UTF-8"}


def consume(tool, program, *arguments, **variables):
    command = [Path(os.environ["CONSUMERS"], tool, "bin", program), *arguments]
    own = os.environ | QUIET | variables
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=own)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def export(file, form):
    # A name that YAML, a shell, OpenSSH and Ansible's templates would each misread.
    output = file.with_name(f"{{{{ it's }}}} 100%: {form}.yml")
    pulumi_fleet("export", "--format", form, "--with-private-key", "--output", output, "--from", file)
    return output


@pytest.fixture
def lab(rack, tmp_path, monkeypatch):
    """Two hosts behind a jump host, and their fleet's file."""
    monkeypatch.chdir(tmp_path)
    jump, *hosts = rack.add("jump"), rack.add("a", gpus=8), rack.add("b", gpus=8)
    config = ssh_config_of(rack, *hosts, proxy_jump=address_of(jump))
    fleet = deployed("my-lab", placement="cluster", blocks=4, ssh_config=config)
    return jump, hosts, share(tmp_path / "f.json", fleet)


def test_openssh_reads_the_config(lab):
    jump, (_, host), file = lab
    config = export(file, "ssh-config")

    def settings(alias):
        lines = subprocess.check_output(["ssh", "-T", "-G", "-F", config, alias], text=True).splitlines()
        return dict(line.split(" ", 1) for line in lines)

    found = settings("my-lab-1")
    assert (found["hostname"], found["port"], found["user"]) == (host.hostname, str(host.port), host.user)
    assert found["stricthostkeychecking"] == "true"
    assert " ".join(host.host_key.split()[:2]) in found["knownhostscommand"]
    assert settings(found["proxyjump"])["port"] == str(jump.port)


def test_ansible_reads_the_inventory(lab):
    _, (_, host), file = lab
    inventory = export(file, "ansible")

    found, complaints = consume("ansible", "ansible-inventory", "--list", "--inventory", inventory)

    assert "[WARNING]" not in complaints
    assert found["my_lab"]["hosts"] == ["my-lab-0", "my-lab-1"]
    node = found["_meta"]["hostvars"]["my-lab-1"]
    assert (node["ansible_port"], node["gpu_count"], node["internal_ip"]) == (host.port, 8, host.internal_ip)
    options = shlex.split(node["ansible_ssh_common_args"]["__ansible_unsafe"])
    login = ["-p", str(node["ansible_port"]), "-l", node["ansible_user"], node["ansible_host"]]
    home = subprocess.check_output(["ssh", "-Fnone", "-n", *options, *login, "echo $HOME"], text=True)
    assert home == f"{host.home}\n"


def test_dstack_loads_the_fleet_and_its_keys(lab):
    jump, hosts, file = lab

    found, _ = consume("dstack", "python", "-c", DSTACK, export(file, "dstack"))

    assert (found["type"], found["name"], found["placement"]) == ("fleet", "my-lab", "cluster")
    assert [
        (host["port"], host["user"], host["internal_ip"], host["blocks"], host["proxy_jump"]["port"])
        for host in found["ssh_config"]["hosts"]
    ] == [(host.port, host.user, host.internal_ip, 4, jump.port) for host in hosts]


def test_skypilot_finds_hosts_behind_a_jump_host_in_the_ssh_config(lab, tmp_path):
    _, _, file = lab
    # ssh takes the home folder from the password file, so this is how it gets a test's config.
    (tmp_path / "bin").mkdir()
    wrapper = tmp_path / "bin/ssh"
    config = shlex.quote(str(export(file, "ssh-config")))
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {config} "$@"\n')
    wrapper.chmod(0o755)
    path = f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}"

    found, _ = consume("skypilot", "python", "-c", SKYPILOT, export(file, "skypilot"), PATH=path)

    assert [(host["ip"], host["use_ssh_config"]) for host in found["my-lab"]] == [
        ("my-lab-0", True),
        ("my-lab-1", True),
    ]


def test_skypilot_takes_cloud_nodes_by_address(sandbox, tmp_path, monkeypatch):
    train = deployed("train", backends=["aws"], nodes=2)
    # Without the sandbox's config the nodes are on port 22, as real ones are. Nothing connects to them.
    monkeypatch.setenv("PULUMI_FLEET_SSH_CONFIG", os.devnull)
    pools = export(share(tmp_path / "f.json", train), "skypilot")

    found, _ = consume("skypilot", "python", "-c", SKYPILOT, pools)

    assert [(host["ip"], host["user"], host["identity_file"]) for host in found["train"]] == [
        (node["hostname"], "ubuntu", f"{pools}.key") for node in train.instances
    ]
