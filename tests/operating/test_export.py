import json
import shlex
import shutil
import subprocess

import pytest
import yaml

from fleet_provider.actions.shared_file import load_fleets
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.store.shared_record import is_shared
from tests.operating.helpers import address_of, amend_nodes, deployed, invoke, lab_file, ssh_config_of
from tests.support.commands import pulumi_fleet, share


def openssh(*arguments):
    command = ["ssh", "-oBatchMode=yes", *map(str, arguments), "echo $HOME"]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def test_json_holds_no_secret_and_a_key_only_on_request(sandbox, rack, tmp_path, monkeypatch):
    monkeypatch.setenv("INHERITED", "marker-1")
    role = {"role_arn": "arn:aws:iam::111111111111:role/fleet", "external_id": "marker-2"}
    secrets = {"env": ["A=marker-3", "INHERITED"], "setup": "true marker-4", "aws": {"assume_role": role}}
    train = deployed("train", backends=["aws"], nodes=1, **secrets)
    locked = rack.new_key("locked", passphrase="marker-5").read_text()
    lab = deployed("lab", ssh_config={"hosts": ["gpu1"], "private_key": locked, "passphrase": "marker-5"})
    file = share(tmp_path / "f.json", train, lab)

    plain = pulumi_fleet("export", "--cached", "--from", file).stdout

    assert "marker" not in file.read_text()
    assert file.read_text().count("BEGIN OPENSSH PRIVATE KEY") == 2
    assert "PRIVATE KEY" not in plain
    assert json.loads(plain)["fleets"][0]["instances"] == train.instances
    back = load_fleets(file)[0].record
    assert is_shared(back) and not is_shared(train.record)
    assert (back.nodes, back.desired.unset_env) == (train.record.nodes, ("A", "INHERITED"))


def test_a_file_is_read_as_people_save_it_and_damage_is_named(sandbox, tmp_path):
    file = share(tmp_path / "f.json", deployed("lab", ssh_config={"hosts": ["gpu1"]}))
    text, clean = file.read_text(), load_fleets(file)
    for encoding in ("utf-8-sig", "utf-16"):
        file.write_text(text, encoding=encoding, newline="\r\n")
        assert load_fleets(file) == clean

    damages = {
        "": "is not JSON",
        "[" * 100_000: "is not JSON",
        text[:200]: "is not JSON \\(line",
        "[]": "has no `format`",
        '{"format": 2}': "Upgrade pulumi-fleet",
        '{"format": 1, "fleets": [{"stack": "dev", "record": []}]}': "Fleet 1 in .* missing or damaged",
        text.replace('        "format": 1', '        "format": 9'): "Upgrade pulumi-fleet",
        text.replace('"name": "lab"', '"name": "lab\\nHost *"', 2): "damaged|its name",
        text.replace('"10.42.0.11"', '"10.42.0.11\\nother"'): "its node 0",
        text.replace('"host": "gpu1"', '"host": "gpu9"'): "its node 0",
        text.replace('"gpu_count": 8', '"gpu_count": -1'): "its node 0",
        text.replace('"ssh-ed25519 ', '"ssh-ed25519 \\"'): "its list of host keys",
    }
    for damaged, words in damages.items():
        file.write_text(damaged)
        with pytest.raises(FleetError, match=words):
            load_fleets(file)
    assert "No such file" in invoke("status", "--from", tmp_path / "absent", code=1).stderr


def test_openssh_logs_in_by_the_config_and_by_ansibles_options_and_checks_the_keys(
    rack, tmp_path, monkeypatch
):
    outer, inner, host = rack.add("outer"), rack.add("inner"), rack.add("a")
    (tmp_path / "own").write_text(
        f"Host inner\n HostName 127.0.0.1\n ProxyJump {outer.user}@127.0.0.1:{outer.port}\n"
        f"Host *\n IdentityFile {rack.identity_file}\n"
    )
    monkeypatch.setenv("PULUMI_FLEET_SSH_CONFIG", str(tmp_path / "own"))
    lab = deployed(
        "lab", ssh_config=ssh_config_of(rack, host, proxy_jump=address_of(inner, hostname="inner"))
    )
    file = share(tmp_path / "f.json", lab)
    (folder := tmp_path / "it's 100% #odd").mkdir()
    config, inventory = folder / "config", folder / "inventory"
    pulumi_fleet("export", "-f", "ssh-config", "--with-private-key", "-o", config, "--from", file)
    invoke("export", "-f", "ansible", "--with-private-key", "-o", inventory, "--from", file)
    assert "several jump hosts" in invoke("export", "-f", "dstack", "--from", file, code=1).stderr
    rack.identity_file.rename(rack.identity_file.with_name("aside"))
    outer_only = rack.new_key("default")
    outer.authorize(outer_only.with_suffix(".pub").read_text())
    found = yaml.safe_load(inventory.read_text())["all"]["children"]["lab"]["hosts"]["lab-0"]
    options = ["-F", "none", *shlex.split(found["ansible_ssh_common_args"]), "-p", found["ansible_port"]]
    # ssh does not quote the name of its config when it starts the ssh for a jump host.
    plain = shutil.copy(config, tmp_path / "config")
    logins = [["-F", plain, "lab-0"], [*options, "-l", found["ansible_user"], found["ansible_host"]]]
    before = outer.logins()

    for login in logins:
        done = openssh(*login)
        assert (done.stdout, done.stderr) == (f"{host.home}\n", "")
    assert outer.logins() == before + 2
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}
    for changed in (host, outer):
        changed.change_host_key()
        for login in logins:
            assert "Host key verification failed" in openssh(*login).stderr


def test_a_cloud_fleet_is_exported_at_todays_addresses_without_its_key(sandbox, tmp_path):
    train = deployed("train", backends=["aws"], nodes=2, instance_types=["g6e.48xlarge"])
    first, second = train.instances
    amend_nodes(train, hostname="127.0.0.9")
    file = share(tmp_path / "f.json", train)
    sandbox.aws.stop_instance(second["instance_id"])

    for form in ("ssh-config", "ansible", "dstack"):
        done = invoke("export", "-f", form, "--from", file)
        assert first["hostname"] in done.stdout and "PRIVATE KEY" not in done.stdout
        assert "train-1 (stopped)" in done.stderr and "--with-private-key" in done.stderr
    assert invoke("export", "-f", "hostfile", "--from", file).stdout == f"{first['internal_ip']} slots=8\n"
    pool = invoke("export", "-f", "skypilot", "--from", file)
    assert yaml.safe_load(pool.stdout) == {"train": {"hosts": ["train-0"]}}
    assert "--format ssh-config" in pool.stderr
    assert "127.0.0.9" in invoke("export", "-f", "ssh-config", "--cached", "--from", file).stdout
    assert list(tmp_path.iterdir()) == [file]


def test_an_export_that_cannot_be_made_loses_no_file(rack, tmp_path):
    file, output = lab_file(rack, rack.add("a")), tmp_path / "out"
    output.write_text("mine")
    precious = shutil.copy(rack.new_key("precious"), tmp_path / "out.key")
    key = precious.read_text()
    twice = json.loads(file.read_text())
    twice["fleets"].append(twice["fleets"][0] | {"stack": "prod"})
    (tmp_path / "twice.json").write_text(json.dumps(twice))

    refusals = {
        ("-f", "dstack", "--with-private-key", "-o", output, "--from", file): "out.key exists",
        ("-f", "dstack", "--with-private-key", "--from", file): "Give --output",
        ("-f", "hostfile", "-o", output, "--from", tmp_path / "twice.json"): "holds one fleet",
        ("-f", "ansible", "-o", output, "--from", tmp_path / "twice.json"): "dev/lab, prod/lab",
        ("--user", "me", "-o", output, "--from", file): "saves no login",
        ("-o", tmp_path / "absent/out", "--from", file): "Cannot write",
    }
    for arguments, words in refusals.items():
        assert words in invoke("export", *arguments, code=1).stderr
    assert (output.read_text(), precious.read_text()) == ("mine", key)


def test_a_teammate_with_no_ssh_config_reaches_aliases_behind_bastions(rack, tmp_path, monkeypatch):
    outer, inner, host = rack.add("outer"), rack.add("inner"), rack.add("a")
    config, file = tmp_path / "config", tmp_path / "team.json"
    config.write_text(
        f"Host gpu1\n Port {host.port}\n ProxyJump outer,inner:{inner.port}\nHost outer\n Port {outer.port}\n"
        f"Host *\n HostName 127.0.0.1\n User {host.user}\n IdentityFile {rack.identity_file}\n"
    )
    monkeypatch.setenv("PULUMI_FLEET_SSH_CONFIG", str(config))
    owners = share(tmp_path / "f.json", deployed("lab", ssh_config={"hosts": ["gpu1"]}))
    assert invoke("export", "--from", owners, "-o", file).stderr == ""
    config.write_text("ProxyCommand secret-proxy %h\n")
    proxied = invoke("export", "--from", owners)
    assert "ProxyCommand is not exported" in proxied.stderr and "secret-proxy" not in proxied.stdout

    config.write_text("")
    mine = rack.new_key("teammate")
    for server in rack.hosts.values():
        server.authorize(mine.with_suffix(".pub").read_text())
    command = ["exec", "lab", "--from", file, "--identity-file", mine, "--", "echo $HOME"]
    assert invoke(*command).stdout == f"lab-0 | {host.home}\n"
    assert invoke("export", "--from", file).json == json.loads(file.read_text())
    assert "refused the login as ana" in invoke(*command[:2], "--user", "ana", *command[2:], code=1).stderr
    inner.change_host_key()
    assert "host key of inner" in invoke(*command, code=1).stderr

    config.write_text(f"Host gpu1\n HostName localhost\n Port {host.port}\n User {host.user}\n")
    assert invoke(*command).stdout == f"lab-0 | {host.home}\n"
    file.write_text(file.read_text().replace('"hostname": "127.0.0.1"', '"hostname": "-Fother"'))
    assert "`routes` is not valid" in invoke(*command, code=1).stderr
